"""The portfolio, stall detection, subproblem scheduling and budgets, on stub solvers."""

import math
import pickle
from collections import Counter
from itertools import islice, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from skcertclust.solvers import budget as budget_module
from skcertclust.solvers.budget import Budget
from skcertclust.solvers.convergence import StallDetector
from skcertclust.solvers.decomposition import forward_results, interleave_subproblems
from skcertclust.solvers.method import BoundingMethod, SolverOptions, WarmUp
from skcertclust.solvers.portfolio import PortfolioEntry, run_portfolio, select_methods
from skcertclust.solvers.progress import (
    Progress,
    count_work,
    run_to_completion,
    run_with_work_limit,
)
from skcertclust.solvers.state import SolverState


def make_state(cost=100.0):
    problem = SimpleNamespace(compute_cost=lambda labels: cost)
    return SolverState(problem, np.zeros(1, dtype=int), 0.0, np.random.default_rng(0))


def run_stub(log, name, bound_estimate=None, n_slices=10**9, work=1.0):
    """Append ``name`` to ``log`` for each slice, and once more with a suffix at the end."""
    try:
        for _ in range(n_slices):
            log.append(name)
            yield Progress(work, bound_estimate)
        return name
    finally:
        log.append(f"{name} closed")


def advance_portfolio(entries, n_slices):
    steps = run_portfolio(make_state(), entries)
    list(islice(steps, n_slices))
    steps.close()


def test_portfolio_divides_work_by_fixed_shares():
    log = []
    shares = {"a": 1.0, "b": 0.25}
    advance_portfolio([PortfolioEntry(run_stub(log, n), fixed_share=shares[n]) for n in "ab"], 100)
    assert Counter(log) == {"a": 80, "b": 20, "a closed": 1, "b closed": 1}


def test_portfolio_favors_the_best_bound_without_starving_the_other():
    log = []
    estimates = {"weak": 10.0, "strong": 90.0}
    advance_portfolio([PortfolioEntry(run_stub(log, *item)) for item in estimates.items()], 1000)
    assert 50 < log.count("weak") < 200


def test_portfolio_favors_an_entry_only_during_its_warmup():
    log = []
    warming_up = PortfolioEntry(run_stub(log, "late"), warmup_work=50.0)
    advance_portfolio([PortfolioEntry(run_stub(log, "strong", 90.0)), warming_up], 200)
    assert log[:60].count("late") > 40
    assert log[100:].count("late") < 20


def test_portfolio_starts_a_delayed_entry_late_and_runs_all_to_their_end():
    log = []
    delayed = PortfolioEntry(run_stub(log, "b", n_slices=30), virtual_time=10.5)
    advance_portfolio([PortfolioEntry(run_stub(log, "a", 1.0, n_slices=20)), delayed], None)
    assert log.index("b") == 11
    assert (log.count("a"), log.count("b")) == (20, 30)


def test_select_methods_delays_entries_after_an_exclusive_warmup():
    def make_method(name, warmup, is_applicable=True):
        return BoundingMethod(name, lambda *_: name, lambda *_: warmup, lambda _: is_applicable)

    methods = [
        make_method("exclusive", WarmUp(2.0, is_exclusive=True)),
        make_method("skipped", None),
        make_method("too large", WarmUp(7.0, is_exclusive=True), is_applicable=False),
        make_method("shared", WarmUp(3.0)),
        make_method("last", WarmUp()),
    ]
    entries = select_methods(methods, make_state(), SolverOptions())
    actual = [(entry.steps, entry.warmup_work, entry.virtual_time) for entry in entries]
    assert actual == [("exclusive", 2.0, 0.0), ("shared", 3.0, 2.0), ("last", 0.0, 2.0)]
    forced = select_methods(methods, make_state(), SolverOptions(method="skipped"))
    assert [entry.steps for entry in forced] == ["skipped"]


@pytest.mark.parametrize(
    ("estimates", "remaining_gap", "expected"),
    [
        ([5, 5, 5], 10.0, False),  # fewer than min_rounds
        ([0, 5, 5, 5], 10.0, True),
        ([0, 5, 5, 7], 10.0, False),
        ([0, 5, 5, 7], 30.0, True),
        ([0, 9, 1, 7], 10.0, True),  # only the best estimate counts
    ],
)
def test_stall_detector_compares_the_recent_gain_with_the_gap(estimates, remaining_gap, expected):
    detector = StallDetector(min_rounds=4, min_gain=0.1)
    for estimate in estimates:
        detector.add_estimate(estimate)
    assert detector.has_stalled(remaining_gap) is expected


def test_stall_detector_discards_gains_above_a_checked_bound():
    detector = StallDetector(min_rounds=4, min_gain=0.1)
    for estimate in (0, 5, 6, 9):
        detector.add_estimate(estimate)
    detector.clip_estimates(6.0)
    assert detector.best_estimate == 6.0
    assert detector.has_stalled(10.0)


@pytest.mark.parametrize(("work_limit", "expected"), [(2.5, (None, 3.0)), (9.0, ("a", 5.0))])
def test_run_with_work_limit_returns_a_result_only_within_the_limit(work_limit, expected):
    log = []
    solver = run_stub(log, "a", n_slices=5)
    assert run_to_completion(count_work(run_with_work_limit(solver, work_limit))) == expected
    assert log[-1] == "a closed"


def solve_subproblems(states, routine, postsolve):
    return forward_results(interleave_subproblems(states, routine), lambda: states, postsolve)


def test_solve_subproblems_divides_work_by_gap_and_postsolves_after_closing():
    log, names = [], {make_state(1.0): "small", make_state(3.0): "large"}

    def record_postsolve():
        log.append("postsolve")
        return 0.0

    steps = solve_subproblems(
        list(names),
        lambda s: run_stub(log, names[s], 1.0, work=0.1),
        record_postsolve,
    )
    assert all(progress.bound_estimate is None for progress in islice(steps, 100))
    steps.close()
    assert log.count("large") == pytest.approx(75, abs=1)
    assert sorted(log[-3:-1]) == ["large closed", "small closed"]
    assert log[-1] == "postsolve"


def test_solve_subproblems_stops_each_at_its_closed_gap_and_counts_the_postsolve():
    states, postsolved_bounds = [make_state(2.0), make_state(3.0)], []

    def raise_bound(state):
        for progress in repeat(Progress(1.0)):
            state.dual_bound += 1.0
            yield progress

    def record_postsolve():
        postsolved_bounds.append(sum(state.dual_bound for state in states))
        return 0.5

    steps = solve_subproblems(states, raise_bound, record_postsolve)
    _, work = run_to_completion(count_work(steps))
    assert postsolved_bounds[-1] == 5.0
    assert work == 5.0 + 0.5 * len(postsolved_bounds)


def test_budget_scales_with_effort_and_with_a_long_initial_search():
    base_limit = Budget().work_limit
    assert Budget(effort=3).work_limit == 3 * base_limit
    assert Budget(search_work=1e-3).work_limit == base_limit
    assert Budget(search_work=200.0).work_limit == 2 * Budget(search_work=100.0).work_limit
    assert Budget(time_limit=1.0).work_limit == math.inf
    assert Budget(work_done=0.99 * base_limit).get_exhausted_limit() is None
    assert Budget(work_done=base_limit).get_exhausted_limit() == "effort"


def test_budget_keeps_its_remaining_time_on_another_clock(monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 104.0)
    monkeypatch.setattr(budget_module, "time", clock)
    monkeypatch.setattr(budget_module, "get_compile_seconds", lambda: 0.0)
    serialized = pickle.dumps(Budget(time_limit=10.0, start_time=100.0))
    clock.perf_counter = lambda: 0.0
    budget = pickle.loads(serialized)
    assert (budget.remaining_seconds, budget.get_exhausted_limit()) == (6.0, None)
    clock.perf_counter = lambda: 6.0
    assert budget.get_exhausted_limit() == "time_limit"


@pytest.mark.parametrize(("is_preemptible", "expected"), [(True, 2), (False, 5)])
def test_a_step_that_cannot_finish_in_time_is_not_started(is_preemptible, expected, monkeypatch):
    clock = SimpleNamespace(seconds=0.0, perf_counter=lambda: clock.seconds)
    monkeypatch.setattr(budget_module, "time", clock)

    def run_slow_steps(*_):
        for _ in range(5):
            clock.seconds += 4.0
            yield Progress(1.0, is_preemptible=is_preemptible)

    options = SolverOptions("slow", budget=Budget(time_limit=10.0))
    (entry,) = select_methods([BoundingMethod("slow", run_slow_steps)], make_state(), options)
    assert len(list(entry.steps)) == expected
    assert options.budget.has_skipped_steps == is_preemptible
