"""Which rows `pymars fit` holds out: random ones, the latest, or whole groups.

Without --holdout-by, that follows what ties the rows together, as a tuned model's folds do.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from pymars._cli import parts
from pymars._cli.problem import Roles
from pymars._cli.tables.names import counted
from pymars._data.cells import as_numbers, kind_of
from pymars._data.parts import Given
from pymars._estimators.base import training_job
from pymars._estimators.tuning.dependence import Dependence, find_dependence, unit_hashes
from pymars._numeric.arrays import Flags, Floats

_ONE_IN = 5
_EXCERPT = 100_000  # rows of a folder, in which to look for what ties them together
_MARKS = 10_000  # values by which a part tells where its rows lie


@dataclass(frozen=True)
class Holdout:
    roles: Roles

    def holds_out(self, part: pd.DataFrame) -> Flags:
        raise NotImplementedError

    def describe(self, n_rows: int) -> str:
        raise NotImplementedError

    def fit(self, estimator: Any, rows: Any) -> None:
        estimator.fit(*self.roles.arguments(rows))

    def divide(self, rows: Any) -> tuple[Any, Any]:
        """The rows to fit, and those to hold out."""
        fitted, held_out = (partial(self._side, held_out=flag) for flag in (False, True))
        return parts.subset(rows, fitted), parts.subset(rows, held_out)

    def _side(self, part: pd.DataFrame, held_out: bool) -> pd.DataFrame:
        """The held-out rows of a part, or the others."""
        if self.roles.weights is not None:
            part = part[part[self.roles.weights] > 0]
        return part[self.holds_out(part) == held_out]


@dataclass(frozen=True)
class _Random(Holdout):
    by_class: bool  # each is then split in the same proportion
    seed: int
    key: list[str]  # rows that agree on these columns stay together
    is_partitioned: bool
    note: str

    def holds_out(self, part: pd.DataFrame) -> Flags:
        units = np.arange(len(part))
        if self.key and len(part):
            hashes = unit_hashes(part[self.key])
            if self.is_partitioned:  # every part must make the same choice for a unit
                return np.asarray(pd.util.hash_array(hashes ^ np.uint64(self.seed)) % _ONE_IN == 0)
            units = pd.factorize(hashes)[0]
        first_rows = np.unique(units, return_index=True)[1]
        classes = pd.factorize(part[self.roles.target])[0] if self.by_class else np.zeros(len(part))
        classes = classes[first_rows]
        order = np.random.default_rng(self.seed).permutation(len(first_rows))
        order = order[np.argsort(classes[order], kind="stable")]
        chosen = np.zeros(len(first_rows), dtype=bool)
        chosen[order[_ONE_IN - 1 :: _ONE_IN]] = True
        chosen[order[np.unique(classes[order], return_index=True)[1]]] = False  # none goes unseen
        return chosen[units]

    def describe(self, n_rows: int) -> str:
        return counted(n_rows, "random row") + (f" ({self.note})" if self.note else "")


@dataclass(frozen=True)
class _LastRows(Holdout):
    def holds_out(self, part: pd.DataFrame) -> Flags:
        return np.arange(len(part)) >= len(part) - len(part) // _ONE_IN

    def divide(self, rows: Any) -> tuple[Any, Any]:
        if isinstance(rows, pd.DataFrame) or rows.npartitions == 1:
            return super().divide(rows)
        first = rows.npartitions - max(1, round(rows.npartitions / _ONE_IN))
        return rows.partitions[:first], rows.partitions[first:]

    def describe(self, n_rows: int) -> str:
        return f"the last {counted(n_rows, 'row')}"


@dataclass(frozen=True)
class _ByColumn(Holdout):
    """The estimator gets the column as its groups, for its criterion or its folds."""

    column: str

    def fit(self, estimator: Any, rows: Any) -> None:
        groups = parts.column(rows[[self.column]], self._keys)
        estimator.fit(*self.roles.arguments(rows), groups=groups)

    def _keys(self, part: pd.DataFrame) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class _Latest(_ByColumn):
    start: float

    def holds_out(self, part: pd.DataFrame) -> Flags:
        return self._keys(part) >= self.start

    def describe(self, n_rows: int) -> str:
        return f"the last {counted(n_rows, 'row')} by {self.column}"

    def fit(self, estimator: Any, rows: Any) -> None:
        # Without --holdout-by, a tuned estimator finds the same column itself.
        if self.roles.holdout is None or not hasattr(estimator, "cv"):
            Holdout.fit(self, estimator, rows)
            return
        estimator.cv = "forward"
        super().fit(estimator, rows)

    def _keys(self, part: pd.DataFrame) -> Floats:
        return as_numbers(part[self.column])


@dataclass(frozen=True)
class _Groups(_ByColumn):
    chosen: frozenset[str]

    def holds_out(self, part: pd.DataFrame) -> Flags:
        return np.asarray(self._keys(part).isin(self.chosen))

    def describe(self, n_rows: int) -> str:
        return f"{counted(n_rows, 'row')} in {counted(len(self.chosen), 'group')} of {self.column}"

    def _keys(self, part: pd.DataFrame) -> pd.Series:
        return _labels(part, self.column)


def choose_split(rows: Any, roles: Roles, estimator: Any, seed: int) -> Holdout:
    name = roles.holdout
    if name is None:
        return _by_dependence(rows, roles, estimator, seed)
    kinds = set(parts.results(rows[[name]], lambda part: kind_of(part[name].dropna())))
    if kinds & {"category", "ordered", "boolean"} or name in roles.categorical:
        found = parts.results(rows[[name]], lambda part: set(_labels(part, name)))
        groups = sorted(set().union(*found))
        _require_two(groups, name)
        order = np.random.default_rng(seed).permutation(len(groups))
        chosen = order[: max(1, round(len(groups) / _ONE_IN))]
        return _Groups(roles, name, frozenset(groups[k] for k in chosen))
    if any(parts.results(rows[[name]], lambda part: bool(part[name].isna().any()))):
        raise ValueError(f"--holdout-by needs a value of {name!r} on every row, and it has gaps.")
    return _latest(rows, roles, name)


def _by_dependence(rows: Any, roles: Roles, estimator: Any, seed: int) -> Holdout:
    is_partitioned = not isinstance(rows, pd.DataFrame)
    found = _dependence(parts.excerpt(rows, _EXCERPT), roles, estimator)
    if found.clock is not None:
        return _latest(rows, roles, roles.inputs[found.clock])
    if found.is_in_order:
        return _LastRows(roles)
    key = [roles.inputs[j] for j in found.key] + ([roles.target] if found.with_response else [])
    return _Random(roles, is_classifier(estimator), seed, key, is_partitioned, found.note)


def _dependence(part: pd.DataFrame, roles: Roles, estimator: Any) -> Dependence:
    try:
        job = training_job(estimator, Given(*roles.arguments(part)))
        return find_dependence(job.in_memory("An excerpt").sample, job.encoding, job.settings)
    except ValueError:  # an excerpt may lack a class, and the fit itself will name any real fault
        return Dependence()


def _latest(rows: Any, roles: Roles, name: str) -> Holdout:
    marks, weights = np.hstack(parts.results(rows[[name]], partial(_marks, name=name)))
    distinct, places = np.unique(marks, return_inverse=True)
    _require_two(distinct, name)
    before = np.bincount(places, weights).cumsum()[:-1] / weights.sum()
    return _Latest(roles, name, distinct[1 + np.abs(before - 1 + 1 / _ONE_IN).argmin()])


def _labels(part: pd.DataFrame, name: str) -> pd.Series:
    """Gaps make a group of their own."""
    return part[name].astype("string").fillna("").astype(object)


def _marks(part: pd.DataFrame, name: str) -> Floats:
    """Evenly spaced values of the column, and the rows that each stands for."""
    values = np.sort(as_numbers(part[name].dropna()))
    step = 1 + len(part) // _MARKS
    return np.array([values[::step], np.full(len(values[::step]), step)])


def _require_two(values: Any, name: str) -> None:
    if len(values) < 2:
        raise ValueError(f"--holdout-by needs at least two different values of {name!r}.")
