"""One part of the rows that are judged, with its predictions, and what it adds to each table."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymars._data import vectors
from pymars._data.cells import kind_of
from pymars._data.encoding import Sample
from pymars._data.frames import is_frame, to_pandas, to_series
from pymars._data.inputs import Inputs, column_at, encode, read_inputs
from pymars._data.parts import Given
from pymars._data.references import position_of
from pymars._estimators.base import BaseMARS
from pymars._evaluation import ranking
from pymars._evaluation.drift import bin_counts
from pymars._model.model import Model
from pymars._numeric.arrays import Flags, Floats


class Scored(NamedTuple):
    model: Model
    table: Inputs  # as it was given
    inputs: Inputs  # the model's own columns
    kept: Flags  # the rows with weight
    sample: Sample  # those rows, as `ranking.scored_table` has them

    @classmethod
    def of(cls, given: Given, estimator: BaseMARS) -> "Scored | None":
        model, table = estimator._model, read_inputs(given.X)
        X = _model_columns(given.X, model)
        linear = estimator._linear(X, given.offset)
        weights = 1.0 if given.sample_weight is None else given.sample_weight
        weights = vectors.read_weights(weights, len(linear))
        if not (kept := weights > 0).any():
            return None
        truth = _read_truth(model, given.y, kept)
        loss = estimator._loss(len(model.response.classes))
        if loss.invalid(truth, truth).any():
            raise ValueError(f"loss={loss.name!r} needs {loss.domain}, but y has other values.")
        shift = estimator._offset(given.offset, len(linear))
        shift = None if shift is None else shift[kept]
        scored = ranking.scored_table(linear[kept], shift, model.response.link)
        sample = Sample(scored, truth, weights[kept], None, shift)
        return cls(model, table, read_inputs(X), kept, sample)

    def weights_by(self, column: Any, detail: int) -> pd.Series:
        """The weight at each value of a column, in order. Many numbers or dates are thinned."""
        cells = self._cells(column)
        codes, levels = pd.factorize(cells, sort=True)
        weights = np.bincount(codes + 1, self.sample.weights, len(levels) + 1)[1:]
        if len(levels) > detail and kind_of(cells) in ("number", "date"):
            even = np.linspace(0, len(levels) - 1, detail).astype(int)
            # A common value keeps its neighbours, so that it can still have a band to itself.
            common = np.flatnonzero(weights > weights.sum() / detail)
            ends = np.union1d(even, np.clip(common[:, None] + [-1, 0, 1], 0, len(levels) - 1))
            levels = levels[ends]
            weights = np.diff(weights.cumsum()[ends], prepend=0)
        return pd.Series(weights, pd.Index(levels, name=cells.name))

    def totals_by(self, column: Any, marks: pd.Index, are_edges: bool) -> Floats:
        """(n_outputs, 4, n_groups): at each mark or in each band between them, then in the gaps."""
        cells = self._cells(column)
        table, y, weights, _, offset = vars(self.sample).values()
        if are_edges:
            bands = marks[1:-1].searchsorted(cells.fillna(marks[0]), "right")
            codes = np.where(cells.isna(), -1, bands)
            n_groups = len(marks)
        else:
            codes, n_groups = marks.get_indexer(cells), len(marks) + 1
        amounts = ranking.amounts(y, table[:, : y.shape[1]], offset, self.model.response.link)
        by_output = amounts.transpose(2, 0, 1) * weights
        return np.array(
            [[np.bincount(codes % n_groups, a, n_groups) for a in columns] for columns in by_output]
        )

    def drift_counts(self) -> tuple[Floats, ...]:
        """For each input, its `bin_counts` and then the rows unlike training; NaN if unreadable."""
        counts = self.sample.weights if self.model.training.weight_type == "frequency" else None
        found = []
        for j, column in enumerate(self.model.columns):
            try:
                values = encode(column_at(self.inputs, j).to_frame(), [column])[self.kept, 0]
            except (TypeError, ValueError):  # the model does not read it, or it would have said
                found.append(np.nan * np.append(bin_counts(column, np.empty(0), None), 0))
                continue
            unlike = np.sum(column.is_unlike(values) * (1.0 if counts is None else counts))
            found.append(np.append(bin_counts(column, values, counts), unlike))
        return tuple(found)

    def _cells(self, column: Any) -> pd.Series:
        table = self.table
        names = [column.name for column in self.model.columns]
        if isinstance(column, str | Integral):
            if isinstance(table, pd.DataFrame) and self.model.named:
                names = [*map(str, table.columns)]
            position = position_of(column, names, "column")
            cells = column_at(table, position).rename(names[position])
        elif len(cells := pd.Series(to_series(column))) != len(table):
            raise ValueError(f"column must be a name, or {len(table)} values; got {len(cells)}.")
        return cells[self.kept].reset_index(drop=True)


def _model_columns(X: Any, model: Model) -> Any:
    """Without any further columns, which the model would refuse."""
    names = [column.name for column in model.columns]
    if model.named and is_frame(X) and set(names) <= set(frame := to_pandas(X)):
        return frame[names]
    return X


def _read_truth(model: Model, y: Any, kept: Flags) -> Floats:
    """The responses of the rows that are kept, with classes as indicators."""
    classes = list(model.response.classes)
    n_outputs = len(model.output_names)
    if not classes:
        y = vectors.by_name(y, model.response.names)
        truth = vectors.read_numbers(y, "y", len(kept)).reshape(len(kept), -1)[kept]
        if truth.shape[1] != (width := len(model.response.names)):
            raise ValueError(f"y must have {width} column(s), as in fit; got {truth.shape[1]}.")
        vectors.require_finite(truth, "y")
        return truth.repeat(n_outputs // width, axis=1)
    labels = pd.Series(vectors.read_labels(y, len(kept))[kept], dtype=object)
    codes = labels.map({label: code for code, label in enumerate(classes)}.get)
    if len(unknown := labels[codes.isna()]):
        raise ValueError(f"y holds {unknown.iloc[0]!r}, which is not among the classes {classes}.")
    return np.eye(len(classes))[codes.to_numpy(dtype=int), -n_outputs:]
