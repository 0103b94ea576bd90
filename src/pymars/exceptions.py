"""The warnings that PyMARS gives, so that a program can filter one kind and hear the rest.

A fit that does not converge gives scikit-learn's `ConvergenceWarning`.
"""

__all__ = [
    "ApproximationWarning",
    "DependentTermsWarning",
    "ExtrapolationWarning",
    "InputWarning",
    "PyMARSWarning",
    "UnseenValueWarning",
]


class PyMARSWarning(UserWarning):
    """The base of all the others."""


class ExtrapolationWarning(PyMARSWarning):
    """A prediction rests on a value far from any in training."""


class UnseenValueWarning(PyMARSWarning):
    """A row has a level that was rare or absent in training, or a gap where training had none."""


class DependentTermsWarning(PyMARSWarning):
    """Some terms are, or nearly are, sums of others on the training rows."""


class ApproximationWarning(PyMARSWarning):
    """A result is rougher than usual: the model lacks some moments, or resamples failed."""


class InputWarning(PyMARSWarning):
    """The command skipped or respelled part of a file, or chose between readings of it."""
