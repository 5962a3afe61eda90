"""The k-medoids estimator and its input."""
