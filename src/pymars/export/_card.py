"""A model of one output as a card: a base, and a table for each main effect and interaction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from pymars._data.columns import Column, position_of
from pymars._inspection.parts import function_label
from pymars._model.anova import Inputs
from pymars._model.links import LOGIT
from pymars._model.model import Model
from pymars._numeric.arrays import Floats, Integers
from pymars.export._bands import Axis, Banding
from pymars.export._sheets import narrowed

MAX_ROWS = 250_000  # in one table
_BANDS = 20
_PROBES = 100_000  # at which a curved table is compared with the model
_SAME = 1e-12  # of a table's range, between values that differ only by rounding


class Scale(NamedTuple):
    """So many `points` at these `odds` against the second class, and more as the odds double."""

    points: float = 600
    odds: float = 50
    to_double: float = 20

    @classmethod
    def of(cls, model: Model, scale: Any) -> "Scale | None":
        """The user's, or the usual one. Only a logit link has any."""
        has_points = model.is_a_product and model.response.link == LOGIT
        if scale is None:
            return cls() if has_points else None
        if not has_points:
            raise ValueError("scale sets a scorecard's points, and so needs a logit link.")
        are_numbers = np.shape(scale) == (3,) and all(isinstance(x, Real) for x in scale)
        if not (are_numbers and np.isfinite(scale).all() and scale[1] > 0 and scale[2]):
            raise ValueError(f"scale must be (points, odds, points_to_double); got {scale!r}.")
        return cls(*map(float, scale))

    @property
    def slope(self) -> float:
        """Points for each unit of the second class's log-odds."""
        return -self.to_double / math.log(2)

    @property
    def at_evens(self) -> float:
        return self.points - self.to_double * math.log2(self.odds)


class Table(NamedTuple):
    """Each array has an axis for each input."""

    inputs: Inputs
    values: Floats  # on the link scale, less `shift`
    errors: Floats  # the furthest that the model is from the value, within the row
    exposure: Floats  # NaN if the model has no record of it
    shift: float = 0.0  # what `explain` gives the base row

    def regrouped(self, j: int, owners: Integers) -> "Table":
        """With input `j`'s rows joined, given the new row of each."""
        if j not in self.inputs:
            return self
        axis, order = self.inputs.index(j), np.argsort(owners, kind="stable")
        starts = np.unique(owners[order], return_index=True)[1]
        return self._replace(
            values=self.values.take(order[starts], axis),
            errors=np.maximum.reduceat(self.errors.take(order, axis), starts, axis),
            exposure=np.add.reduceat(self.exposure.take(order, axis), starts, axis),
        )


@dataclass(frozen=True)
class Card:
    model: Model
    base: float  # on the link scale
    tables: list[Table]
    rows: dict[int, Banding]  # by input
    periods: dict[int, float]  # of the inputs whose rows cover one cycle

    def label(self, table: Table) -> str:
        return function_label(self.model, table.inputs)

    def levels(self, table: Table) -> list[Any]:
        """A label for each row, with the last input's changing fastest."""
        labels = [self.rows[j].labels for j in table.inputs]
        return list(product(*labels)) if len(labels) > 1 else labels[0]


def card_of(
    model: Model, bands: Any = None, merge_bands: bool = True, merge_levels: bool = True
) -> Card:
    """Under a log or a logit link, each table is 0 in the row of its inputs' base levels.

    Those have the most exposure, once rows that share their values are merged.
    """
    if dates := _repeating_dates(model):
        raise ValueError(
            f"Bands of {dates[0].name!r} cannot follow its cycles. For a rating table, fit on "
            "columns such as the hour and the weekday."
        )
    axes = {j: Axis(model, j) for j in model.used}
    rows = _rows_by_input(model, axes, bands)
    for inputs, size in _sizes(model, rows).items():
        if size > MAX_ROWS:
            raise ValueError(
                f"The table for {function_label(model, inputs)} would have {size:,} rows, and the "
                f"limit is {MAX_ROWS:,}. Give its inputs fewer bands, or drop that interaction."
            )
    tables = [_table(model, inputs, axes, rows) for inputs in model.functions]
    owners = {j: _rows_alike(j, rows[j], tables) for j in rows}
    if model.is_a_product:
        bases = {j: _base_row(model, j, axes[j], rows[j], owners[j]) for j in rows}
        shifts = (float(table.values[*(bases[j] for j in table.inputs)]) for table in tables)
        tables = [
            table._replace(values=table.values - shift, shift=shift)
            for table, shift in zip(tables, shifts, strict=True)
        ]
    for j in rows:
        if merge_levels if model.columns[j].is_categorical else merge_bands:
            tables = [table.regrouped(j, owners[j]) for table in tables]
            rows[j] = rows[j].merged(owners[j])
    base = float(model.baseline[0]) + sum(table.shift for table in tables)
    return Card(model, base, tables, rows, {j: a.period for j, a in axes.items() if a.period})


def has_card(model: Model) -> bool:
    """Whether the model has one, and with the usual bands all of it fits the limit on a table."""
    if len(model.output_names) > 1 or _repeating_dates(model):
        return False
    rows = _rows_by_input(model, {j: Axis(model, j) for j in model.used}, None)
    return sum(_sizes(model, rows).values()) <= MAX_ROWS


def _repeating_dates(model: Model) -> list[Column]:
    used = (model.columns[j] for j in model.used)
    return [column for column in used if column.cycles and column.kind == "date"]


def _sizes(model: Model, rows: dict[int, Banding]) -> dict[Inputs, int]:
    return {inputs: math.prod(len(rows[j].labels) for j in inputs) for inputs in model.functions}


def _rows_by_input(model: Model, axes: dict[int, Axis], bands: Any) -> dict[int, Banding]:
    if bands is None or isinstance(bands, Integral):
        count = _BANDS if bands is None else int(bands)
        return {j: axis.usual_rows(count) for j, axis in axes.items()}
    if not isinstance(bands, Mapping):
        raise ValueError(f"bands must be a count, or {{column: count or edges}}; got {bands!r}.")
    names = [column.name for column in model.columns]
    asked = {position_of(key, names, "bands"): edges for key, edges in bands.items()}
    if unfit := [names[j] for j in asked if model.columns[j].kind not in ("number", "date")]:
        raise ValueError(f"bands apply to numbers and dates, and {unfit[0]!r} is neither.")
    return {
        j: axis.banded(asked[j]) if j in asked else axis.usual_rows(_BANDS)
        for j, axis in axes.items()
    }


def _table(model: Model, inputs: Inputs, axes: dict[int, Axis], rows: dict[int, Banding]) -> Table:
    equation = narrowed(model.functions[inputs].equation, inputs)
    shape = [len(rows[j].labels) for j in inputs]

    def on_grid(values: tuple[Floats, ...]) -> Floats:
        grid = np.stack(np.meshgrid(*values, indexing="ij", copy=False), axis=-1)
        return equation.linear(equation.prepare(grid.reshape(-1, len(inputs))))[:, 0]

    values = on_grid(tuple(rows[j].values for j in inputs))
    budget = round(_PROBES ** (1 / len(inputs)))
    probes, owners = zip(*(rows[j].probes(budget) for j in inputs), strict=True)
    cells = np.ravel_multi_index(np.ix_(*owners), shape).ravel()
    errors = np.zeros(len(values))
    np.maximum.at(errors, cells, np.abs(on_grid(probes) - values[cells]))
    exposure = _exposure(model, inputs, axes, rows)
    exposure = np.full(shape, np.nan) if exposure is None else exposure
    return Table(inputs, values.reshape(shape), errors.reshape(shape), exposure)


def _exposure(
    model: Model, inputs: Inputs, axes: Mapping[int, Axis], rows: Mapping[int, Banding]
) -> Floats | None:
    record = next((one for one in model.exposures if one.inputs == inputs), None)
    if record is None or any(axes[j].period for j in inputs):
        return None
    cells = list(zip(inputs, record.edges, strict=True))
    totals = record.totals.reshape([model.columns[j].n_cells(edges) for j, edges in cells])
    for position, (j, edges) in enumerate(cells):
        shared = axes[j].shared_out(totals.swapaxes(position, -1), edges, rows[j])
        totals = shared.swapaxes(position, -1)
    return totals


def _base_row(model: Model, j: int, axis: Axis, rows: Banding, owners: Integers) -> int:
    exposure = _exposure(model, (j,), {j: axis}, {j: rows})
    exposure = axis.training_shares(rows) if exposure is None else exposure
    return int(np.argmax(owners == np.bincount(owners, exposure).argmax()))


def _rows_alike(j: int, rows: Banding, tables: list[Table]) -> Integers:
    """For each of an input's rows, the one that it is merged into, counted in order.

    Levels are merged if every table gives them the same values. Bands must be neighbours too.
    """
    slices = np.hstack(
        [
            np.moveaxis(table.values, table.inputs.index(j), 0).reshape(len(rows.labels), -1)
            / (np.abs(table.values).max() or 1.0)
            for table in tables
            if j in table.inputs
        ]
    )
    order = np.arange(len(slices)) if len(rows.edges) else np.lexsort(slices.round(9).T)
    is_new = np.append(True, np.abs(np.diff(slices[order], axis=0)).max(axis=1) > _SAME)
    if len(rows.edges):
        is_new[len(rows.edges) - 1 :] = True  # the special values and the gap
    groups = (is_new.cumsum() - 1)[np.argsort(order)]
    firsts = np.unique(groups, return_index=True)[1]
    return np.argsort(np.argsort(firsts))[groups]
