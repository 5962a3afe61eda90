"""Solvers for k-means with cannot-links."""
