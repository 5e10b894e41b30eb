"""Compares the models of two sweeps on the validation rows that they share."""
