"""py-earth's `export` functions, for a fitted `Earth`. `pymars.export` has more formats."""

import keyword
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from pymars.compat._earth import Earth
from pymars.export import to_python
from pymars.export._formula import formula_of
from pymars.export._sympy import Symbolic

__all__ = [
    "export_python_function",
    "export_python_string",
    "export_sympy",
    "export_sympy_term_expressions",
]

_GENERATOR = """

def {name}(example_iterator, _predict=predict):
    for row in example_iterator:
        yield _predict(row)
"""


def export_python_function(earth_model: Earth) -> Callable[[Iterable[Any]], list[Any]]:
    """A function in plain Python from some rows to a list of their predictions."""
    module: dict[str, Any] = {}
    exec(export_python_string(earth_model), module)
    return lambda example_iterator: list(module["model"](example_iterator))


def export_python_string(earth_model: Earth, function_name: str = "model") -> str:
    """Source that defines a generator of a prediction for each of some rows."""
    check_is_fitted(earth_model)
    if not function_name.isidentifier() or keyword.iskeyword(function_name):
        raise ValueError(f"function_name must be a Python name; got {function_name!r}.")
    return to_python(earth_model.mars_) + _GENERATOR.format(name=function_name)


def export_sympy(earth_model: Earth, columns: Sequence[str] | None = None) -> Any:
    """A SymPy expression, or a list with one for each response.

    Its symbols are `columns`, by default the model's `xlabels_`. An input that had gaps also
    appears as `Missing(x)`, 1 in a gap and otherwise 0, and `NaNProtect(x)`, which is 0 in a gap.
    """
    check_is_fitted(earth_model)
    sums = _symbolic(earth_model, earth_model.coef_, columns)
    return sums if len(sums) > 1 else sums[0]


def export_sympy_term_expressions(earth_model: Earth) -> list[Any]:
    """A SymPy expression for each kept term, in the order of `coef_`."""
    check_is_fitted(earth_model)
    return _symbolic(earth_model, np.eye(earth_model.coef_.shape[1]), None)


def _symbolic(earth: Earth, weights: Any, columns: Sequence[str] | None) -> list[Any]:
    """The sum of the terms under each row of `weights`."""
    formula = formula_of(earth.mars_, None)
    printer = Symbolic(formula, earth._labels(columns or earth.xlabels_, len(earth.xlabels_)))
    return [printer.weighted_sum(row) for row in weights.tolist()]
