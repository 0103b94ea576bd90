"""Find the table among the rows of a text file or a worksheet."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymars._cli.tables.cells import TEXT
from pymars._cli.tables.names import counted, loose
from pymars._cli.tables.numbers import read_number

HEADER_WITHIN = 100  # rows

_FOOTER_WITHIN = 30
_TOTAL = r"(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal)[.:]?"
_SUMMARIES = {"average", "mean", "median", "count", "min", "max"}
_ANY_TOTAL = r"(?:.* |sub-?)?totals?:?"


class Row(NamedTuple):
    number: int  # as an editor shows it
    cells: list[str]


class Header(NamedTuple):
    position: int
    n_wanted: int  # how many of the wanted names it holds


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> Header:
    """The first row with the most wanted names; titles and notes are narrower than the table."""
    keys = set(map(loose, wanted))
    top = [[loose(cell) for cell in row.cells if cell.strip()] for row in rows[:HEADER_WITHIN]]
    widest = max(map(len, top), default=0)
    ranks = []
    for cells in top:
        wide = 2 * len(cells) > widest
        ranks.append((len(keys.intersection(cells)), wide))
        if wide and len(cells) > 2 and 2 * sum(map(_is_number, cells)) > len(cells):
            break  # the data have begun, and a label there may equal a wanted name
    best = max(ranks, default=(0, False))
    return Header(ranks.index(best) if ranks else 0, best[0])


def take_header(
    rows: Iterator[Row], wanted: Collection[str], source: str, unit: str
) -> tuple[Row, Iterator[Row]]:
    """The header, and the rows below it. `unit` is what messages call a row."""
    top = list(islice(rows, HEADER_WITHIN))
    if not top:
        raise ValueError(f"{source} is empty.")
    start = find_header(top, wanted).position
    if start:
        warnings.warn(
            f"Skipped {counted(start, unit)} above the header, which is {unit} "
            f"{top[start].number}.",
            stacklevel=2,
        )
    return top[start], chain(top[start + 1 :], rows)


def as_body(rows: Iterable[Row], unit: str) -> pd.DataFrame:
    """Rows as a frame, indexed by their numbers. The cells that a short row lacks are null."""
    cells = dict(rows)
    columns = (pd.array(column, TEXT) for column in zip_longest(*cells.values()))
    return pd.DataFrame(dict(enumerate(columns)), pd.Index(list(cells), int, name=unit))


def as_table(header: Row, body: pd.DataFrame, source: str) -> pd.DataFrame:
    """The named columns of the body, without its empty rows and its totals."""
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    labels = _first_cells(body)
    unwanted = body.index.difference(labels.index).union(_footer(body, labels))
    body = _with_width(body.drop(unwanted) if len(unwanted) else body, len(names), source)
    for position, name in enumerate(names):
        if not name and (body[position].str.strip() != "").any():
            warnings.warn(f"Skipped column {position + 1}, which has no name.", stacklevel=2)
    return body.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]


def _is_number(cell: str) -> bool:
    return bool(read_number(cell).readings)


def _is_note(row: pd.Series, first_row: pd.Series) -> bool:
    """Whether a row is unlike the data: nearly empty, a summary, or without their numbers."""
    cells, data = ([c.strip() for c in own.dropna() if c.strip()] for own in (row, first_row))
    lacks_numbers = any(map(_is_number, data)) and not any(map(_is_number, cells))
    return 2 * len(cells) <= len(data) or lacks_numbers or loose(cells[0]).strip(":") in _SUMMARIES


def _first_cells(body: pd.DataFrame) -> pd.Series:
    """The first thing in each row that holds anything."""
    found, empty = [], np.ones(len(body), dtype=bool)
    for _, column in body.items():
        cells = (column if empty.all() else column[empty]).str.strip()
        filled = (cells != "").to_numpy(bool, na_value=False)
        found.append(cells if filled.all() else cells[filled])
        empty[empty] = ~filled
    return pd.concat(found).sort_index() if found else pd.Series([], dtype=TEXT)


def _footer(body: pd.DataFrame, labels: pd.Series) -> pd.Index:
    """The totals that end a table, with the notes below them. `labels` open its rows."""
    unit, rows = body.index.name, labels.index
    suspects = labels[labels.str.contains(_TOTAL, case=False)].str.lower()
    totals = suspects[suspects.str.fullmatch(_TOTAL)].drop_duplicates(keep=False)  # or a level
    end = len(rows)
    for position in reversed(range(2, len(rows))[-_FOOTER_WITHIN:]):
        if rows[position] in totals.index:
            end = position
        elif not _is_note(body.loc[rows[position]], body.loc[rows[0]]):
            break
    if len(footer := rows[end:]):
        below = f", and {counted(len(footer) - 1, unit)} below" * (len(footer) > 1)
        warnings.warn(f"Skipped the totals on {unit} {footer[0]}{below}.", stacklevel=3)
    if len(others := suspects[suspects.str.fullmatch(_ANY_TOTAL)].index.difference(footer)):
        warnings.warn(
            f"Read {counted(len(others), unit)} labelled as a total, from {unit} {others[0]}, as "
            "data. Delete any that add up other rows.",
            stacklevel=3,
        )
    return footer


def _with_width(body: pd.DataFrame, width: int, source: str) -> pd.DataFrame:
    """A separator too many or too few moves cells into the wrong columns."""
    unit = body.index.name
    if len(long := _first_cells(body.iloc[:, width:]).index):
        raise ValueError(
            f"{source}, {unit} {long[0]} has more cells than the header's {width}. Name every "
            "column, and put quotes round any cell that holds the separator."
        )
    body = body.set_axis(range(body.shape[1]), axis=1).reindex(columns=range(width)).astype(TEXT)
    if len(short := body.index[body[width - 1].isna()]):
        warnings.warn(
            f"Filled the end of {counted(len(short), unit)} with gaps, from {unit} {short[0]}, "
            f"for having fewer cells than the header's {width}.",
            stacklevel=3,
        )
    return body
