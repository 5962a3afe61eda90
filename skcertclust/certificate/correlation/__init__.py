"""Proofs for correlation clustering."""
