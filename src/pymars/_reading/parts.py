"""Split a model into a baseline and centred ANOVA functions, which add up to it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymars._core.arrays import Floats
from pymars._model.effects import group_by_inputs
from pymars._model.equation import Equation
from pymars._model.model import Model
from pymars._model.notation import quoted
from pymars._model.terms import INTERCEPT


def centred(model: Model, members: Sequence[int]) -> Equation:
    """The sum of some terms, less its mean over the training rows."""
    coefficients = model.coefficients[list(members)]
    mean = model.effects.term_means[list(members)] @ coefficients
    terms = (INTERCEPT, *(model.terms[m] for m in members))
    return Equation(model.columns, terms, np.vstack([0.0 - mean, coefficients]))


def main_effect(model: Model, variable: int) -> Equation:
    """The centred sum of the terms that read this input alone. It is 0 if there are none."""
    return centred(model, group_by_inputs(model.terms).get((variable,), []))


def along(equation: Equation, variable: int, values: Floats) -> Floats:
    """The equation at some encoded values of one input, the rest being typical: (n, n_outputs)."""
    return equation.linear(table_with(equation, {variable: values}))


def table_with(equation: Equation, given: dict[int, Floats]) -> Floats:
    """An encoded table with some inputs given, and the rest at their median or commonest level."""
    typical = [np.argmax(c.shares) if c.is_categorical else c.median for c in equation.columns]
    n_rows = len(next(iter(given.values())))
    table = np.tile(np.array(typical, dtype=np.float64), (n_rows, 1))
    for variable, values in given.items():
        table[:, variable] = values
    return table


def partners(model: Model, variable: int) -> list[str]:
    """The names of the inputs that share a term with this one."""
    others = {j for term in model.terms if variable in term.variables for j in term.variables}
    return [model.columns[j].name for j in sorted(others - {variable})]


def function_label(model: Model, variables: Sequence[int]) -> str:
    """A main effect has its column's name, and an interaction one like `age * water`."""
    names = [model.columns[j].name for j in variables]
    return names[0] if len(names) == 1 else _unclaimed(model, " * ".join(map(quoted, names)))


def explain(model: Model, prepared: Floats, offset: Floats | None) -> pd.DataFrame:
    """What the baseline, each ANOVA function and the offset add to each row."""
    shape = (len(prepared), model.coefficients.shape[1])
    parts = {_unclaimed(model, "baseline"): model.effects.term_means @ model.coefficients}
    for variables, members in group_by_inputs(model.terms).items():
        parts[function_label(model, variables)] = centred(model, members).linear(prepared)
    if offset is not None:
        parts[_unclaimed(model, "offset")] = offset
    labels = pd.Index(list(parts))
    if model.response.is_matrix:
        labels = pd.MultiIndex.from_product([labels, model.output_names], names=[None, "output"])
    values = np.hstack([np.broadcast_to(part, shape) for part in parts.values()])
    return pd.DataFrame(values, columns=labels)


def _unclaimed(model: Model, label: str) -> str:
    """The label, in as many brackets as it takes to differ from every column's name."""
    while any(column.name == label for column in model.columns):
        label = f"({label})"
    return label
