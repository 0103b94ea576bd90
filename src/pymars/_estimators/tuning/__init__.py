"""The self-tuning strategy: average many models, then write the average down as one equation."""
