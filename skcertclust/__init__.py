"""Clustering with proof: a clustering, and a checkable bound that no clustering can beat."""

from importlib.metadata import version

from .certificate import Certificate, CertificateError
from .estimators.correlation import SDPCorrelationClustering, certify_correlation
from .estimators.edge_list import similarity_from_pairs
from .estimators.kmeans import CertifiedKMeans
from .estimators.kmeans_certify import certify_kmeans
from .estimators.path import kmeans_path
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
