"""Rows that stay on Dask's workers. Imported only when a Dask collection is given."""
