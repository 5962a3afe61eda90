"""The k-means estimator and its functions."""
