"""Sums over the training rows, taken in memory or on a Dask cluster."""
