"""Carries the proof of an estimator's previous fit over to its next one."""

import math

from ..certificate import Certificate, CertificateError
from ..certificate.checker import Checker
from ..certificate.claims import compute_work_limit
from ..certificate.proof import OmittedProof
from ..problems.base import OriginalProblem
from ..problems.lazy_arrays import DataChangedError
from ..solvers.result import CheckedProof
from .input_checks import warn_caller


def has_same_data(previous: Certificate, original: OriginalProblem) -> bool:
    """Whether the previous fit is worth continuing. No claim depends on this test."""
    is_same_size = len(previous.labels) in (0, len(original.point_of_sample))
    return is_same_size and math.isclose(previous.trivial_cost, original.compute_trivial_cost())


def check_previous_proof(previous: Certificate, original: OriginalProblem) -> CheckedProof | None:
    """Check the whole proof against the new problem. None if it does not apply to that."""
    if isinstance(previous.proof, OmittedProof):
        warn_caller(
            "warm_start=True keeps the previous clustering but not its lower bound, because that "
            "fit had store_proof=False. Use store_proof=True for a fit that will be continued.",
        )
        return None
    checker = Checker(max_work=compute_work_limit(previous))
    try:
        bound = previous.statement.check_root_proof(previous.proof, original, checker).bound
    except DataChangedError:
        raise
    except CertificateError, ValueError:
        return None
    return CheckedProof(original, previous.proof, bound)
