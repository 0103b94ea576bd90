"""What every layer needs: array types, threads, the solver and the definition of GCV."""
