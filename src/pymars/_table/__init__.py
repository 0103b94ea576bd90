"""From what the user passes to checked arrays of floats."""
