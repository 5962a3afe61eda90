"""The correlation clustering problem, its affinities and its presolve."""
