"""The semidefinite relaxation of k-means and correlation clustering, with triangle cuts."""
