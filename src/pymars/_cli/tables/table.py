"""A table from a file, whose columns can be read for a fit or for a fitted model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from pymars._cli.tables import names
from pymars._cli.tables.cells import TEXT, TextColumn
from pymars._cli.tables.notation import CellError, Conventions
from pymars._data.cells import content_of
from pymars._data.columns import Column
from pymars._data.levels import TIMED, levels_of
from pymars._data.parts import Given, OnePart, Parts
from pymars._data.survey import parts_of


@dataclass(frozen=True)
class Table:
    """Rows in memory. Text columns are ours to interpret; typed ones are taken as they are."""

    source: str  # how messages refer to the file
    frame: pd.DataFrame  # the index holds line or row numbers, and its name says which
    notation: Conventions
    categoricals: Mapping[str, pd.CategoricalDtype] = field(default_factory=dict)  # as stored
    index: Sequence[str] = ()  # the columns that pandas stored as its index
    position: int = 0  # among the pieces of a folder

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return names.find(name, self.names, self.source)

    def find_all(self, lists: Iterable[str]) -> list[str]:
        """The columns in lists such as `age,height`. A name may itself have a comma."""
        split = (
            [listed] if names.matches(listed, self.names) else listed.split(",") for listed in lists
        )
        return list(dict.fromkeys(self.find(name) for listed in split for name in listed))

    def parts(self) -> Iterator["Table"]:
        """The rows in order, in pieces that fit in memory."""
        yield self

    def in_parts(self) -> Parts:
        """The same pieces, each a table, for work that can take them in any order."""
        return OnePart(self)

    def inferred(self, name: str, override: str) -> Any:
        """A column as whatever it seems to be. `override` is the option to say otherwise."""
        return self._if_text(name, lambda cells: cells.inferred(override))

    def amounts(self, name: str) -> Any:
        return self._if_text(name, TextColumn.amounts)

    def levels_as_written(self, name: str) -> Any:
        return self._if_text(name, TextColumn.levels_as_written)

    def labels(self, name: str) -> Any:
        return self._if_text(name, TextColumn.classes)

    def like(self, column: Column) -> pd.Series:
        """A model's input, read as it was in training whatever these few rows look like."""
        if column.is_categorical and not column.timed:
            cells = self.frame[self.find(column.name)]
            if cells.dtype != TEXT:
                if content_of(cells) in TIMED:
                    return cells
                codes, levels = levels_of(cells)
                texts = pd.array([None if level is None else str(level) for level in levels], TEXT)
                cells = pd.Series(texts[codes], cells.index)
            return TextColumn(cells, self.notation).known_levels(column)
        if column.content == "duration" and column.is_categorical:
            return self._if_text(column.name, TextColumn.durations)
        readers = {"boolean": TextColumn.booleans, "date": TextColumn.dates}
        return self._if_text(column.name, readers.get(column.content, TextColumn.amounts))

    def respelled(self, name: str, levels: Any) -> dict[str, str]:
        """The cells of a column that were read, in `levels`, as some other text."""
        cells = self.frame[self.find(name)]
        if cells.dtype != TEXT or levels.dtype.kind != "O":
            return {}
        firsts = ~cells.duplicated() & cells.notna()
        pairs = zip(cells[firsts].tolist(), levels[firsts].tolist(), strict=True)
        return {text: level for text, level in pairs if isinstance(level, str) and text != level}

    def complete(self, name: str, role: str) -> Any:
        """A column of numbers that can have no gaps, such as the weights."""
        column = self.amounts(name)
        if len(gaps := column.index[column.isna()]):
            raise ValueError(
                f"{self.source}, {gaps.name} {gaps[0]} has no {role} in {name!r}; fill that cell."
            )
        return column

    def logged(self, name: str) -> Any:
        """An exposure as an offset."""
        column = self.complete(name, "exposure")
        if len(empty := column.index[column <= 0]):
            raise ValueError(
                f"{self.source}, {empty.name} {empty[0]} has an exposure of 0 or less in {name!r}; "
                "correct or remove that row."
            )
        return np.log(column)

    def where(self, kept: Any) -> "Table":
        return replace(self, frame=self.frame[kept])

    def _if_text(self, name: str, read: Callable[[TextColumn], Any]) -> Any:
        column = self.frame[self.find(name)]
        if column.dtype != TEXT:
            return column
        cells = TextColumn(column, self.notation)
        try:
            return read(cells)
        except CellError as error:
            place = f"{self.source}, {cells.locate(error.text)}"
            raise ValueError(f"{place}: {error.text!r} in column {name!r} {error}.") from None


class Folder(Table):
    """Rows in a lazy Dask frame. No one place sees a whole column, so no spellings are merged."""

    def parts(self) -> Iterator[Table]:
        first = 1
        for partition in self.frame.to_delayed():
            frame = partition.compute()
            if len(frame):
                rows = pd.RangeIndex(first, first + len(frame), name="row")
                yield _piece(Given(frame.set_axis(rows)), self.source, self.notation)
                first = rows.stop
        if first == 1:
            raise ValueError(f"{self.source} has no rows.")

    def in_parts(self) -> Parts:
        return parts_of(Given(self.frame)).map(_piece, self.source, self.notation)

    def inferred(self, name: str, override: str) -> Any:
        is_text = self.frame[name].dtype == TEXT
        kinds = self.in_parts().results(Table._if_text, name, TextColumn.kind) if is_text else []
        kind = "codes" if "codes" in kinds else mode([*filter(None, kinds), "words"])
        if kind in ("codes", "words"):
            return self.frame[name]
        return self._if_text(name, lambda cells: cells.inferred(override, kind))

    def levels_as_written(self, name: str) -> Any:
        return self.frame[name]

    labels = levels_as_written

    def respelled(self, name: str, levels: Any) -> dict[str, str]:
        return {}

    def complete(self, name: str, role: str) -> Any:
        return self.amounts(name)  # the estimator reports gaps as it meets them

    def logged(self, name: str) -> Any:
        def convert(part: pd.DataFrame) -> pd.Series:
            return _piece(Given(part), self.source, self.notation).logged(name)

        return self.frame.map_partitions(convert, meta=(name, float))

    def _if_text(self, name: str, read: Callable[[TextColumn], Any]) -> Any:
        def convert(part: pd.DataFrame) -> pd.Series:
            return _piece(Given(part), self.source, self.notation)._if_text(name, read)

        if self.frame[name].dtype != TEXT:
            return self.frame[name]
        meta = convert(self.frame.partitions[0].compute())[:0]
        return self.frame.map_partitions(convert, meta=meta)


def _piece(given: Given, source: str, notation: Conventions) -> Table:
    return Table(source, given.X, replace(notation, cells=given.X), position=given.position)
