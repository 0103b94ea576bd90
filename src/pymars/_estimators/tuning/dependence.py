"""Find what ties rows together, since a split through it would test a model on what it has seen.

Rows may follow each other in time, repeat the same inputs, or come in runs from one subject.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pymars._data.columns import Column, quoted
from pymars._data.rows import Sample, load_rows
from pymars._glm.baseline import derivatives_at
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._mars.dataset import prepare
from pymars._mars.friedman import fit_friedman
from pymars._mars.settings import Settings
from pymars._model.encoding import Encoding
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.threads import Threads

_FEWEST_TIMES, _FEWEST_RUNS = 10, 5  # from which folds can be made
_FEW_VALUES = 20  # a number with no more is a setting, and new rows will have the same ones
# A subject has at most this share of the rows, or this many times the median. More are a kind.
_LARGEST_SHARE, _LARGEST_RATIO = 0.12, 3
_RUN_CHANGES = 0.6  # of the changes in shuffled rows, below which a column comes in runs
_NOTABLE = 0.01  # of the rows, that must repeat others for the summary to say so
_CHANCE, _LEAST_CORRELATION = 1e-3, 0.2  # for the errors within runs


class Dependence(NamedTuple):
    """How rows must be split. With no field set, they can be shuffled."""

    clock: int | None = None  # the input that is their time
    is_in_order: bool = False  # the order of the rows is their time
    key: tuple[int, ...] = ()  # inputs; rows that agree on all of them stay together
    with_response: bool = False  # whether they must agree on the response too
    note: str = ""  # for the summary

    def times(self, sample: Sample) -> Floats | None:
        if self.clock is not None:
            return sample.table[:, self.clock]
        return np.arange(len(sample.y), dtype=np.float64) if self.is_in_order else None

    def units(self, sample: Sample) -> Integers:
        """A number for each row, from 0 up, which is shared by those that stay together."""
        if not self.key:
            return np.arange(len(sample.y))
        table = sample.table[:, self.key]
        keys = np.hstack([table, sample.y]) if self.with_response else table
        return pd.factorize(unit_hashes(pd.DataFrame(keys)))[0]


def unit_hashes(keys: pd.DataFrame) -> Any:
    """A hash for each row, which equal rows share unless they are too many to be one subject."""
    hashes = _hashes(keys)
    codes = pd.factorize(hashes)[0]
    sizes = np.bincount(codes)
    usual = np.median(sizes) if len(sizes) >= _FEWEST_RUNS else 0
    is_common = sizes[codes] > max(_LARGEST_SHARE * len(keys), _LARGEST_RATIO * usual)
    return np.where(is_common, pd.util.hash_array(np.arange(len(keys))), hashes)


def find_dependence(sample: Sample, encoding: Encoding, settings: Settings) -> Dependence:
    return _time(sample.table, encoding.columns) or find_units(sample, encoding, settings)


def find_units(sample: Sample, encoding: Encoding, settings: Settings) -> Dependence:
    """`find_dependence`, for a split that does not follow time."""
    for lag in dict.fromkeys([1, _usual_return(sample.table)]):
        if found := _runs(sample, lag, encoding, settings):
            return found
    return _repeats(sample, encoding.columns)


def _time(table: Floats, columns: Sequence[Column]) -> Dependence | None:
    """A date, or a number that runs through its cycle again and again.

    Of several dates, one with cycles comes first, and then the latest, as birth dates never are.
    """
    clocks = [j for j, column in enumerate(columns) if _is_clock(table[:, j], column)]
    if clocks:
        j = max(clocks, key=lambda j: (bool(columns[j].cycles), np.nanmedian(table[:, j])))
        return Dependence(clock=j, note=f"forward in time, by {quoted(columns[j].name)}")
    for j, column in enumerate(columns):
        if column.only_repeats and _goes_round(table[:, j], column.cycles[-1].period):
            return Dependence(is_in_order=True, note="forward in time, by the order of the rows")
    return None


def _is_clock(values: Floats, column: Column) -> bool:
    if column.kind != "date" and not column.cycles:
        return False
    present = np.unique(values[~np.isnan(values)])
    if len(present) < _FEWEST_TIMES or np.isnan(values).mean() > 0.1:
        return False
    return column.kind == "date" or bool(np.ptp(present) > 2 * column.cycles[-1].period)


def _goes_round(values: Floats, period: float) -> bool:
    """Whether the rows step forwards through the cycle, as the hours of a log do."""
    steps = np.diff(values[~np.isnan(values)]) % period
    steps = steps[steps > 0]
    return bool(steps.sum() > 2 * period and np.mean(steps < period / 3) > 0.9)


def _repeats(sample: Sample, columns: Sequence[Column]) -> Dependence:
    """Rows with the same inputs, or in a design the copies of a whole row."""
    is_design = _is_design(sample.table, columns)
    found = Dependence(key=tuple(range(len(columns))), with_response=is_design)
    sizes = np.bincount(found.units(sample))
    n_rows, n_units = len(sample.y), len(sizes)
    if is_design and (np.median(sizes) < 2 or 2 * _n_distinct(sample.y) < n_units):
        return Dependence()  # such responses agree by chance
    if n_rows - n_units < _NOTABLE * n_rows:
        return found
    return found._replace(note=f"rows with the same inputs kept together, in {n_units:,} sets")


def _is_design(table: Floats, columns: Sequence[Column]) -> bool:
    """Whether the rows are replicates at a set of settings, which new rows will share.

    That is so if each input has few values or is a category, and the rows either fill half of the
    combinations or are told apart by one input. A cell held out would take its effect with it.
    """
    counts = []
    for values, column in zip(table.T, columns, strict=True):
        counts.append(len(pd.unique(values)))
        if counts[-1] > _FEW_VALUES and not column.is_categorical:
            return False
    n_cells = _n_distinct(table)
    return math.prod(counts) <= 2 * n_cells or 2 * max(counts) >= n_cells


def _runs(sample: Sample, lag: int, encoding: Encoding, settings: Settings) -> Dependence | None:
    """Inputs that stay the same along runs of rows whose errors are correlated.

    Together they name the run, so a model can learn each run's error from them. A run's rows are
    `lag` apart: 1 in a table sorted by subject, and the number of subjects in one sorted by visit.
    """
    key = tuple(j for j, values in enumerate(sample.table.T) if _comes_in_runs(values, lag))
    if not key:
        return None
    table = sample.table[:, key]
    columns = [encoding.columns[j] for j in key]
    n_runs = _n_distinct(table)
    # A category that names the runs is there to have its effects learned.
    is_named = any(0.9 * n_runs <= len(column.levels) - 1 for column in columns)
    is_crossed = math.prod(len(pd.unique(values)) for values in table.T) <= 2 * n_runs
    if is_named or not _FEWEST_RUNS <= n_runs <= len(table) / 2:
        return None
    if is_crossed and _is_design(table, columns):
        return None
    units = Dependence(key=key).units(sample)
    if not _are_correlated(_errors_on_new_units(sample, units, encoding, settings), units):
        return None
    names = ", ".join(quoted(column.name) for column in columns)
    note = f"rows with the same {names} kept together, as {n_runs:,} runs with correlated errors"
    return Dependence(key=key, note=note)


def _usual_return(table: Floats) -> int:
    """The number of rows after which many-valued inputs most often take the same value again."""
    votes = np.zeros(len(table) + 1)
    for values in table.T:
        if np.diff(np.sort(values)).all():  # no value returns, and this sort is far the quicker
            continue
        order = np.argsort(values, kind="stable")
        is_same = np.diff(values[order]) == 0
        if len(values) - is_same.sum() > _FEW_VALUES:
            votes += np.bincount(np.diff(order)[is_same], minlength=len(votes))
    return int(votes.argmax()) if votes.max() > len(table) / 4 else 1


def _comes_in_runs(values: Floats, lag: int) -> bool:
    """Whether it changes from row to row far less often than it would in shuffled rows."""
    earlier, later = values[:-lag], values[lag:]
    n_changes = np.count_nonzero((earlier != later) & ~(np.isnan(earlier) & np.isnan(later)))
    if n_changes >= _RUN_CHANGES * len(later):  # too many, however many values there are
        return False
    shares = np.bincount(pd.factorize(values, use_na_sentinel=False)[0]) / len(values)
    return bool(n_changes < _RUN_CHANGES * len(later) * (1 - np.sum(shares**2)))


def _errors_on_new_units(
    sample: Sample, units: Integers, encoding: Encoding, settings: Settings
) -> Floats:
    """Each row's gradient in the first output, under a small fit to the other half of the units."""
    rules = replace(settings.rules, max_degree=min(2, settings.rules.max_degree))
    pilot = Settings(settings.loss, rules, 15, 3.0, 1e-3, "auto", extrapolation="clip")
    errors = np.zeros(len(units))
    for is_new in (units % 2 == 0, units % 2 == 1):
        rows = load_rows(sample.take(np.flatnonzero(~is_new)), Threads())
        data = prepare(rows, encoding, pilot)
        new = sample.take(np.flatnonzero(is_new))
        try:
            model = fit_friedman(data, pilot, keep_all=False)
            objective = data.objective(pilot)
        except NoEventsError:
            continue
        linear = model.linear(model.prepare(new.table, warn=False))
        linear = linear if new.offset is None else linear + new.offset
        errors[is_new] = derivatives_at(new, linear, objective.loss).gradient[0]
    return errors


def _are_correlated(errors: Floats, units: Integers) -> bool:
    """By a one-way analysis of variance of their ranks, and their intraclass correlation."""
    ranks = pd.Series(errors).rank().to_numpy()
    sizes = np.bincount(units)
    means = np.bincount(units, ranks) / sizes
    n_between, n_within = len(sizes) - 1, len(ranks) - len(sizes)
    if not n_within:
        return False
    between = sizes @ (means - ranks.mean()) ** 2 / n_between
    ratio = between / max(np.sum((ranks - means[units]) ** 2) / n_within, 1e-9)
    correlation = (ratio - 1) / (ratio - 1 + sizes.mean())
    chance = special.fdtrc(n_between, n_within, ratio)
    return bool(chance < _CHANCE and correlation > _LEAST_CORRELATION)


def _hashes(keys: pd.DataFrame) -> Any:
    return pd.util.hash_pandas_object(keys, index=False).to_numpy()


def _n_distinct(table: Floats) -> int:
    return len(pd.unique(_hashes(pd.DataFrame(table))))
