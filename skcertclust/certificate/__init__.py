"""Proofs, their checkers, the certificate and its file format.

Every reported bound is computed here. This package imports no solver.
"""

from .certificate import Certificate
from .field_validation import CertificateError

__all__ = ["Certificate", "CertificateError"]
