"""Stabilized column generation for the set-partitioning formulation of k-means."""
