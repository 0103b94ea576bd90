"""A least-squares solver and the span rule for knots, for building a basis by hand."""

from pymars._mars.search.knots import get_candidate_knots
from pymars._numeric.solver import solve_least_squares

__all__ = ["get_candidate_knots", "solve_least_squares"]
