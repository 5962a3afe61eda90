"""Primal heuristics for k-means."""
