"""What the SDP solvers need to know about a problem."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

from ..._utils.typing import Array
from ...certificate.proof import Proof
from ..progress import ProgressIterator
from ..state import SolverState


class SDPRelaxation(ABC):
    """Maximize <C, Z> over a spectral set, subject to Z >= 0 and to cuts on Z_ij / (s_i s_j)."""

    objective_matrix: Array  # C, (n_points, n_points)
    scale: Array  # s, (n_points,)

    # Either Z has a unit diagonal, or s is an eigenvector of Z with eigenvalue 1.
    has_unit_diagonal: bool

    # With size limits: the least and the greatest sum of s_j^2 over the cluster of each point.
    weight_ranges: Array | None = None  # (n_points, 2)
    weight_ratio = 0.0  # of the least to the greatest over any cluster

    # The entries of Z that are fixed at 0, as rows (i, j) with i < j.
    zero_pairs: Array

    # The initial step size of the Douglas-Rachford solver.
    step_size: float

    def __init__(self, state: SolverState):
        self.state = state

    @abstractmethod
    def estimate_multiplier(self) -> Array:
        """An initial multiplier of Z >= 0, used for the pairs that the incumbent separates."""

    @cached_property
    def diagonal_duals(self) -> Array:
        """With size limits, initial duals (n_points,) for those on Z's diagonal."""
        raise NotImplementedError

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
        self, pair_weights: Array, cuts: Array, cut_weights: Array, diagonal: Array
    ) -> Proof:
        """The proof of these multipliers."""

    @abstractmethod
    def round_solution(self, factor: Array, work_limit: float) -> ProgressIterator:
        """Update the incumbent from Z = factor @ factor.T, with ``factor`` (n_points, rank)."""

    @abstractmethod
    def build_spectral_constraints(self, Z: Any) -> list[Any]:
        """The spectral set in cvxpy, apart from the semidefinite cone."""

    @abstractmethod
    def compute_branching_weights(self) -> Array:
        """How much it matters that each pair is fractional, (n_points, n_points)."""
