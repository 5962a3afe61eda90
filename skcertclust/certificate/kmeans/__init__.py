"""Proofs for k-means."""
