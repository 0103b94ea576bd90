"""Friedman's forward and backward passes, which choose the terms."""
