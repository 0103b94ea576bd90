"""Compiled loops. They take and fill plain arrays, and know nothing of the layers above."""
