"""The correlation clustering estimator and its functions."""
