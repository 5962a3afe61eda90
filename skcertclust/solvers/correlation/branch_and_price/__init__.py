"""Branch and price for the set-partitioning formulation of correlation clustering."""
