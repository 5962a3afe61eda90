"""Displays, in scikit-learn's style. matplotlib is imported only when one is drawn."""

from . import html_repr  # noqa: F401  (defines Certificate._repr_html_)
from .certificate import CertificateDisplay
from .path import KMeansPathDisplay

__all__ = ["CertificateDisplay", "KMeansPathDisplay"]
