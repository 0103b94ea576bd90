"""The fitted model: immutable, small, and all that prediction, reading and export need."""
