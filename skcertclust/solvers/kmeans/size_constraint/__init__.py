"""The solvers' side of the size constraint. `handler` is its only entry point."""
