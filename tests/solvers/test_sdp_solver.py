"""The parts of the Douglas-Rachford solver, each against a direct computation."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from skcertclust import CertifiedKMeans
from skcertclust._utils import lapack
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.kmeans.sdp_relaxation import KMeansSDPRelaxation
from skcertclust.solvers.sdp import lapack_routines
from skcertclust.solvers.sdp.block_krylov import BlockKrylovEigensolver, RefreshingEigensolver
from skcertclust.solvers.sdp.cutting_plane import SDPNodeSolver
from skcertclust.solvers.sdp.panels import RowPanels, compute_gram_panel
from skcertclust.solvers.sdp.rayleigh_ritz import RayleighRitzEigensolver
from skcertclust.solvers.sdp.triangle_cuts import TriangleCutPool
from skcertclust.solvers.state import SolverState


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_symmetric_matrix(values, rng):
    vectors = np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]
    return (vectors * values) @ vectors.T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lapack_routines_match_numpy_and_read_only_the_upper_triangle(dtype, rng):
    matrix, block = make_symmetric_matrix(np.arange(1.0, 10.0), rng), rng.normal(size=(3, 9))
    upper, block, out = np.triu(matrix).astype(dtype), block.astype(dtype), np.empty((3, 9), dtype)
    lapack_routines.multiply_symmetric(block, upper, out)
    assert_allclose(out, block @ matrix, atol=1e-4)
    values, vectors = lapack_routines.compute_all_eigenpairs(upper.copy())
    assert_allclose((vectors.T * values) @ vectors, matrix, atol=1e-4)
    assert_allclose(lapack.compute_top_eigenpairs(upper.copy(), 2)[0], [8.0, 9.0], atol=1e-4)
    assert lapack_routines.factorize_cholesky(upper)
    assert_allclose(upper, np.linalg.cholesky(matrix).T, atol=1e-4)
    assert not lapack_routines.factorize_cholesky(-np.eye(2, dtype=dtype))


def test_panels_cover_the_whole_matrix(rng):
    block, panels = rng.normal(size=(5, 900)), RowPanels(900, is_threaded=True)
    gram, product = np.zeros((900, 900)), np.empty_like(block)
    assert len(panels.map_ranges(lambda *rows: compute_gram_panel(block, *rows, gram))) > 1
    assert_allclose(gram, np.triu(block.T @ block), atol=1e-12)
    panels.multiply_block(block, gram, product)
    assert_allclose(product, block @ block.T @ block, atol=1e-9)


@pytest.mark.parametrize(("order", "width"), [(120, 8), (200, 40), (12, 8)])
@pytest.mark.parametrize("n_deflated", [0, 1])
def test_block_krylov_converges_to_eigh(order, width, n_deflated, rng):
    spectrum = np.r_[np.linspace(2.0, 0.8, width), rng.uniform(-0.3, 0.3, order - width)]
    matrix, deflated = make_symmetric_matrix(spectrum, rng), np.eye(order)[:n_deflated]
    solver = BlockKrylovEigensolver(
        rng.normal(size=(width, order)), deflated, RowPanels(order, False)
    )
    for _ in range(30):
        values, vectors = solver.compute_eigenpairs(np.triu(matrix))
        solver.set_basis(vectors[:width])
    expected = np.linalg.eigvalsh(matrix[n_deflated:, n_deflated:])[::-1]
    assert_allclose(values[: width - 2], expected[: width - 2], atol=1e-7)
    assert_allclose(
        solver.basis @ np.vstack([solver.basis, deflated]).T,
        np.eye(width, width + n_deflated),
        atol=1e-9,
    )


def test_block_krylov_finds_an_eigenvector_orthogonal_to_its_basis():
    matrix = np.diag(np.r_[np.ones(4), np.zeros(55), 2.0]).astype(np.float32)
    vectors = np.eye(6, 60, dtype=np.float32)
    solver = BlockKrylovEigensolver(vectors, vectors[:0], RowPanels(60, False))
    for _ in range(5):
        values, vectors = solver.compute_eigenpairs(matrix)
        solver.set_basis(vectors[:6])
    assert values[0] == pytest.approx(2.0, abs=1e-4)


@pytest.mark.parametrize(
    ("solver_type", "expected"), [(RayleighRitzEigensolver, 6), (RefreshingEigensolver, 2)]
)
def test_a_narrow_basis_is_refreshed_periodically(solver_type, expected, rng):
    matrix, vectors = np.diag(np.linspace(1.0, 0.0, 60)), rng.normal(size=(6, 60))
    solver, n_refreshes = solver_type(vectors, vectors[:0], RowPanels(60, False)), 0
    for _ in range(48):
        values, vectors = solver.compute_eigenpairs(matrix)
        solver.set_basis(vectors[:6])
        n_refreshes += len(values) == len(matrix)
    assert n_refreshes == expected


def make_cut_pool(Z, scale, rng):
    pool = TriangleCutPool(np.empty((0, 3), np.int64), np.empty(0), scale, False)
    pool.separate_cuts(np.triu(Z), len(Z) ** 2 - 1, len(Z), RowPanels(len(Z), False), rng)
    return pool


def test_separation_finds_the_most_violated_cut_of_every_pair(rng):
    factor, scale = rng.random((9, 3)) ** 2, rng.uniform(0.5, 2.0, 9)
    A = factor @ factor.T
    expected = set()
    for i, j in permutations(range(9), 2):
        violations = A[i, j] + A[i] - A[j] - A[i, i]
        violations[i], violations[j] = -np.inf, A[i, j] - A[i, i]
        if violations.max() > 1e-4 * np.median(A.diagonal()):
            expected.add((i, *sorted((j, int(violations.argmax())))))
    actual = make_cut_pool(A * np.outer(scale, scale), scale, rng).triples
    assert sorted(map(tuple, actual.tolist())) == sorted(expected) != []


def test_hildreth_converges_to_the_projection_onto_the_cuts(rng):
    factor = rng.random((6, 2)) ** 2
    Z = factor @ factor.T + 0.5
    pool, normals = make_cut_pool(Z, np.ones(6), rng), []
    for i, j, h in pool.triples:
        normal = np.zeros((6, 6))
        normal[i, i], normal[i, j] = 1.0, -1.0
        normal[i, h] -= h != j
        normal[j, h] += h != j
        normals.append((normal + normal.T).ravel() / 2.0)
    normals = np.array(normals).T
    expected = Z + (normals @ nnls(normals, -Z.ravel())[0]).reshape(6, 6)
    iterate, change = np.triu(Z), np.zeros((6, 6))
    pool.project_iterate(iterate, change, 5000)
    assert_allclose(iterate, np.triu(expected), atol=1e-7)
    assert_allclose(change, np.triu(expected - Z), atol=1e-7)


def test_a_large_relaxation_does_not_depend_on_the_thread_count(rng):
    X, histories = rng.normal(size=(720, 8)), []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            model = CertifiedKMeans(3, method="sdp", effort=0.09, random_state=0)
            histories.append(model.fit(X).certificate_.history.tolist())
    assert model.certificate_.method == "sdp"
    assert histories[0] == histories[1]


def test_a_child_starts_with_a_small_step_and_the_gap_of_its_parent(rng):
    problem, labels = KMeansProblem(rng.normal(size=(30, 4)), np.ones(30), 3), np.arange(30) % 3
    parent = SDPNodeSolver(SolverState(problem, labels, 1e-4, rng), KMeansSDPRelaxation)
    parent.solver.set_step_size(5.0 * parent.solver.relaxation.step_size)
    state = SolverState(problem.separate_points(0, 1)[0], labels, 1e-4, rng)
    child = parent.create_child(state, np.arange(30), 0, 1)
    assert child.solver.step_size == pytest.approx(0.3 * child.solver.relaxation.step_size)
    assert child._parent_gap == pytest.approx(parent.state.primal_bound, rel=1e-3)
