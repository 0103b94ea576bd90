"""Fit the coefficients of given terms under any loss, penalty or constraint."""
