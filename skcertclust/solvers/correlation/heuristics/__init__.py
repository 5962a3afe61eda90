"""Primal heuristics for correlation clustering."""
