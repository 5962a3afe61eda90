"""Fits in several threads leave the warning filters and the set of threads unchanged."""

import subprocess
import sys
import warnings
from contextlib import ExitStack

import numpy as np
import pytest
from numba.core.errors import NumbaWarning, WarningsFixer
from sklearn.utils.parallel import Parallel, delayed

from skcertclust._utils.process_state import guard_process_state
from skcertclust._utils.threads import manage_threads
from skcertclust._utils.warning_filters import ignore_warning

requires_shared_filters = pytest.mark.skipif(
    sys.flags.context_aware_warnings, reason="Each thread has its own filters."
)

SCRIPT = """
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

from sklearn.datasets import load_iris

from skcertclust import CertifiedKMeans, SDPCorrelationClustering

X = load_iris().data
models = [CertifiedKMeans(k, effort=0.01, random_state=0) for k in range(2, 8)]
for affinity in 3 * ["rbf", "nearest_neighbors"]:
    models.append(SDPCorrelationClustering(affinity, effort=0.01, random_state=0))
expected = list(warnings.filters)
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(6) as pool:
    list(pool.map(lambda model: model.fit(X), models))
assert warnings.filters == expected, warnings.filters
assert threading.enumerate() == [threading.main_thread()], threading.enumerate()
"""


def test_twelve_fits_in_six_threads_leave_no_filter_and_no_thread():
    # tqdm's monitor thread never ends, so an earlier test may have started it in this process.
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


CONTEXTS = {
    "check_array": lambda: warnings.catch_warnings(
        action="error", category=np.exceptions.ComplexWarning
    ),
    "numba": lambda: WarningsFixer(NumbaWarning).catch_warnings(),
    "ignore_warning": lambda: ignore_warning("Number of distinct clusters"),
}


@requires_shared_filters
@pytest.mark.parametrize("first", CONTEXTS)
@pytest.mark.parametrize("second", CONTEXTS)
def test_contexts_that_exit_in_entry_order_leave_warnings_unchanged(first, second):
    with warnings.catch_warnings(record=True, action="always") as records:
        expected, stacks = list(warnings.filters), [ExitStack(), ExitStack()]
        for stack, name in zip(stacks, [first, second]):
            stack.enter_context(guard_process_state())
            stack.enter_context(CONTEXTS[name]())
        for stack in stacks:
            stack.close()
        assert warnings.filters == expected
        warnings.warn("Number of distinct clusters", stacklevel=1)
    assert len(records) == 1


@requires_shared_filters
def test_the_filters_that_sklearns_parallel_rebuilds_are_restored():
    warnings.resetwarnings()
    warnings.filters.append(("default", None, DeprecationWarning, "__main__", 0))
    expected = list(warnings.filters)
    with manage_threads(), ExitStack() as stack:
        Parallel()([delayed(stack.enter_context)(warnings.catch_warnings())])
    assert warnings.filters == expected


@requires_shared_filters
def test_the_users_filters_are_kept():
    warnings.simplefilter("error", np.exceptions.ComplexWarning)
    previous = list(warnings.filters)
    with manage_threads(), ignore_warning("ignored"):
        warnings.warn("ignored", stacklevel=1)
        warnings.simplefilter("once", UnicodeWarning)
    assert warnings.filters == [("once", None, UnicodeWarning, None, 0), *previous]
