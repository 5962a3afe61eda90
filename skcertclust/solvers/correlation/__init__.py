"""Search methods for correlation clustering."""
