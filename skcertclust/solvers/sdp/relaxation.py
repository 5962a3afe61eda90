"""What the SDP solvers need to know about a problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ..._utils.typing import Array
from ...certificate.proof import Proof
from ..progress import ProgressIterator
from ..state import SolverState
from .block_krylov import BlockKrylovEigensolver


class SDPTuning(NamedTuple):
    """The settings of the solver that depend on the constraints."""

    eigensolver: type[BlockKrylovEigensolver] = BlockKrylovEigensolver
    target_ratio: float = 1 / 0.35  # of the distance that the dual moves to that of the primal

    # (min_rounds, min_gain) over the last third of the rounds. A child node branches sooner.
    root_stall: tuple[int, float] = 10, 0.12
    node_stall: tuple[int, float] = 3, 0.25

    # `node_stall` applies once a child's gap is under this multiple of its parent's.
    max_gap_growth: float = math.inf

    # A child's first step size, at most, in units of the relaxation's. Branching moves the dual in
    # proportion to the step, so a large one loses the parent's bound.
    max_child_step: float = math.inf


class CutPool(ABC):
    """The inequalities of one constraint, and their duals divided by the solver's step size.

    Its matrix is the sum of the inequalities' matrices times those duals, as an upper triangle.
    """

    fixes_trace = False  # whether the constraint forbids empty clusters

    @abstractmethod
    def initialize_duals(self, state: SolverState, step_size: float) -> Array:
        """Start from the incumbent. Returns the diagonal (n_points,) of the unscaled matrix."""

    @abstractmethod
    def inherit_duals(self, parent: Self, index_map: Array) -> None:
        """Start from the active cuts of ``parent``, whose point p has become ``index_map[p]``."""

    @abstractmethod
    def rescale_duals(self, divisor: float, matrix: Array) -> None:
        """Divide the duals, and then add the pool's matrix to ``matrix``."""

    @abstractmethod
    def project_iterate(self, iterate: Array, other: Array) -> float:
        """Update the duals, and add the change in their matrix to both. Returns the work."""

    @abstractmethod
    def separate_cuts(self, Z: Array) -> float:
        """Drop the inactive cuts, and add some that ``Z`` violates. Returns the work."""

    @abstractmethod
    def compute_constant(self) -> float:
        """A lower bound on the inner product of the pool's matrix with any feasible Z."""

    @abstractmethod
    def extend_proof(self, proof: Any, step_size: float, cost: float) -> Proof:
        """``proof`` with the pool's duals added. ``cost`` is the scale of the objective."""

    @abstractmethod
    def build_cvxpy_constraints(self, Z: Any) -> list[Any]:
        """The inequalities that need no separation."""

    @abstractmethod
    def set_cvxpy_duals(self, duals: list[Array]) -> None:
        """Take the duals of those inequalities, at a step size of 1."""


class SDPRelaxation(ABC):
    """Maximize <C, Z> over a spectral set, subject to Z >= 0 and to cuts on Z_ij / (s_i s_j)."""

    objective_matrix: Array  # C, (n_points, n_points)
    scale: Array  # s, (n_points,)

    # Either Z has a unit diagonal, or s is an eigenvector of Z with eigenvalue 1.
    has_unit_diagonal: bool

    # One for each of the problem's constraints.
    pools: Sequence[CutPool] = ()

    tuning = SDPTuning()

    # The entries of Z that are fixed at 0, as rows (i, j) with i < j.
    zero_pairs: Array

    # The initial step size of the Douglas-Rachford solver.
    step_size: float

    def __init__(self, state: SolverState):
        self.state = state

    @abstractmethod
    def estimate_multiplier(self, pool_diagonal: Array | float) -> Array:
        """A multiplier of Z >= 0 for the pairs that the incumbent separates, given the pools'."""

    @abstractmethod
    def project_spectrum(self, values: Array) -> Array:
        """The nearest feasible eigenvalues, for descending ones orthogonal to s."""

    @abstractmethod
    def estimate_bound(self, values: Array, rayleigh_quotient: float, constant: float) -> float:
        """The dual bound of a multiplier M.

        The arguments are the top eigenvalues of C + M, its Rayleigh quotient at s, and the sum of
        the multipliers of the constraints that have a constant term.
        """

    @abstractmethod
    def build_proof(
        self,
        pair_weights: Array,
        cuts: Array,
        cut_weights: Array,
        diagonal: Array,
        step_size: float,
    ) -> Proof:
        """The proof of these multipliers, and of the pools' duals at ``step_size``."""

    @abstractmethod
    def round_solution(self, factor: Array, work_limit: float) -> ProgressIterator:
        """Update the incumbent from Z = factor @ factor.T, with ``factor`` (n_points, rank)."""

    @abstractmethod
    def build_spectral_constraints(self, Z: Any) -> list[Any]:
        """The spectral set in cvxpy, apart from the semidefinite cone."""

    @abstractmethod
    def compute_branching_weights(self) -> Array:
        """How much it matters that each pair is fractional, (n_points, n_points)."""
