"""Clustering with proof: a clustering, and a checkable bound that no clustering can beat."""

from importlib.metadata import version

from .certificate import Certificate, CertificateError
from .estimators.correlation.edge_list import similarity_from_pairs
from .estimators.correlation.estimator import SDPCorrelationClustering, certify_correlation
from .estimators.kmeans.certify import certify_kmeans
from .estimators.kmeans.estimator import CertifiedKMeans
from .estimators.kmeans.path import kmeans_path
from .plotting import CertificateDisplay, KMeansPathDisplay

__version__ = version("skcertclust")

__all__ = [
    "Certificate",
    "CertificateDisplay",
    "CertificateError",
    "CertifiedKMeans",
    "KMeansPathDisplay",
    "SDPCorrelationClustering",
    "certify_correlation",
    "certify_kmeans",
    "kmeans_path",
    "similarity_from_pairs",
]
