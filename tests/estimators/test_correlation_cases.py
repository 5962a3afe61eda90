"""Small correlation clustering inputs with known answers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from skcertclust import SDPCorrelationClustering, certify_correlation
from skcertclust.datasets import make_noisy_correlation

TRIANGLE = [[0, 0], [10, 0], [0, 10]]


def build_matrix(n_samples, weights, default_weight=0.0):
    S = np.full((n_samples, n_samples), default_weight)
    for (i, j), weight in weights.items():
        S[i, j] = S[j, i] = weight
    return S


def fit(S, threshold=0, **parameters):
    model = SDPCorrelationClustering("precomputed", threshold=threshold, random_state=0)
    return model.set_params(**parameters).fit(S)


def assert_proven(model, data, cost=None, labels=None):
    certificate = model.certificate_
    assert certificate.is_optimal
    assert certificate.verify(data) == certificate.lower_bound
    if cost is not None:
        assert certificate.objective == pytest.approx(cost, rel=1e-12, abs=0)
        assert certificate.lower_bound <= cost
        assert model.proven_.all()
    if labels is not None:
        assert_array_equal(model.labels_, labels)
        assert model.n_clusters_ == max(labels) + 1


PATH = {(0, 1): 2, (2, 3): 2, (1, 2): 1}
CASES = {
    "only positive pairs": (build_matrix(4, PATH), 0, [0, 0, 0, 0]),
    "path among negative pairs": (build_matrix(4, PATH, default_weight=-1.0), 1, [0, 0, 1, 1]),
    "rows with no positive weight": (build_matrix(4, {(0, 1): 1, (1, 3): -1}), 0, [0, 0, 1, 2]),
    "huge negative weight": (build_matrix(3, {(0, 1): 1, (1, 2): 1, (0, 2): -1e9}), 1, None),
    "tiny negative weight": (
        build_matrix(3, {(0, 1): 1, (1, 2): 1, (0, 2): -1e-9}),
        1e-9,
        [0, 0, 0],
    ),
    "tiny scale": (1e-170 * build_matrix(3, {(0, 1): 1, (1, 2): 1, (0, 2): -1}), 1e-170, None),
    "huge scale": (1e170 * build_matrix(3, {(0, 1): 1, (1, 2): 1, (0, 2): -1}), 1e170, None),
    "star": (build_matrix(9, {(0, leaf): 1 for leaf in range(1, 9)}, default_weight=-1.0), 7, None),
    "all zeros": (np.zeros((4, 4)), 0, [0, 1, 2, 3]),
    "one row": (np.ones((1, 1)), 0, [0]),
}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("S", "cost", "labels"), CASES.values(), ids=CASES)
def test_known_optimum(S, cost, labels, container):
    S = container(S)
    model = fit(S)
    assert_proven(model, S, cost, labels)
    certificate = certify_correlation(S, model.labels_, threshold=0)
    assert certificate.is_optimal
    assert certificate.verify(S) <= cost


def test_only_positive_pairs_need_a_threshold():
    with pytest.raises(ValueError, match="threshold=0 for log-odds"):
        fit(build_matrix(4, PATH), threshold="auto")


@pytest.mark.parametrize("S", [np.zeros((4, 4)), sparse.csr_array((4, 4)), np.ones((1, 1))])
@pytest.mark.parametrize("threshold", ["auto", "mean"])
def test_zero_matrix_needs_no_threshold(S, threshold):
    assert_proven(fit(S, threshold), S, 0, range(S.shape[0]))


@pytest.mark.parametrize("diagonal", [0, 1, -100, np.nan, np.inf])
@pytest.mark.parametrize("form", [np.array, np.triu, sparse.csr_array])
def test_diagonal_is_ignored(diagonal, form):
    full = build_matrix(3, {(0, 1): 2, (1, 2): 1, (0, 2): -3})
    np.fill_diagonal(full, diagonal)
    S = form(full)
    assert_proven(fit(S), S, 1, [0, 0, 1])
    after = S.toarray() if sparse.issparse(S) else S
    assert_array_equal(after, np.triu(full) if form is np.triu else full)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_rounding_asymmetry_is_accepted(scale):
    S = scale * np.array([[0, 1], [1 + 1e-15, 0]])
    assert_proven(fit(S), S, 0, [0, 0])


@pytest.mark.parametrize("scale", [1, 1e-12])
def test_asymmetric_matrix_is_rejected(scale):
    with pytest.raises(ValueError, match=r"pair \(0, 1\) has two similarities"):
        fit(scale * np.array([[0, 3], [-1, 0]]))


def test_chain_of_scored_links():
    S = sparse.diags_array(np.full(5, 0.95), offsets=1)
    # In floating point each link weighs 0.95 - 0.5, which is just under 0.45.
    assert_proven(fit(S, 0.5), S, 2 * (0.95 - 0.5), [0, 0, 1, 1, 2, 2])
    assert_proven(fit(S, 0.5, absent="unknown"), S, 0, [0] * 6)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, -np.inf, np.inf])
def test_values_that_are_not_finite(value, container):
    S = container(build_matrix(3, {(0, 1): 1, (1, 2): 1, (0, 2): value}))
    advice = r"pair \(0, 2\).*'unknown' write the threshold.*'never'.*clip.*cannot_link"
    with pytest.raises(ValueError, match=advice):
        fit(S)


def assert_recovered_by_default(X, y):
    model = SDPCorrelationClustering(random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert_proven(model, X)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outlier", [None, [1e4, 0], [1e300, -1e300]])
def test_three_blobs(seed, outlier):
    X, y = make_blobs(150, centers=TRIANGLE, random_state=seed)
    if outlier:
        X, y = np.r_[X, [outlier]], np.r_[y, 3]
    assert_recovered_by_default(X, y)


@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e10)])
def test_three_blobs_in_any_units(scale, shift):
    X, y = make_blobs(90, centers=TRIANGLE, random_state=0)
    assert_recovered_by_default(scale * X + shift, y)


def test_blobs_on_a_grid():
    centers = 10 * np.indices((5, 5)).reshape(2, -1).T
    assert_recovered_by_default(*make_blobs(250, centers=centers, cluster_std=0.8, random_state=0))


@pytest.mark.parametrize(("seed", "n_features"), [(0, 2), (1, 2), (2, 2), (0, 10)])
def test_auto_gamma_does_not_split_unequal_blobs(seed, n_features):
    centers = np.pad(TRIANGLE, ((0, 0), (0, n_features - 2)))
    assert_recovered_by_default(*make_blobs([400, 60, 20], centers=centers, random_state=seed))


def test_two_close_blobs_are_not_merged_for_a_better_silhouette():
    centers = [[0, 0], [7, 0], [-8, 12]]
    assert_recovered_by_default(*make_blobs(150, centers=centers, cluster_std=0.8, random_state=0))


@pytest.mark.parametrize(
    ("affinity", "X"), [("rbf", np.ones((6, 2))), ("cosine", np.outer(range(1, 7), [0.3, 0.7]))]
)
def test_identical_samples_form_one_cluster(affinity, X):
    model = SDPCorrelationClustering(affinity).fit(X)
    assert_proven(model, X, 0, [0] * 6)
    assert_array_equal(model.predict(X), 0)


@pytest.mark.parametrize("noise", ["flip", "adversary"])
def test_planted_clusters_are_recovered(noise):
    S, y = make_noisy_correlation([50, 40, 30], 0.1, noise=noise, random_state=0)
    model = fit(S, "auto")
    n_corrupted = np.count_nonzero(np.triu(np.where(y[:, None] == y, 1, -1) != S, 1))
    assert_proven(model, S, n_corrupted)
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.certificate_.is_unique


def test_noisy_correlation_flips_fraction_p():
    S, y = make_noisy_correlation([120, 60, 20], 0.2, random_state=0)
    assert_array_equal(np.bincount(y), [120, 60, 20])
    assert_array_equal(S, S.T)
    assert_array_equal(np.abs(S), 1 - np.eye(200))
    is_flipped = S * np.where(y[:, None] == y, 1, -1) < 0
    assert is_flipped[np.triu_indices(200, 1)].mean() == pytest.approx(0.2, abs=0.01)
    assert_array_equal(make_noisy_correlation([120, 60, 20], 0.2, random_state=0)[0], S)


def test_adversarial_noise_prevents_recovery():
    """With p=1, the similarities match a clustering other than the planted one."""
    S, y = make_noisy_correlation([4, 4, 4], 1.0, noise="adversary", shuffle=False)
    assert_array_equal(y, np.repeat(range(3), 4))
    assert_proven(fit(S), S, 0, [0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 0, 0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sizes", 10),
        ("sizes", []),
        ("sizes", [3, 0]),
        ("sizes", [2.5]),
        ("p", 1.5),
        ("p", np.nan),
        ("noise", "gauss"),
    ],
)
def test_noisy_correlation_rejects_invalid_argument(name, value):
    with pytest.raises(ValueError, match=f"^{name} must"):
        make_noisy_correlation(**{"sizes": [3, 3], name: value})
