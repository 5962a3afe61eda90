"""KMeansPathDisplay."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from ..estimators.kmeans.path import kmeans_path
from ._utils import add_legend, draw_band, get_axes, get_axes_pair, import_pyplot

_COLUMNS = ("n_clusters", "inertia", "lower_bound")
_SCORE_STYLES = {"silhouette": ".-C2", "stability": ".-C4"}


class KMeansPathDisplay:
    """The elbow curve, with the band that is proven to hold the optimal cost at each k.

    Parameters
    ----------
    path : Bunch or DataFrame
        The result of :func:`kmeans_path`.

    Attributes
    ----------
    inertia_line_, bound_line_ : matplotlib Line2D
        The two curves.
    band_ : matplotlib PolyCollection
        The area between them.
    score_lines_ : dict of matplotlib Line2D
        With ``scores=True``, the curves ``"silhouette"`` and ``"stability"``.
    ax_, score_ax_ : matplotlib Axes
        The axes of the costs, and those of the scores or None.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from skcertclust import KMeansPathDisplay, kmeans_path
    >>> path = kmeans_path([[0.0], [1.0], [10.0], [11.0]], [1, 2, 3], random_state=0)
    >>> KMeansPathDisplay(path).plot().inertia_line_.get_ydata().tolist()
    [101.0, 1.0, 0.5]
    """

    def __init__(self, path: Any):
        try:
            self._curves = [np.asarray(path[name]) for name in _COLUMNS]
        except (KeyError, IndexError, TypeError) as error:
            raise TypeError(
                f"KMeansPathDisplay takes the result of kmeans_path, with the columns {_COLUMNS}. "
                "To start from rows, use KMeansPathDisplay.from_data."
            ) from error
        self.path = path

    @classmethod
    def from_data(
        cls,
        X: Any,
        n_clusters: Iterable[int] = range(1, 11),
        *,
        ax: Any = None,
        scores: bool = False,
        **parameters: Any,
    ) -> Self:
        """Compute the path and draw it. The display keeps it as ``path``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to cluster.
        n_clusters : iterable of int, default=range(1, 11)
            The values of k.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        scores : bool, default=False
            Whether to draw the silhouette and the stability too.
        **parameters : dict
            Passed to :func:`kmeans_path`.

        Returns
        -------
        display : KMeansPathDisplay
            Already drawn.
        """
        import_pyplot(cls.__name__)  # a missing extra should fail before the fits
        return cls(kmeans_path(X, n_clusters, **parameters)).plot(ax, scores=scores)

    def plot(
        self, ax: Any = None, *, scores: bool = False, score_ax: Any = None, **kwargs: Any
    ) -> Self:
        """Draw the two curves.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        scores : bool, default=False
            Whether to draw the silhouette and the stability too. ``score_ax`` implies it.
        score_ax : matplotlib Axes, default=None
            Where to draw those. None is a second panel, or a twin of the given ``ax``.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        display : KMeansPathDisplay
            This object.
        """
        if scores or score_ax is not None:
            ax, score_ax = get_axes_pair(type(self).__name__, ax, score_ax)
        ax = get_axes(type(self).__name__, ax)
        ks, inertia, bound = self._curves
        self.inertia_line_, self.bound_line_, self.band_ = draw_band(
            ax, ks, inertia, bound, None, {"marker": ".", **kwargs}
        )
        ax.set(xlabel="Number of clusters", ylabel="Inertia")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        self.ax_, self.score_ax_, self.figure_ = ax, score_ax, ax.figure
        self.score_lines_ = {} if score_ax is None else self._draw_scores(ax, score_ax)
        return self

    def _draw_scores(self, ax: Any, score_ax: Any) -> dict[str, Any]:
        ks = self._curves[0]
        lines = {
            name: score_ax.plot(ks, np.asarray(self.path[name]), style, label=name)[0]
            for name, style in _SCORE_STYLES.items()
        }
        score_ax.set(xlabel=ax.get_xlabel(), ylabel="Score (higher is better)")
        score_ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        add_legend(ax, score_ax)
        return lines
