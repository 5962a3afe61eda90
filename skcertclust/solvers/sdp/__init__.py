"""The semidefinite relaxation of either problem, with triangle cuts."""
