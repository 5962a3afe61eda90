"""The specification and the proofs for samples that no single process holds."""
