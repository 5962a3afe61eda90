"""The k-medoids problem and its distances."""
