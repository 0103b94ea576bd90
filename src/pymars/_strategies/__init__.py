"""Ways from the passes to a model: prune, shrink, boost or refit."""
