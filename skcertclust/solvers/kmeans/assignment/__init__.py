"""Assigns points to fixed centers under constraints, and descends by such steps."""
