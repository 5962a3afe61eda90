"""CertificateDisplay."""

from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ..certificate import Certificate
from ..certificate.claims import compute_relative_gap
from ..certificate.text_repr import format_verdict
from ._utils import add_legend, draw_band, get_axes_pair

# A logarithmic axis cannot show 0, so gaps are raised to _MIN_GAP_FRACTION * gap_tol and _MIN_GAP.
_MIN_GAP_FRACTION, _MIN_GAP = 0.01, 1e-12


class CertificateDisplay:
    """The objective, the lower bound and their gap, as functions of the work done.

    Parameters
    ----------
    certificate : Certificate
        Its ``history`` is drawn.

    Attributes
    ----------
    objective_line_, bound_line_ : matplotlib Line2D
        The two curves.
    band_ : matplotlib PolyCollection
        The area between them.
    gap_line_ : matplotlib Line2D
        The relative gap. One below a hundredth of ``gap_tol`` is drawn at that value.
    ax_, gap_ax_ : matplotlib Axes
        The axes of the costs, and the logarithmic axes of the gap.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skcertclust import CertificateDisplay, CertifiedKMeans
    >>> model = CertifiedKMeans(n_clusters=3, random_state=0).fit(load_iris().data)
    >>> CertificateDisplay.from_estimator(model).ax_.get_ylabel()
    'Cost'
    """

    def __init__(self, certificate: Certificate):
        if not isinstance(certificate, Certificate):
            raise TypeError(
                f"CertificateDisplay takes a Certificate, not {type(certificate).__name__}. For a "
                "fitted estimator, use CertificateDisplay.from_estimator."
            )
        self.certificate = certificate

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, ax: Any = None, gap_ax: Any = None, **kwargs: Any
    ) -> Self:
        """Draw the certificate of a fitted estimator.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator of this package, or a Pipeline that ends in one.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure with two panels.
        gap_ax : matplotlib Axes, default=None
            Where to draw the gap. None is the lower panel, or a twin of the given ``ax``.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        display : CertificateDisplay
            Already drawn.
        """
        while isinstance(estimator, Pipeline):
            estimator = estimator[-1]
        if isinstance(estimator, Certificate):
            raise TypeError("To draw a Certificate, use CertificateDisplay(certificate).plot().")
        check_is_fitted(estimator)
        if not hasattr(estimator, "certificate_"):
            raise TypeError(
                f"{type(estimator).__name__} has no certificate_. Pass an estimator of "
                "skcertclust (from a grid search, its best_estimator_), or give the "
                "labels to certify_kmeans and use CertificateDisplay(certificate).plot()."
            )
        return cls(estimator.certificate_).plot(ax, gap_ax=gap_ax, **kwargs)

    def plot(self, ax: Any = None, *, gap_ax: Any = None, **kwargs: Any) -> Self:
        """Draw the two costs, and their gap on a logarithmic scale.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure with two panels.
        gap_ax : matplotlib Axes, default=None
            Where to draw the gap. None is the lower panel, or a twin of the given ``ax``.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        display : CertificateDisplay
            This object.
        """
        ax, gap_ax = get_axes_pair(type(self).__name__, ax, gap_ax)
        certificate = self.certificate
        history = certificate.history
        # The last point is marked, since a one-pass proof has no other.
        style = {"marker": "o", "markevery": [len(history) - 1], **kwargs}
        self.objective_line_, self.bound_line_, self.band_ = draw_band(
            ax, history["work"], history["objective"], history["lower_bound"], "post", style
        )
        title = format_verdict(certificate).capitalize() if certificate.gap else "Optimal"
        ax.set(xlabel="Work (nominal seconds)", ylabel="Cost", title=title)
        self._draw_gap(gap_ax)
        gap_ax.set_xlabel(ax.get_xlabel())
        add_legend(ax, gap_ax)
        self.ax_, self.gap_ax_, self.figure_ = ax, gap_ax, ax.figure
        return self

    def _draw_gap(self, ax: Any) -> None:
        history, gap_tol = self.certificate.history, self.certificate.gap_tol
        gaps = np.maximum(
            [compute_relative_gap(row["objective"], row["lower_bound"]) for row in history],
            max(_MIN_GAP_FRACTION * gap_tol, _MIN_GAP),
        )
        (self.gap_line_,) = ax.step(
            history["work"], gaps, "o-C2", where="post", markevery=[len(gaps) - 1], label="gap"
        )
        if gap_tol:
            ax.axhline(gap_tol, color="0.5", linestyle=":", label="gap_tol")
        ax.set(yscale="log", ylabel="Relative gap")
        ax.margins(y=0.15)  # on twin axes, the first gap would hide the objective
        ax.yaxis.set_major_formatter(lambda gap, _: f"{100 * gap:g}%")
