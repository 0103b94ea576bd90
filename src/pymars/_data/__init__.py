"""From the user's table to rows of floats that can be summed over, in memory or on Dask."""
