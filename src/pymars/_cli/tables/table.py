"""A table from a file, whose columns can be read for a fit or for a fitted model."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pymars._cli.tables import names
from pymars._cli.tables.cells import Cells
from pymars._cli.tables.notation import CellError, Notation
from pymars._core.cells import kind_of
from pymars._model.columns import Column


@dataclass(frozen=True)
class Table:
    """Rows in memory. Text columns are ours to interpret; typed ones are taken as they are."""

    source: str  # how messages refer to the file
    frame: pd.DataFrame  # the index holds line or row numbers, and its name says which
    notation: Notation
    typed: bool = False  # the format has types, so digits stored as text were meant as text

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return names.find(name, self.names, self.source)

    def find_all(self, lists: Iterable[str]) -> list[str]:
        """The columns in lists such as `age,height`. A name may itself have a comma."""
        split = ([own] if names.matches(own, self.names) else own.split(",") for own in lists)
        return list(dict.fromkeys(self.find(name) for own in split for name in own))

    def parts(self) -> Iterator["Table"]:
        """The rows in order, in pieces that fit in memory."""
        yield self

    def inferred(self, name: str, override: str) -> Any:
        """A column as whatever it seems to be. `override` is the option to say otherwise."""

        def read(cells: Cells) -> pd.Series:
            column = cells.inferred(override)
            if column.dtype == float and cells.has_leading_zeros():
                if self.typed:
                    return cells.levels()
                warnings.warn(
                    f"Read {name!r} as numbers despite its leading zeros. If they are codes, use "
                    f"{override}.",
                    stacklevel=2,
                )
            return column

        return self._if_text(name, read)

    def numbers(self, name: str) -> Any:
        return self._if_text(name, Cells.numbers)

    def levels(self, name: str, merge: bool) -> Any:
        return self._if_text(name, lambda cells: cells.levels(merge))

    def labels(self, name: str) -> Any:
        """Classes, in a column that has no gaps."""
        return self._if_text(name, lambda cells: cells.levels().infer_objects())

    def like(self, column: Column) -> pd.Series:
        """A model's input, read as it was in training whatever these few rows look like."""
        name = column.name
        if column.is_categorical:
            return self._read(name, lambda cells: cells.known_levels(column.levels))
        if column.kind == "boolean":
            return self._if_text(name, Cells.booleans)
        return self._if_text(name, Cells.dates if column.kind == "date" else Cells.numbers)

    def complete(self, name: str, role: str) -> Any:
        """A column of numbers that can have no gaps, such as the weights."""
        column = self.numbers(name)
        gaps = column.index[column.isna()]
        if len(gaps):
            raise ValueError(
                f"{self.source}, {gaps.name} {gaps[0]} has no {role} in {name!r}; fill that cell."
            )
        return column

    def where(self, kept: Any) -> "Table":
        return replace(self, frame=self.frame[kept])

    def _if_text(self, name: str, read: Callable[[Cells], pd.Series]) -> Any:
        column = self.frame[self.find(name)]
        is_text = kind_of(column) == "category" and column.dtype != "category"
        return self._read(name, read) if is_text else column

    def _read(self, name: str, read: Callable[[Cells], pd.Series]) -> pd.Series:
        cells = Cells(self.frame[self.find(name)], self.notation)
        try:
            return read(cells)
        except CellError as error:
            raise ValueError(
                f"{self.source}, {cells.locate(error.text)}: {error.text!r} in column {name!r} "
                f"{error}."
            ) from None


class Folder(Table):
    """Rows in a lazy Dask frame. No one place sees a whole column, so its stored type stands."""

    def parts(self) -> Iterator[Table]:
        first = 1
        for partition in self.frame.to_delayed():
            frame = partition.compute()
            if len(frame):
                rows = pd.RangeIndex(first, first + len(frame), name="row")
                yield Table(self.source, frame.set_axis(rows), replace(self.notation, cells=frame))
                first = rows.stop

    def complete(self, name: str, role: str) -> Any:
        return self.numbers(name)  # the estimator reports gaps as it meets them

    def _if_text(self, name: str, read: Callable[[Cells], pd.Series]) -> Any:
        return self.frame[self.find(name)]
