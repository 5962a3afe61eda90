import re
import subprocess
import sys

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcertclust import (
    CertificateDisplay,
    CertifiedKMeans,
    KMeansPathDisplay,
    SDPCorrelationClustering,
    certify_kmeans,
    kmeans_path,
)

X, SPECIES = load_iris(return_X_y=True)


@pytest.fixture(autouse=True)
def headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return CertifiedKMeans(3, random_state=0).fit(X)


@pytest.fixture(scope="module")
def path():
    return kmeans_path(X, [2, 3, 4], n_resamples=0, effort=0, random_state=0)


def test_certificate_display_draws_the_history(model):
    display = CertificateDisplay.from_estimator(model)
    display.figure_.canvas.draw()
    history = model.certificate_.history
    assert_array_equal(display.bound_line_.get_xdata(), history["work"])
    assert_array_equal(display.bound_line_.get_ydata(), history["lower_bound"])
    assert_array_equal(display.objective_line_.get_ydata(), history["objective"])
    assert display.bound_line_.get_drawstyle() == "steps-post"  # no bound holds before it is found
    assert display.ax_.get_title() == "Optimal within 0.01%"
    assert display.ax_.get_xlabel() and display.ax_.get_ylabel()
    assert len(display.ax_.get_legend().get_texts()) == 3


def test_an_open_gap_is_not_called_optimal():
    certificate = certify_kmeans(X, SPECIES, random_state=0)
    assert CertificateDisplay(certificate).plot().ax_.get_title().startswith("Gap 11.8%")


def test_pipelines_and_correlation_clustering():
    pipeline = make_pipeline(StandardScaler(), CertifiedKMeans(2, random_state=0)).fit(X)
    assert CertificateDisplay.from_estimator(pipeline).certificate is pipeline[-1].certificate_
    model = SDPCorrelationClustering("precomputed").fit([[0, 2, -3], [2, 0, 1], [-3, 1, 0]])
    assert CertificateDisplay.from_estimator(model).bound_line_.get_ydata()[-1] == 1.0


def test_given_axes_and_styles_are_used(model, path):
    figure, axes = plt.subplots(2)
    first = CertificateDisplay.from_estimator(model, ax=axes[0], c="red", ls=":", label="mine")
    second = KMeansPathDisplay(path).plot(axes[1], color="red", marker="s")
    assert plt.get_fignums() == [figure.number]
    assert (first.ax_, second.ax_, second.figure_) == (*axes, figure)
    assert first.objective_line_.get_label() == "mine"
    assert first.bound_line_.get_color() == second.inertia_line_.get_color() == "red"
    assert (first.objective_line_.get_linestyle(), first.bound_line_.get_linestyle()) == (":", "--")


@pytest.mark.parametrize("container", [lambda path: path, pd.DataFrame])
def test_path_display_draws_the_band(path, container):
    display = KMeansPathDisplay(container(path)).plot()
    display.figure_.canvas.draw()
    assert_array_equal(display.inertia_line_.get_xydata().T, [path.n_clusters, path.inertia])
    assert_array_equal(display.bound_line_.get_ydata(), path.lower_bound)
    assert set(display.band_.get_paths()[0].vertices[:, 1]) == {*path.inertia, *path.lower_bound}
    assert all(tick.is_integer() for tick in display.ax_.get_xticks())
    assert display.ax_.get_xlabel() and display.ax_.get_ylabel()


def test_path_display_from_data(path):
    display = KMeansPathDisplay.from_data(X, [2, 3, 4], n_resamples=0, effort=0, random_state=0)
    assert_array_equal(display.path.inertia, path.inertia)
    assert_array_equal(display.inertia_line_.get_ydata(), path.inertia)


def test_invalid_arguments_are_rejected(model):
    with pytest.raises(NotFittedError):
        CertificateDisplay.from_estimator(CertifiedKMeans())
    with pytest.raises(TypeError, match="KMeans has no certificate_"):
        CertificateDisplay.from_estimator(KMeans(2).fit(X))
    with pytest.raises(TypeError, match=r"CertificateDisplay\(certificate\)"):
        CertificateDisplay.from_estimator(model.certificate_)
    with pytest.raises(TypeError, match="from_estimator"):
        CertificateDisplay(model)
    with pytest.raises(TypeError, match="from_data"):
        KMeansPathDisplay(X)


def test_missing_matplotlib_names_the_extra(model, path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    for display in (CertificateDisplay(model.certificate_), KMeansPathDisplay(path)):
        with pytest.raises(ImportError, match="'plot' extra"):
            display.plot()


def test_package_import_does_not_import_matplotlib():
    code = "import sys, skcertclust; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_certificate_display_draws_the_gap_on_a_log_scale(model):
    display = CertificateDisplay.from_estimator(model)
    assert display.gap_ax_.get_yscale() == "log"
    assert display.gap_line_.get_ydata()[-1] == model.certificate_.gap
    assert display.gap_ax_.get_ylim()[0] < model.certificate_.gap
    closed = CertificateDisplay(certify_kmeans([[0.0], [0.0]], [0, 1])).plot()
    assert closed.gap_line_.get_ydata()[-1] == pytest.approx(1e-6)


@pytest.mark.parametrize("n_axes", [0, 1, 2])
def test_path_display_draws_the_scores(path, n_axes):
    axes = dict(zip(("ax", "score_ax")[:n_axes], plt.subplots(2)[1]))
    display = KMeansPathDisplay(path).plot(scores=True, **axes)
    display.figure_.canvas.draw()
    for name in ("silhouette", "stability"):
        assert_array_equal(display.score_lines_[name].get_ydata(), path[name])
        assert display.score_lines_[name].axes is axes.get("score_ax", display.score_ax_)
    assert display.score_ax_ is not display.ax_


def test_the_html_repr_of_an_estimator_keeps_the_gap(model):
    assert re.search(r"<td>optimal within 0\.01%</td>", model._repr_html_())
    correlation = SDPCorrelationClustering(effort=0, gamma=0.5)
    assert "certificate_" not in correlation._get_fitted_attr_html()
    assert re.search(
        r"<td>(gap [\d.]+%|no bound yet|optimal within.*)</td>", correlation.fit(X)._repr_html_()
    )
    assert correlation._disagreements is None
