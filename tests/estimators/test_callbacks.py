"""scikit-learn's callbacks, and the progress bar of verbose=1."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ScoringMonitor
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcertclust import CertifiedKMeans, SDPCorrelationClustering, kmeans_path

X = np.random.default_rng(0).normal(size=(80, 6))
KMEANS = CertifiedKMeans(6, effort=0.02, random_state=0)

each_estimator = pytest.mark.parametrize(
    "estimator", [KMEANS, SDPCorrelationClustering(gamma=0.2, effort=0.02, random_state=0)]
)


class Recorder(FitCallback):
    def __init__(self, max_tasks=np.inf):
        self.events, self.certificates, self.max_tasks = [], [], max_tasks

    def on_fit_task_begin(self, estimator, context):
        self.events.append(("begin", context.estimator_name, context.task_name))

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(("end", context.estimator_name, context.task_name))
        self.certificates.append(getattr(fitted_estimator, "certificate_", None))
        return len(self.certificates) >= self.max_tasks


class PropagatedRecorder(AutoPropagatedCallbackMixin, Recorder):
    _max_propagation_depth = None


@each_estimator
def test_callbacks_see_each_part_of_the_budget_and_change_nothing(estimator):
    recorder, name = Recorder(), type(estimator).__name__
    model = clone(estimator).set_callbacks(recorder).fit(X)
    assert_array_equal(model.certificate_.history, clone(estimator).fit(X).certificate_.history)
    first, *subtasks, last = recorder.events
    assert (first, last) == (("begin", name, "fit"), ("end", name, "fit"))
    assert subtasks == [("begin", name, "solve"), ("end", name, "solve")] * (len(subtasks) // 2)
    assert 5 < len(subtasks) // 2 <= 20
    bounds = [certificate.verify(X) for certificate in recorder.certificates]
    assert bounds == sorted(bounds)
    assert bounds[0] < bounds[-1] == model.certificate_.lower_bound
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@each_estimator
def test_a_callback_stops_a_fit_without_a_limit(estimator):
    model = clone(estimator).set_params(effort=np.inf, gap_tol=0).set_callbacks(Recorder(1))
    certificate = model.fit(X).certificate_
    assert certificate.stop_reason == "callback"
    assert certificate.verify(X) == certificate.lower_bound


def test_callbacks_propagate_from_a_grid_search_through_a_pipeline():
    recorder, pipeline = PropagatedRecorder(), make_pipeline(StandardScaler(), clone(KMEANS))
    search = GridSearchCV(pipeline, {"certifiedkmeans__n_clusters": [5]}, cv=2)
    search.set_callbacks(recorder).fit(X)
    assert recorder.events.count(("end", "CertifiedKMeans", "fit")) == 3


@pytest.mark.parametrize("has_routing", [False, True])
def test_a_scoring_monitor_gets_the_sample_weights(has_routing):
    weights, truth = np.arange(80.0), np.arange(80) % 6
    with config_context(enable_metadata_routing=has_routing):
        scorer = make_scorer(mean_absolute_error)
        if has_routing:
            scorer.set_score_request(sample_weight=True)
        monitor = ScoringMonitor(scoring_train=scorer)
        model = clone(KMEANS).set_callbacks(monitor).fit(X, truth, sample_weight=weights)
    expected = mean_absolute_error(truth, model.labels_, sample_weight=weights)
    assert monitor.get_logs().train_scores[-1]["score"] == expected


def test_the_progress_bar_fills_under_a_time_limit(capfd):
    certificate = (
        clone(KMEANS).set_params(effort="auto", time_limit=0, verbose=1).fit(X).certificate_
    )
    line = capfd.readouterr().err.split("\r")[-1]
    assert f"objective {certificate.objective:.6g}, bound {certificate.lower_bound:.6g}" in line
    assert f"by {certificate.method} 100%" in line


def test_the_progress_bar_of_a_path_shows_k(capfd):
    kmeans_path(X, [2, 5], n_resamples=0, effort=0, verbose=1)
    output = capfd.readouterr().err
    assert "k=2: gap" in output
    assert "k=5: gap" in output


@pytest.mark.parametrize("estimator", [KMEANS, SDPCorrelationClustering(effort=0.01)])
def test_a_callback_receives_the_metadata_that_it_requests(estimator):
    truth = np.arange(80) % 6
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="neg_mean_absolute_error")
        model = clone(estimator).set_callbacks(monitor).fit(X, X_val=X[:9], y_val=truth[:9])
    expected = -mean_absolute_error(truth[:9], model.predict(X[:9]))
    assert monitor.get_logs().val_scores[-1]["neg_mean_absolute_error"] == expected
    with pytest.raises(TypeError, match=r"\['X_val'\].*enable_metadata_routing"):
        clone(estimator).fit(X, X_val=X)
