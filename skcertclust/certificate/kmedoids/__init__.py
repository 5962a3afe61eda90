"""The proofs and the specification of k-medoids."""
