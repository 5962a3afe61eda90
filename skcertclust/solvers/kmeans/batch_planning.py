"""Chooses the batch size and the iteration count of the decomposition bound together.

Its relative gap has two parts. The decomposition loss falls with the batch size, and the solver's
gap with the iterations. Each is measured at one point, and extrapolated by a power law. The
exponents are medians over tabular, image and text data with k from 2 to 77.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..cost_model import PARALLEL_SPEEDUP
from ..sdp.cutting_plane import MAX_POINTS, estimate_check_work, estimate_setup_work
from ..sdp.step_schedule import estimate_iteration_work

PILOT_ITERATIONS = 16

_LOSS_EXPONENT, _SOLVER_EXPONENT = 1.3, 1.0

# Larger clusters need more cuts, so the solver's gap rises with this power of the batch size.
_SOLVER_SIZE_EXPONENT = 0.3

# The rank of the iterate rises with these powers of the iterations and of the batch size.
_RANK_ITERATION_EXPONENT, _RANK_SIZE_EXPONENT = 0.4, 0.2

_MIN_ITERATIONS, _MAX_ITERATIONS = 2, 3000

# The proof stores half of n_points * batch_size numbers.
_MAX_PROOF_ENTRIES = 5e8


class BatchPlan(NamedTuple):
    """2**n_halvings batches, the work of all of them, and the predicted relative gap."""

    n_halvings: int
    work: float
    loss: float
    gap: float


@dataclass(frozen=True)
class GapModel:
    """Measurements on batches from ``n_halvings``, after PILOT_ITERATIONS."""

    n_points: int
    n_halvings: int
    loss: float
    solver_gap: float
    rank: float
    distance_work: float  # of one pair of points

    def _plan_batches(self, n_halvings: int, n_iterations: float) -> BatchPlan:
        size, growth = self.n_points / 2**n_halvings, 2.0 ** (self.n_halvings - n_halvings)
        length = n_iterations / PILOT_ITERATIONS
        rank = self.rank * length**_RANK_ITERATION_EXPONENT * growth**_RANK_SIZE_EXPONENT
        mean_rank = min(rank / (1.0 + _RANK_ITERATION_EXPONENT), 0.6 * size)
        work = estimate_setup_work(size) + estimate_check_work(size) + self.distance_work * size**2
        work += n_iterations * estimate_iteration_work(size, mean_rank)
        # Batches lose only by differing from each other, so a single one loses nothing.
        variation = (1.0 - 0.5**n_halvings) / max(1.0 - 0.5**self.n_halvings, 0.5)
        loss = self.loss * variation / growth**_LOSS_EXPONENT
        gap = loss + self.solver_gap * growth**_SOLVER_SIZE_EXPONENT / length**_SOLVER_EXPONENT
        return BatchPlan(n_halvings, work * 2**n_halvings / PARALLEL_SPEEDUP, loss, gap)

    def list_plans(self, max_halvings: int) -> list[BatchPlan]:
        max_size = min(MAX_POINTS, _MAX_PROOF_ENTRIES / self.n_points)
        min_halvings = max(math.ceil(math.log2(self.n_points / max_size)), 0)
        n_steps = round(math.log(_MAX_ITERATIONS / _MIN_ITERATIONS, 1.1))
        return [
            self._plan_batches(n_halvings, _MIN_ITERATIONS * 1.1**step)
            for n_halvings in range(min(min_halvings, max_halvings), max_halvings + 1)
            for step in range(n_steps + 1)
        ]


def select_plan(plans: list[BatchPlan], work_limit: float, gap_slack: float) -> BatchPlan:
    """The cheapest plan within ``gap_slack`` of the best affordable one, or else the cheapest."""
    affordable = [plan for plan in plans if plan.work <= work_limit]
    best_gap = min((plan.gap for plan in affordable), default=math.inf)
    candidates = [plan for plan in affordable or plans if plan.gap <= best_gap + gap_slack]
    return min(candidates, key=lambda plan: plan.work)
