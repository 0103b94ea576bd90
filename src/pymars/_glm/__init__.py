"""Generalised linear models: the coefficients of given terms, by loss, penalty and constraint."""
