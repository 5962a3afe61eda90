"""The k-means solver for samples that no single process holds."""
