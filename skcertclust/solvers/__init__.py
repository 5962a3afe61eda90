"""Primal heuristics and bounding methods. They propose; only the checker makes claims."""
