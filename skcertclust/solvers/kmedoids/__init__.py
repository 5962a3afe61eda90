"""The solvers of k-medoids."""
