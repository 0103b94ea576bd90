"""Turn a table and the options of `pymars fit` into something to fit."""

import re
import warnings
from argparse import Namespace
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timezone
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from pymars._cli import parts
from pymars._cli.row_numbers import numbers_the_rows
from pymars._cli.tables.cells import TEXT
from pymars._cli.tables.names import counted, listed
from pymars._cli.tables.table import Table
from pymars._data.cells import Content, content_of
from pymars._data.columns import Column, mentions
from pymars._data.levels import Level, plain_level
from pymars.exceptions import InputWarning

_MAX_CLASSES = 100
_FEW_VALUES = 10


@dataclass(frozen=True)
class Roles:
    """What each column is for, under the table's own spelling of its name."""

    target: str
    weights: str | None
    offset: str | None
    is_exposure: bool  # whether the offset is that column's log
    inputs: list[str]
    dropped: list[str]
    categorical: list[str]
    monotone: dict[str, int]
    periodic: dict[str, list[str | float]]
    steps: list[str] | str | None  # as `step_features` takes them
    specials: dict[str, list[float]] | str | None  # as `special_values` does
    holdout: str | None  # it may be an input too
    convex: dict[str, int]
    kept: list[str]
    survival: dict[str, str]  # the columns of Cox's y besides the time, by their names there

    @property
    def quantities(self) -> set[str]:
        """The inputs that some option needs as numbers or dates."""
        options = self.monotone, self.convex, self.periodic, self.steps, self.specials
        return {name for names in options for name in _columns_in(names)}

    def arguments(self, rows: Any) -> tuple[Any, Any, Any, Any]:
        """X, y, the weights and the offset, as `fit` takes them."""
        weights, offset = (None if n is None else rows[n] for n in (self.weights, self.offset))
        y = rows[self.target]
        if self.survival:
            names = {self.target: "time"} | {column: role for role, column in self.survival.items()}
            y = rows[list(names)].rename(columns=names)
        return rows[self.inputs], y, weights, offset


class Problem(NamedTuple):
    rows: Any  # a pandas or Dask frame whose columns have their final types
    classify: bool
    reason: str  # for that choice of task
    merged: dict[str, dict[str, str]]  # by input, the spellings that were read as another level


def assign_roles(table: Table, arguments: Namespace) -> Roles:
    named = {}
    for option in ("target", "weights", "offset", "exposure", "event", "start"):
        name = getattr(arguments, option)
        named[option] = [] if name is None else [table.find(name)]
    for option in ("drop", "categorical", "increasing", "decreasing"):
        named[option] = table.find_all(getattr(arguments, option))
    owners: dict[str, str] = {}
    for option, names in named.items():
        for name in names:
            if owners.setdefault(name, option) != option:
                raise ValueError(f"{name!r} cannot be in both --{owners[name]} and --{option}.")
    periodic: dict[str, list[str | float]] = {}
    for name, periods in arguments.periodic:
        periodic.setdefault(table.find(name), []).extend(periods)
    steps, specials = _steps(table, arguments.steps), _specials(table, arguments.special)
    shaped = {
        "periodic": [*periodic],
        "steps": _columns_in(steps),
        "special": _columns_in(specials),
        "convex": table.find_all(arguments.convex),
        "concave": table.find_all(arguments.concave),
        "keep-features": table.find_all(arguments.keep_features),
    }
    if both := [name for name in shaped["convex"] if name in shaped["concave"]]:
        raise ValueError(f"{both[0]!r} cannot be in both --convex and --concave.")
    survival = {role: name for role in ("event", "start") for name in named[role]}
    offsets = named["offset"] + named["exposure"]
    others = {*named["target"], *named["weights"], *offsets, *named["drop"]}
    others |= set(survival.values())
    candidates = [name for name in table.names if name not in others]
    asked_for = {*owners, *_named_in(arguments.keep_terms or [], candidates)}.union(
        *shaped.values()
    )
    row_labels = _unwanted_row_labels(
        table, candidates, asked_for, arguments.keep_index, named["target"][0]
    )
    inputs = [name for name in candidates if name not in row_labels]
    if not inputs:
        raise ValueError(f"{table.source} has no columns left to predict from.")
    for option, names in shaped.items():
        if strays := [name for name in names if name not in inputs]:
            raise ValueError(f"--{option} names {strays[0]!r}, which is not an input.")
    holdout = None if arguments.holdout_by is None else table.find(arguments.holdout_by)
    if holdout in named["target"]:
        raise ValueError(f"{holdout!r} cannot be in both --target and --holdout-by.")
    return Roles(
        named["target"][0],
        next(iter(named["weights"]), None),
        next(iter(offsets), None),
        bool(named["exposure"]),
        inputs,
        named["drop"] + row_labels,
        named["categorical"],
        dict.fromkeys(named["increasing"], 1) | dict.fromkeys(named["decreasing"], -1),
        periodic,
        steps,
        specials,
        holdout,
        dict.fromkeys(shaped["convex"], 1) | dict.fromkeys(shaped["concave"], -1),
        shaped["keep-features"],
        survival,
    )


def _steps(table: Table, given: list[str]) -> list[str] | str | None:
    if given in ([], ["all"], ["none"]):
        return {"": "auto", "all": "all", "none": None}["".join(given)]
    return table.find_all(given)


def _specials(
    table: Table, given: list[tuple[str, list[float]] | None]
) -> dict[str, list[float]] | str | None:
    specials: dict[str, list[float]] = {}
    for name, values in filter(None, given):
        specials.setdefault(table.find(name), []).extend(values)
    return (specials or None) if given else "auto"


def _columns_in(option: Collection[str] | None) -> list[str]:
    return [] if option is None or isinstance(option, str) else list(option)


def _named_in(terms: list[str], names: list[str]) -> list[str]:
    text = " ".join(terms)
    return [name for name in names if mentions(text, name)]


def _unwanted_row_labels(
    table: Table, candidates: list[str], asked_for: Collection[str], keep: bool, target: str
) -> list[str]:
    """Row labels would give the answer away in a table that was sorted by its target."""
    columns = [name for name in candidates if name not in table.index]
    reasons = dict.fromkeys(table.index, "pandas stored as the index")
    reasons |= dict.fromkeys(numbers_the_rows(table, columns, target), "numbers the rows")
    if keep and not reasons:
        raise ValueError(
            f"--keep-index needs a named pandas index or a column that numbers the rows, and "
            f"{table.source} has neither."
        )
    unwanted = [] if keep else [name for name in reasons if name not in asked_for]
    for name in unwanted:
        warnings.warn(
            f"Left out {name!r}, which {reasons[name]}; see --keep-index.",
            InputWarning,
            stacklevel=3,
        )
    return unwanted


def pose(table: Table, roles: Roles, task: str | None, zone: str | None) -> Problem:
    """Read every column, and choose the task unless the user has."""
    name = roles.target
    if task is None:
        target = table.inferred(name, "--task classification")
        if target.dtype == TEXT:
            target = table.labels(name)
    else:
        target = table.amounts(name) if task == "regression" else table.labels(name)
    content, values = _survey(target, table.source)
    classify, reason = _choose_task(name, content, values, task)
    table = table.where(~target.isna())
    rows = table.frame[roles.inputs].copy()  # or pandas 2 warns of writing to a slice
    rows[name] = table.labels(name) if classify else table.amounts(name)
    for name in roles.inputs:
        rows[name] = _read_input(table, name, roles)
    for role, column in (
        ("weight", roles.weights),
        ("offset", roles.offset),
        ("start", roles.survival.get("start")),
    ):
        if column is not None:
            is_logged = role == "offset" and roles.is_exposure
            rows[column] = table.logged(column) if is_logged else table.complete(column, role)
    if event := roles.survival.get("event"):
        rows[event] = table.like(Column(event, "boolean"))
    if roles.holdout is not None and roles.holdout not in rows:
        rows[roles.holdout] = _read_input(table, roles.holdout, roles)
    _set_zone(rows, roles, zone)
    merged = {name: table.respelled(name, rows[name]) for name in roles.inputs}
    return Problem(rows, classify, reason, merged)


def in_order(problem: Problem, target: str, listed_classes: str) -> Problem:
    """With the target as an ordered category, if --ordinal listed its classes."""
    rows, wanted = problem.rows, [name.strip().casefold() for name in listed_classes.split(",")]
    classes = _survey(rows[target], "The data")[1]
    if not listed_classes:
        if any(isinstance(label, str) for label in classes):
            raise ValueError(f"--ordinal needs the classes of {target!r} in order, as in low,high.")
        return problem
    by_name = {str(label).casefold(): label for label in classes}
    if sorted(wanted) != sorted(by_name):
        raise ValueError(
            f"--ordinal must list each class once: {listed(sorted(map(str, classes)))}."
        )
    rows[target] = rows[target].astype(
        pd.CategoricalDtype([by_name[n] for n in wanted], ordered=True)
    )
    return problem


def _set_zone(rows: Any, roles: Roles, zone: str | None) -> None:
    """Text gives a time's offset but not its zone, and a cycle needs the zone."""
    zones = {name: getattr(rows[name].dtype, "tz", None) for name in roles.periodic}
    if zone is not None and not any(zones.values()):
        raise ValueError(
            "--zone needs a --periodic column whose times have an offset; others are local already."
        )
    for name, column_zone in zones.items():
        if column_zone and zone is not None:
            rows[name] = rows[name].dt.tz_convert(zone)
        elif str(column_zone) == "UTC" or isinstance(column_zone, timezone):
            warnings.warn(
                f"The cycles of {name!r} follow {column_zone}. For a local clock, add --zone, as "
                "in --zone Europe/Paris.",
                InputWarning,
                stacklevel=3,
            )


def _read_input(table: Table, name: str, roles: Roles) -> Any:
    is_quantity = name in roles.quantities
    if name in table.categoricals and not is_quantity:
        return table.frame[name].astype(table.categoricals[name])
    if name in roles.categorical:
        return table.levels_as_written(name)
    column = table.inferred(name, "--categorical")
    if column.dtype == TEXT:
        # Codes such as `007` are numbers where an option needs numbers. Otherwise the type tells
        # the estimator that they are meant as categories.
        return table.amounts(name) if is_quantity else column.astype("category")
    if isinstance(column, pd.Series) and isinstance(column.dtype, pd.DatetimeTZDtype):
        return _at_written_offset(column, table.frame[name])
    return column


def _at_written_offset(times: pd.Series, cells: pd.Series) -> pd.Series:
    """Times from text take the offset of the earliest, as the best sign of the local clock."""
    if cells.dtype != TEXT:
        return times
    offset = re.search(r"[-+]\d\d(:?\d\d)?$", cells.iloc[times.argmin()].strip())
    return times.dt.tz_convert(pd.Timestamp(f"2000-01-01 00:00{offset[0]}").tz) if offset else times


class _Glance(NamedTuple):
    content: Content | None
    n_gaps: int
    values: set[Level]  # the first few distinct ones


def _glance(part: pd.DataFrame, limit: int) -> _Glance:
    present = part.iloc[:, 0].dropna()
    values = set(map(plain_level, present.drop_duplicates().iloc[:limit]))
    return _Glance(content_of(present), len(part) - len(present), values)


def _survey(target: Any, source: str) -> tuple[Content | None, set[Level]]:
    """What the target holds, and enough of its values to tell few from many."""
    glances = parts.results(target.to_frame(), partial(_glance, limit=_MAX_CLASSES + 1))
    filled = [glance for glance in glances if glance.values]
    if not filled:
        raise ValueError(f"{source} has no values in {target.name!r}.")
    if n_gaps := sum(glance.n_gaps for glance in glances):
        warnings.warn(
            f"Left out {counted(n_gaps, 'row')} with no {target.name!r}.",
            InputWarning,
            stacklevel=2,
        )
    return filled[0].content, set().union(*(glance.values for glance in filled))


def _choose_task(
    name: str, content: Content | None, values: set[Level], task: str | None
) -> tuple[bool, str]:
    if content in ("date", None):
        raise ValueError(f"The target {name!r} must hold numbers or labels, and holds neither.")
    whole = all(isinstance(value, int) for value in values)
    if task is not None:
        classify, reason = task == "classification", "as asked"
    elif content in ("text", "boolean"):
        classify, reason = True, f"since {name} holds labels"
    elif whole and len(values) == 2:
        classify, reason = True, f"since {name} has two values (see --task)"
    else:
        hint = " (see --task)" if whole and len(values) <= _FEW_VALUES else ""
        held = "durations, which count in days" if content == "duration" else "numbers"
        classify, reason = False, f"since {name} holds {held}{hint}"
    if classify and len(values) > _MAX_CLASSES:
        raise ValueError(
            f"The target {name!r} has over {_MAX_CLASSES} different labels, too many to classify: "
            f"{listed(sorted(map(str, values))[:3])} and so on. For amounts, add --task regression."
        )
    return classify, reason
