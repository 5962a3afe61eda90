"""Tunes the SOS decomposition by stochastic gradient descent, to shrink the enumeration tree.

Each step draws a weighted sample of the nodes that the checker would visit, which also estimates
their number (Knuth, 1975, with a beam in place of one path). An Adam step (Kingma and Ba, 2015)
raises their pruning bounds. The gradient is a few matrix products, so it needs no autodiff library.
"""

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array
from ...cost_model import estimate_work

# Nodes kept at each depth of a sample, and nodes in a minibatch. Larger ones cost more per step.
_BEAM_WIDTH, _BATCH_SIZE = 48, 128

# The rate decays from _INITIAL_RATE to _FINAL_RATE over about _DECAY_STEPS, to average out noise.
_INITIAL_RATE, _FINAL_RATE, _DECAY_STEPS = 0.01, 0.001, 150

# Adam's 1 - beta1 and 1 - beta2. They are large because the sampled tree changes with each step.
_MOMENTUM_WEIGHT, _VARIANCE_WEIGHT = 0.2, 0.02

# _LOGIT_SCALE multiplies the rate of the edge splits. _SHARPNESS is the smoothed step's slope.
_LOGIT_SCALE, _SHARPNESS = 3.0, 10.0

# A node's terms: the linear coefficients, and the values of the factor's affine forms so far.
_LINEAR, _OFFSET = range(2)


@jit_fastmath
def _sample_nodes(
    quadratic: Array, factor: Array, suffix_sums: Array, root_linear: Array, root_slack: float,
    draws: Array, nodes: Array, counts: Array,
) -> None:  # fmt: skip
    """Systematic resampling of each level of the tree, into ``nodes`` and ``counts``.

    ``nodes[t, b]``, (n_points + 1,), is a partial column at depth t + 1 that represents
    ``counts[t, b]`` nodes. One with more slack has more descendants, and so a higher priority.
    """
    n_points, width = counts.shape
    terms = np.zeros((2, width, 2, n_points), dtype=np.float32)  # by parity of the depth, and node
    slacks, child_slacks = np.zeros((2, width)), np.empty(2 * width)
    priorities, n_sampled = np.empty(2 * width), 1
    for r in range(n_points):  # assigning arrays would compile numba's error text, for seconds
        terms[0, 0, _LINEAR, r], terms[0, 0, _OFFSET, r] = root_linear[r], factor[n_points, r]
    slacks[0, 0] = root_slack
    for t in range(n_points):
        old, new, total = terms[t % 2], terms[1 - t % 2], 1e-300
        row, suffix = quadratic[t, t + 1 :], suffix_sums[t + 1, t + 1 :]
        for child in range(2 * n_sampled):
            b, x_t = child // 2, np.float32(child % 2)
            linear, remainder = old[b, _LINEAR, t + 1 :], np.float32(0.0)
            for r in range(len(suffix)):
                term = linear[r] + x_t * row[r] - suffix[r]
                remainder += term if term < 0.0 else np.float32(0.0)
            increase = (old[b, _OFFSET, t] + x_t * factor[t, t]) ** 2 + x_t * old[b, _LINEAR, t]
            child_slacks[child] = slacks[t % 2, b] - increase
            slack = child_slacks[child] - remainder
            parent_count = counts[t - 1, b] if t else 1.0
            priorities[child] = parent_count * (slack + 0.3) ** 3 * (slack > 0.0)
            total += priorities[child]
        n_children, n_sampled, cumulative = 2 * n_sampled, 0, draws[t]
        for child in range(n_children):
            probability = min((width - 1) * priorities[child] / total, 1.0)
            cumulative += probability
            if cumulative >= 1.0 and probability > 0.0 and n_sampled < width:
                b, x_t, cumulative = child // 2, np.float32(child % 2), cumulative - 1.0
                for r in range(n_points):
                    new[n_sampled, _LINEAR, r] = old[b, _LINEAR, r] + x_t * quadratic[t, r]
                    new[n_sampled, _OFFSET, r] = old[b, _OFFSET, r] + x_t * factor[t, r]
                for r in range(t):
                    nodes[t, n_sampled, r] = nodes[t - 1, b, r]
                nodes[t, n_sampled, t] = child % 2
                slacks[1 - t % 2, n_sampled] = child_slacks[child]
                counts[t, n_sampled] = (counts[t - 1, b] if t else 1.0) / probability
                n_sampled += 1


class PruningBoundOptimizer:
    """Takes `decompose_reduced_cost`'s result. Works in float32 and mean duals, in ``order``."""

    def __init__(
        self,
        weights: Array,
        order: Array,
        factor: Array,
        edge_splits: Array,
        rng: np.random.Generator,
    ):
        self.order, self._rng, n_points = order, rng, len(order)
        self._weights = weights[np.ix_(order, order)].astype(np.float32)
        # The parameters are the factor and, below it, the logits of each edge's split.
        logits = 0.5 * np.log((edge_splits + 0.02) / (edge_splits.T + 0.02)) / _LOGIT_SCALE
        self._parameters = np.vstack([factor, logits]).astype(np.float32)
        self._momentum, self._variance = np.zeros((2, *self._parameters.shape), dtype=np.float32)
        self._is_free = ~np.tri(n_points + 1, n_points, -1, dtype=bool)
        self._is_free[-1] = True
        self._n_steps = 0

    def _compute_terms(self) -> tuple[Array, Array, Array, Array]:
        """The factor, its Gram matrix, the remaining quadratic terms, and each one's split."""
        factor, logits = np.split(self._parameters, [len(self.order) + 1])
        gram = factor @ factor.T
        quadratic = -self._weights - 2.0 * gram[:-1, :-1]
        np.fill_diagonal(quadratic, 0.0)
        return factor, gram, quadratic, 0.5 + 0.5 * np.tanh(_LOGIT_SCALE * logits)

    def get_decomposition(self) -> tuple[Array, Array]:
        """The SOS factor, (n_points + 1, n_points), and the edge splits, (n_points, n_points)."""
        factor, _, quadratic, fractions = self._compute_terms()
        return factor.astype(np.float64), (fractions * np.maximum(-quadratic, 0)).astype(np.float64)

    def run_step(self, duals: Array, threshold: float) -> tuple[float, float, float]:
        """Return estimates of the nodes and of the columns under ``threshold``, and the work."""
        n_points, rng = len(self.order), self._rng
        factor, gram, quadratic, fractions = self._compute_terms()
        linear = duals[self.order].astype(np.float32) - gram.diagonal()[:-1] - 2.0 * gram[-1, :-1]
        deficits = np.maximum(-quadratic, 0)
        suffix_sums = np.zeros((n_points + 1, n_points), dtype=np.float32)
        suffix_sums[:-1] = np.cumsum((fractions * deficits).T[::-1], axis=0)[::-1]
        nodes = np.zeros((n_points, _BEAM_WIDTH, n_points + 1), dtype=np.int8)
        counts = np.zeros((n_points, _BEAM_WIDTH))
        root_slack = threshold + float(gram[-1, -1])
        _sample_nodes(
            quadratic, factor, suffix_sums, linear, root_slack, rng.random(n_points), nodes, counts
        )

        cumulative_counts = np.cumsum(counts)
        quantiles = (np.arange(_BATCH_SIZE) + rng.random()) / _BATCH_SIZE
        batch = np.searchsorted(cumulative_counts[:-1], quantiles * cumulative_counts[-1])
        X = nodes.reshape(-1, n_points + 1)[batch].astype(np.float32)
        depths = batch // _BEAM_WIDTH + 1
        X[:, -1] = 1.0
        is_later = (np.arange(n_points) >= depths[:, None]).astype(np.float32)

        # A node's bound is its reduced cost, minus the later squares, plus the negative terms.
        offsets, terms = X @ factor, linear + X[:, :-1] @ quadratic - suffix_sums[depths]
        is_negative = is_later * (0.5 - _SHARPNESS * terms).clip(0.0, 1.0)
        n_uses = is_negative.T @ is_later
        coupling = n_uses * fractions * (quadratic < 0)
        coupling = coupling + coupling.T + np.diag(is_negative.sum(axis=0))
        factor_gradient = X.T @ (offsets * is_later + is_negative @ factor[:-1])
        factor_gradient[:-1] += is_negative.T @ offsets + coupling @ factor[:-1]
        gradient = np.vstack([factor_gradient * self._is_free, (n_uses - n_uses.T) * deficits])

        self._n_steps += 1
        rate = _FINAL_RATE + _INITIAL_RATE / (1.0 + (self._n_steps / _DECAY_STEPS) ** 2)
        self._momentum += _MOMENTUM_WEIGHT * (gradient - self._momentum)
        variance_weight = max(1.0 / self._n_steps, _VARIANCE_WEIGHT)
        self._variance += variance_weight * (gradient**2 - self._variance)
        self._parameters -= rate * self._momentum / (np.sqrt(self._variance) + 1.0)
        work = estimate_work(
            python_calls=130, array_elements=40 * n_points**2, float32_flops=8 * n_points**3
        )
        return float(cumulative_counts[-1]), float(counts[-1].sum()), work
