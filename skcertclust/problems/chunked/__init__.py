"""k-means on samples that no single process holds."""
