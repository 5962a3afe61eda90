"""Search methods for k-means."""
