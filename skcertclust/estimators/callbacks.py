"""Reports a fit to scikit-learn's callbacks, as a sequence of equal parts of its budget."""

from collections.abc import Callable, Mapping
from typing import Any

from sklearn.callback import CallbackContext

from ..solvers.budget import Budget
from ..solvers.result import SolveResult

# A finite budget has _N_TASKS tasks. An unlimited one has _N_TASKS for each unit of effort.
_N_TASKS = 20


def count_tasks(budget: Budget) -> int | None:
    return None if budget.fraction_used is None else _N_TASKS


class CallbackReporter:
    """Calls the hooks of the root task and its subtasks, with ``metadata`` by hook name."""

    def __init__(
        self,
        root: CallbackContext,
        budget: Budget,
        metadata: Mapping[str, Any],
        **hook_arguments: Any,
    ):
        self._root, self._budget = root, budget
        self._begin_arguments = hook_arguments | {"metadata": metadata["on_fit_task_begin"]}
        self._end_arguments = hook_arguments | {"metadata": metadata["on_fit_task_end"]}
        self._task: CallbackContext | None = None
        self._n_started = 0
        root.call_on_fit_task_begin(**self._begin_arguments)

    def _count_finished_tasks(self) -> int:
        budget = self._budget
        if (fraction := budget.fraction_used) is None:
            return int(_N_TASKS * budget.work_done / budget.work_per_effort)
        return min(int(_N_TASKS * fraction), _N_TASKS - 1)  # the last one ends with the fit

    def _end_task(self, get_attributes: Callable[[], dict[str, Any]]) -> bool:
        task, self._task = self._task, None
        return task is not None and task.call_on_fit_task_end(
            reconstruction_attributes=get_attributes, **self._end_arguments
        )

    def report_step(
        self,
        build_attributes: Callable[[SolveResult], dict[str, Any]],
        get_result: Callable[[], SolveResult],
    ) -> bool:
        """End the tasks whose part of the budget is spent. Returns whether to stop the fit."""
        for _ in range(self._n_started, self._count_finished_tasks() + 1):
            if self._end_task(lambda: build_attributes(get_result())):
                return True
            self._task, self._n_started = self._root.subcontext("solve"), self._n_started + 1
            self._task.call_on_fit_task_begin(**self._begin_arguments)
        return False

    def report_end(self, attributes: dict[str, Any]) -> None:
        self._end_task(lambda: attributes)
        self._root.call_on_fit_task_end(reconstruction_attributes=attributes, **self._end_arguments)
