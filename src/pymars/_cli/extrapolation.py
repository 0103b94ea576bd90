"""Notice the rows that lie far outside what a model was trained on, or hold them to it."""

import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from pymars._cli.tables.names import counted
from pymars._data.cells import as_numbers
from pymars._data.inputs import encode
from pymars._model.model import Model
from pymars.exceptions import ExtrapolationWarning

_FAR = 0.1  # of the training range; new rows from the same source often stray a little


def clipped(model: Model) -> Model:
    columns = (
        replace(column, clipped=not (column.is_categorical or column.cycles), reach=None)
        for column in model.columns
    )
    return replace(model, columns=tuple(columns))


class FarRows:
    """A count that is kept over the parts of a table, so that there is one warning for all."""

    def __init__(self, model: Model) -> None:
        used = {j: model.columns[j] for j in model.used}
        self._columns = {
            j: column for j, column in used.items() if column.quantiles and not column.cycles
        }
        self._repeating = {j: column for j, column in used.items() if any(column.unseen)}
        self._off_cycle: Counter[str] = Counter()
        self._n_rows = 0
        self._by_column: Counter[int] = Counter()

    def count(self, X: pd.DataFrame) -> None:
        in_any = np.zeros(len(X), dtype=bool)
        for position, column in self._columns.items():
            far = column.is_beyond(as_numbers(X.iloc[:, position]), _FAR)
            self._by_column += Counter({position: int(far.sum())})
            in_any |= far
        self._n_rows += int(in_any.sum())
        for position, column in self._repeating.items():
            values = encode(X.iloc[:, [position]], [column])[:, 0]
            self._off_cycle += Counter({column.name: int(column.is_off_cycle(values).sum())})

    def warn(self, is_clipped: bool) -> None:
        for name, count in self._off_cycle.items():
            warnings.warn(
                f"Predicted {counted(count, 'row')} in a part of the cycle of {name!r} that "
                "training lacked.",
                ExtrapolationWarning,
                stacklevel=2,
            )
        if is_clipped or not self._n_rows:
            return
        counts = [(self._columns[j], count) for j, count in self._by_column.most_common()]
        where = ", ".join(f"{column.name!r} ({count:,})" for column, count in counts)
        if all(column.limits == (column.low, column.high) for column, _ in counts):
            outcome = "The model holds these inputs to that range."
        else:
            limit = ", as far as it trusts them" * any(column.clipped for column, _ in counts)
            outcome = (
                f"The model extends its straight lines there{limit}. To hold the inputs to that "
                "range, add --clip, or fit with --extrapolation clip."
            )
        warnings.warn(
            f"Predicted {counted(self._n_rows, 'row')} far outside the training range of {where}. "
            f"{outcome}",
            ExtrapolationWarning,
            stacklevel=2,
        )
