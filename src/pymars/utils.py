"""A least-squares solver and the span rule for knots, for building a basis by hand."""

from pymars._core.solver import solve_least_squares
from pymars._search.knots import get_candidate_knots

__all__ = ["get_candidate_knots", "solve_least_squares"]
