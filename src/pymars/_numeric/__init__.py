"""Numerics that know nothing of tables or models: kernels, linear algebra, GCV and threads."""
