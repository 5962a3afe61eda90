"""The k-means problem and its presolve."""
