"""Turn a table and the options of `pymars fit` into something to fit."""

import warnings
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from pymars._cli import parts
from pymars._cli.tables.names import counted, listed
from pymars._cli.tables.table import Table
from pymars._core.cells import Kind, kind_of
from pymars._core.levels import Level, plain_level

_MAX_CLASSES = 100
_FEW_VALUES = 10


@dataclass(frozen=True)
class Roles:
    """What each column is for, under the table's own spelling of its name."""

    target: str
    weights: str | None
    offset: str | None
    inputs: list[str]
    dropped: list[str]
    categorical: list[str]
    monotone: dict[str, int]

    def arguments(self, rows: Any) -> tuple[Any, Any, Any, Any]:
        """X, y, the weights and the offset, as `fit` takes them."""
        weights, offset = (None if n is None else rows[n] for n in (self.weights, self.offset))
        return rows[self.inputs], rows[self.target], weights, offset


class Problem(NamedTuple):
    rows: Any  # a pandas or Dask frame whose columns have their final types
    classify: bool
    reason: str  # for that choice of task


def assign_roles(table: Table, arguments: Namespace) -> Roles:
    named = {}
    for option in ("target", "weights", "offset"):
        name = getattr(arguments, option)
        named[option] = [] if name is None else [table.find(name)]
    for option in ("drop", "categorical", "increasing", "decreasing"):
        named[option] = table.find_all(getattr(arguments, option))
    owners: dict[str, str] = {}
    for option, names in named.items():
        for name in names:
            if owners.setdefault(name, option) != option:
                raise ValueError(f"{name!r} cannot be in both --{owners[name]} and --{option}.")
    others = {*named["target"], *named["weights"], *named["offset"], *named["drop"]}
    inputs = [name for name in table.names if name not in others]
    if not inputs:
        raise ValueError(f"{table.source} has no columns left to predict from.")
    return Roles(
        named["target"][0],
        next(iter(named["weights"]), None),
        next(iter(named["offset"]), None),
        inputs,
        named["drop"],
        named["categorical"],
        dict.fromkeys(named["increasing"], 1) | dict.fromkeys(named["decreasing"], -1),
    )


def pose(table: Table, roles: Roles, task: str | None) -> Problem:
    """Read every column, and choose the task unless the user has."""
    name = roles.target
    if task is None:
        target = table.inferred(name, "--task classification")
    else:
        target = table.numbers(name) if task == "regression" else table.levels(name, merge=True)
    kind, values = _survey(target, table.source)
    classify, reason = _choose_task(name, kind, values, task)
    table = table.where(~target.isna())
    rows = table.frame[roles.inputs].copy()  # or pandas 2 warns of writing to a slice
    rows[name] = table.labels(name) if classify else table.numbers(name)
    for name in roles.inputs:
        rows[name] = (
            table.levels(name, merge=False)
            if name in roles.categorical
            else table.inferred(name, "--categorical")
        )
    for role, column in (("weight", roles.weights), ("offset", roles.offset)):
        if column is not None:
            rows[column] = table.complete(column, role)
    return Problem(rows, classify, reason)


class _Glance(NamedTuple):
    kind: Kind | None
    n_gaps: int
    values: set[Level]  # the first few distinct ones


def _glance(part: pd.DataFrame, limit: int) -> _Glance:
    present = part.iloc[:, 0].dropna()
    values = set(map(plain_level, present.drop_duplicates().iloc[:limit]))
    return _Glance(kind_of(present), len(part) - len(present), values)


def _survey(target: Any, source: str) -> tuple[Kind | None, set[Level]]:
    """The target's kind, and enough of its values to tell few from many."""
    glances = parts.results(target.to_frame(), partial(_glance, limit=_MAX_CLASSES + 1))
    filled = [glance for glance in glances if glance.values]
    if not filled:
        raise ValueError(f"{source} has no values in {target.name!r}.")
    if n_gaps := sum(glance.n_gaps for glance in glances):
        warnings.warn(f"Left out {counted(n_gaps, 'row')} with no {target.name!r}.", stacklevel=2)
    return filled[0].kind, set().union(*(glance.values for glance in filled))


def _choose_task(
    name: str, kind: Kind | None, values: set[Level], task: str | None
) -> tuple[bool, str]:
    if kind in ("date", None):
        raise ValueError(f"The target {name!r} must hold numbers or labels, and holds neither.")
    whole = all(isinstance(value, int) for value in values)
    if task is not None:
        classify, reason = task == "classification", "as asked"
    elif kind != "number":
        classify, reason = True, f"since {name} holds labels"
    elif whole and len(values) == 2:
        classify, reason = True, f"since {name} has two values (see --task)"
    else:
        hint = " (see --task)" if whole and len(values) <= _FEW_VALUES else ""
        classify, reason = False, f"since {name} holds numbers{hint}"
    if classify and len(values) > _MAX_CLASSES:
        raise ValueError(
            f"The target {name!r} has over {_MAX_CLASSES} different labels, too many to classify: "
            f"{listed(sorted(map(str, values))[:3])} and so on."
        )
    return classify, reason
