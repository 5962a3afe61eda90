"""A pair that a constraint forces to disagree is not in a component's cost, stored or not."""

import numpy as np
import pytest
from scipy import sparse

from skcertclust import certify_correlation


@pytest.mark.parametrize(
    ("absent", "constraint", "optimal", "suboptimal"),
    [
        (-1e9, {"must_link": [0, 0, None, None]}, [0, 0, 0, 0], [0, 0, 1, 2]),
        (1e9, {"cannot_link": [0, 0, None, None]}, [0, 1, 1, 1], [0, 1, 2, 3]),
        (1e9, {"cannot_link": sparse.eye_array(4, k=1) * [0, 1, 0, 0]}, [0, 1, 1, 1], [0, 1, 2, 3]),
    ],
)
def test_an_unstored_forced_pair_does_not_hide_a_gap(absent, constraint, optimal, suboptimal):
    upper = np.triu(np.ones((4, 4)), 1)
    upper[0, 1] = 0.0
    S = sparse.csr_array(upper)
    for labels in (optimal, suboptimal):
        certificate = certify_correlation(S, labels, threshold=0, absent=absent, **constraint)
        assert certificate.verify(S) == certificate.lower_bound
        assert certificate.proven.tolist() == [labels is optimal] * 4
