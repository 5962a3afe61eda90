"""The records of the file format: each kind's class, and the attribute that each key holds.

Kinds and keys are frozen once released. Classes and attributes can be renamed freely, since only
this table connects the two.
"""

from typing import Any, NamedTuple

from . import composite, sdp_dual
from .chunked.closed_form import ChunkedClosedFormProof
from .chunked.grid_aggregation import ChunkedGridProof
from .chunked.shards import ShardsProof
from .chunked.spec import ChunkedKMeansSpec
from .correlation import closed_form as correlation_closed_form
from .correlation import (
    cycle_packing,
    edge_contraction,
    feasible_sdp_dual,
    scale_groups,
    set_partitioning,
)
from .correlation import enumeration as correlation_enumeration
from .correlation.spec import CorrelationSpec
from .kmeans import closed_form as kmeans_closed_form
from .kmeans import enumeration as kmeans_enumeration
from .kmeans import (
    grid_aggregation,
    lagrangian,
    low_rank_dual,
    outlier_reduction,
    size_proofs,
    weight_splitting,
)
from .kmeans.constrained_spec import ConstrainedKMeansSpec
from .kmeans.spec import MAX_UNIQUE_GAP, KMeansSpec, StoredPresolve
from .kmedoids.proofs import MedoidBranchProof, MedoidLagrangianProof
from .kmedoids.spec import KMedoidsSpec
from .proof import FrozenRecord, TrivialBoundProof

VERSION = 4


class RecordType(NamedTuple):
    cls: type[FrozenRecord]
    attributes: dict[str, str]  # by key


def define_record(cls: type[FrozenRecord], keys: str = "") -> RecordType:
    """``keys`` is separated by spaces, with ``key:attribute`` where the two names differ."""
    return RecordType(cls, {name.split(":")[0]: name.split(":")[-1] for name in keys.split()})


CERTIFICATE_KEYS = (
    "statement labels objective lower_bound trivial_cost is_unique gap_tol stop_reason progress "
    "proof check_work proven modularity_bounds best_labels:improved_labels "
    "best_objective:improved_objective"
)

_SPEC_KEYS = "n_features feature_names"
_KMEANS_KEYS = f"{_SPEC_KEYS} n_clusters centers presolve center_columns"
_LINK_KEYS = "must_link cannot_link cannot_link_pairs"
_DECOMPOSITION_KEYS = "parts:subproblem_labels proofs"
_LAGRANGIAN_KEYS = "prices:duals axes ceiling:pricing_upper_bound"
_SDP_KEYS = "pair_weights:pair_duals cuts cut_weights:cut_duals cap:clip_threshold pair_unit"

RECORD_TYPES = {
    "kmeans": define_record(KMeansSpec, _KMEANS_KEYS),
    "kmeans-limited": define_record(
        ConstrainedKMeansSpec, f"{_KMEANS_KEYS} size_min size_max is_weighted {_LINK_KEYS}"
    ),
    "kmeans-presolve": define_record(
        StoredPresolve, "points:point_of_sample shift point_exponent weight_exponent checksum"
    ),
    "kmeans-chunked": define_record(
        ChunkedKMeansSpec, f"{_SPEC_KEYS} n_samples n_clusters centers"
    ),
    "correlation": define_record(
        CorrelationSpec,
        f"{_SPEC_KEYS} affinity gamma n_neighbors absent threshold {_LINK_KEYS} "
        "merges_duplicates resolution rounds_integers is_directed dual_pairs group_duals",
    ),
    "kmedoids": define_record(KMedoidsSpec, f"{_SPEC_KEYS} n_clusters metric points:point_rows"),
    "inspection": define_record(TrivialBoundProof),
    "branch": define_record(
        composite.BranchProof, "first second together:must_link apart:cannot_link"
    ),
    "split": define_record(composite.DecompositionProof, _DECOMPOSITION_KEYS),
    "components": define_record(composite.ConnectedComponentsProof, _DECOMPOSITION_KEYS),
    "spectral": define_record(low_rank_dual.SpectralProof),
    "factored": define_record(low_rank_dual.LowRankDualProof, "left right"),
    "kmeans-closed-form": define_record(kmeans_closed_form.KMeansClosedFormProof, "labels"),
    "kmeans-exhaustion": define_record(kmeans_enumeration.KMeansEnumerationProof),
    "kmeans-prices": define_record(lagrangian.KMeansLagrangianProof, _LAGRANGIAN_KEYS),
    "kmeans-sdp": define_record(sdp_dual.KMeansSDPProof, _SDP_KEYS),
    "kmeans-limited-prices": define_record(
        size_proofs.SizeConstrainedLagrangianProof, _LAGRANGIAN_KEYS
    ),
    "kmeans-limited-sdp": define_record(
        size_proofs.SizeConstrainedSDPProof,
        f"{_SDP_KEYS} diagonal trace_dual ratio_cuts ratio_duals",
    ),
    "kmeans-size-branch": define_record(size_proofs.SizeBranchProof, "point size smaller larger"),
    "kmeans-batches": define_record(weight_splitting.WeightSplittingProof, _DECOMPOSITION_KEYS),
    "kmeans-graded-batches": define_record(
        weight_splitting.GradedSplittingProof, "points:point_indices sizes proofs"
    ),
    "kmeans-outliers": define_record(outlier_reduction.OutlierProof, "outliers rest:subproof"),
    "kmeans-lattice": define_record(
        grid_aggregation.GridAggregationProof, "spacing rest:subproof min_weight"
    ),
    "chunked-closed-form": define_record(ChunkedClosedFormProof, "centers"),
    "chunked-lattice": define_record(ChunkedGridProof, "spacing rest:subproof"),
    "chunked-parts": define_record(ShardsProof, "proofs copies"),
    "kmedoids-prices": define_record(MedoidLagrangianProof, "prices:duals"),
    "kmedoids-branch": define_record(MedoidBranchProof, "subset with_medoid without_medoid"),
    "correlation-closed-form": define_record(
        correlation_closed_form.CorrelationClosedFormProof, "labels"
    ),
    "correlation-prices": define_record(
        set_partitioning.SetPartitioningProof,
        "prices:duals margin:reduced_cost_threshold cap:clip_threshold order "
        "squares:sos_factor shares:edge_split",
    ),
    "correlation-sdp": define_record(sdp_dual.CorrelationSDPProof, f"{_SDP_KEYS} diagonal"),
    "correlation-sdp-feasible": define_record(
        feasible_sdp_dual.FeasibleSDPDualProof, f"{_SDP_KEYS} diagonal"
    ),
    "correlation-cycles": define_record(
        cycle_packing.CyclePackingProof, "points lengths is_star amounts:multipliers"
    ),
    "correlation-exhaustion": define_record(
        correlation_enumeration.CorrelationEnumerationProof,
        "members:point_indices sizes caps:clip_thresholds max_visits:max_operations",
    ),
    "correlation-merges": define_record(
        edge_contraction.EdgeContractionProof, "pairs:edges shares:coefficients rest:subproof"
    ),
    "correlation-scale-groups": define_record(
        scale_groups.ScaleGroupsProof, "groups clip_thresholds proofs"
    ),
}

_NO_COLUMNS = dict.fromkeys(_SPEC_KEYS.split())

# The keys that each version added to each kind, with the values that give the earlier meaning.
_ADDED_KEYS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "certificate": dict.fromkeys(
            ("proven", "modularity_bounds", "best_labels", "best_objective")
        ),
        "correlation": {"merges_duplicates": False, "resolution": None},
        "kmeans": {"presolve": None, "center_columns": None},
        "kmeans-sdp": {"pair_unit": None},
        "correlation-sdp": {"pair_unit": None},
        "kmeans-lattice": {"min_weight": 0.0},
    },
    3: dict.fromkeys(("kmeans", "kmeans-limited", "kmeans-chunked"), _NO_COLUMNS)
    | {"correlation": _NO_COLUMNS | {"rounds_integers": True}, "chunked-parts": {"copies": None}},
    4: {
        "kmeans-limited": dict.fromkeys(_LINK_KEYS.split()) | {"is_weighted": False},
        "correlation": {"is_directed": False, "dual_pairs": None, "group_duals": None},
    },
}


def migrate_record(kind: str, values: dict[str, Any], version: int) -> dict[str, Any]:
    """The values of a record of ``version``, by key, as the current version holds them."""
    for later_version in range(version + 1, VERSION + 1):
        values = values | _ADDED_KEYS[later_version].get(kind, {})
    # Version 1 claimed uniqueness for the labels of centers, however far those were from the means.
    if version == 1 and getattr(values.get("statement"), "centers", None) is not None:
        is_tight = values["lower_bound"] >= (1.0 - MAX_UNIQUE_GAP) * values["objective"]
        values["is_unique"] = values["is_unique"] and is_tight
    return values
