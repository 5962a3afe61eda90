"""Clustering with proof: a clustering, and a checkable bound that no clustering can beat."""

from importlib.metadata import version

from .certificate import Certificate, CertificateError
from .estimators.correlation.estimator import SDPCorrelationClustering, certify_correlation
from .estimators.edge_list import links_from_pairs, similarity_from_pairs
from .estimators.kmeans.certify import certify_kmeans
from .estimators.kmeans.estimator import CertifiedKMeans
from .estimators.kmeans.path import kmeans_path
from .estimators.kmedoids.estimator import CertifiedKMedoids, certify_kmedoids
from .plotting import CertificateDisplay, KMeansPathDisplay

__version__ = version("skcertclust")

__all__ = [
    "Certificate",
    "CertificateDisplay",
    "CertificateError",
    "CertifiedKMeans",
    "CertifiedKMedoids",
    "KMeansPathDisplay",
    "SDPCorrelationClustering",
    "certify_correlation",
    "certify_kmeans",
    "certify_kmedoids",
    "kmeans_path",
    "links_from_pairs",
    "similarity_from_pairs",
]
