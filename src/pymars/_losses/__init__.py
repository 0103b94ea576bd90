"""The losses: one class a family."""
