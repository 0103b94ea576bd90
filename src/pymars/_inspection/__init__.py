"""Describe a fitted model in numbers and words. Nothing here needs the training rows."""
