"""Find the table among the rows of a text file or a worksheet."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymars._cli.tables.cells import TEXT, TextColumn
from pymars._cli.tables.names import counted, listed, loose
from pymars._cli.tables.notation import CellError, Conventions, read_number
from pymars._numeric.arrays import Flags, Floats
from pymars.exceptions import InputWarning

HEADER_WITHIN = 100  # rows

_FOOTER_WITHIN = 30
_LONG = 20_000  # rows, beyond which the numbers are added up only on some sign of a total
_TOTAL = r"(?:(?:grand )?totals?|sum|summe|gesamt|totale|totaal)[.:]?"
_SUMMARIES = {"average", "mean", "median", "count", "min", "max"}
_ANY_TOTAL = r"(?:.* |sub-?)?totals?:?"
_MAYBE_TOTAL = rf"\b(?:sub)?{_TOTAL}\b|^(?:all|overall)\b"
_SUBTOTALS = 100  # the most that a total can span, unless it starts at the top


class Row(NamedTuple):
    number: int  # as an editor shows it
    cells: list[str]


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> tuple[int, int]:
    """The position of the first row with the most wanted names, and how many it has."""
    keys = set(map(loose, wanted))
    top = [[loose(cell) for cell in row.cells if cell.strip()] for row in rows[:HEADER_WITHIN]]
    widest = max(map(len, top), default=0)
    ranks = []
    for cells in top:
        wide = 2 * len(cells) > widest  # titles and notes are narrower than the table
        ranks.append((len(keys.intersection(cells)), wide))
        if wide and len(cells) > 2 and 2 * sum(map(_is_number, cells)) > len(cells):
            break  # the data have begun, and a label there may equal a wanted name
    best = max(ranks, default=(0, False))
    return ranks.index(best) if ranks else 0, best[0]


def take_header(
    rows: Iterator[Row], wanted: Collection[str], source: str, unit: str
) -> tuple[Row, Iterator[Row]]:
    """The header, and the rows below it. `unit` is what messages call a row."""
    top = list(islice(rows, HEADER_WITHIN))
    if not top:
        raise ValueError(f"{source} is empty.")
    start, _ = find_header(top, wanted)
    if start:
        warnings.warn(
            f"Skipped {counted(start, unit)} above the header, which is {unit} "
            f"{top[start].number}.",
            InputWarning,
            stacklevel=2,
        )
    return top[start], chain(top[start + 1 :], rows)


def as_body(rows: Iterable[Row], unit: str) -> pd.DataFrame:
    """Rows as a frame, indexed by their numbers. The cells that a short row lacks are null."""
    cells = dict(rows)
    columns = (pd.array(column, TEXT) for column in zip_longest(*cells.values()))
    return pd.DataFrame(dict(enumerate(columns)), pd.Index(list(cells), int, name=unit))


def as_table(header: Row, body: pd.DataFrame, notation: Conventions, source: str) -> pd.DataFrame:
    """The named columns of the body, without its empty rows and its totals."""
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    labels = _first_cells(body)
    unwanted = body.index.difference(labels.index).union(_totals(body, labels, notation))
    body = _with_width(body.drop(unwanted) if len(unwanted) else body, len(names), source)
    for position, name in enumerate(names):
        if not name and (body[position].str.strip() != "").any():
            warnings.warn(
                f"Skipped column {position + 1}, which has no name.", InputWarning, stacklevel=2
            )
    return body.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]


def _is_number(cell: str) -> bool:
    return bool(read_number(cell).readings)


def _is_note(row: pd.Series, first_row: pd.Series) -> bool:
    """Whether a row is unlike the data: nearly empty, a summary, or without their numbers."""
    cells, data = ([c.strip() for c in line.dropna() if c.strip()] for line in (row, first_row))
    lacks_numbers = any(map(_is_number, data)) and not any(map(_is_number, cells))
    return 2 * len(cells) <= len(data) or lacks_numbers or loose(cells[0]).strip(":") in _SUMMARIES


def _first_cells(body: pd.DataFrame) -> pd.Series:
    """The first thing in each row that holds anything."""
    found = pd.Series(None, body.index, TEXT)
    for _, column in body.items():
        if found.hasnans:
            found = found.fillna(column.str.strip().replace("", None))
    return found.dropna()


def _totals(body: pd.DataFrame, labels: pd.Series, notation: Conventions) -> pd.Index:
    """The rows that sum others, and any footer that starts at a total. `labels` open the rows."""
    unit, rows = body.index.name, labels.index
    suspects = labels[labels.str.contains(_MAYBE_TOTAL, case=False)].str.lower()
    named = suspects[suspects.str.fullmatch(_TOTAL)].drop_duplicates(keep=False)  # or a level
    totals = _sums(body, notation, is_expected=len(suspects) > 0)
    end = len(rows)
    for position in reversed(range(2, len(rows))[-_FOOTER_WITHIN:]):
        if rows[position] in totals or rows[position] in named.index:
            end = position
        elif not _is_note(body.loc[rows[position]], body.loc[rows[0]]):
            break
    if totals := sorted({*totals, *rows[end : end + 1].tolist()}):
        n_notes = len(rows[end:].difference(totals))
        place = f"{unit if len(totals) == 1 else unit + 's'} {listed(totals)}"
        below = f", and {counted(n_notes, unit)} below" if n_notes else ""
        warnings.warn(f"Skipped the totals on {place}{below}.", InputWarning, stacklevel=3)
    skipped = rows[end:].union(pd.Index(totals, int))
    if len(others := suspects[suspects.str.fullmatch(_ANY_TOTAL)].index.difference(skipped)):
        warnings.warn(
            f"Read {counted(len(others), unit)} labelled as a total, from {unit} {others[0]}, as "
            "data, since the rows above do not add up to that.",
            InputWarning,
            stacklevel=3,
        )
    return skipped


def _numbers(body: pd.DataFrame, notation: Conventions) -> pd.DataFrame:
    """The columns that are mostly numbers, with a gap for any other cell."""
    columns = {}
    for position, column in body.items():
        top = [*filter(None, column.head(HEADER_WITHIN).dropna().str.strip())]
        if 2 * sum(map(_is_number, top)) >= len(top):
            with suppress(CellError):  # which is raised again if the column is needed
                columns[position] = TextColumn(column, notation).numbers()
    return pd.DataFrame(columns, body.index, dtype=float)


def _sums(body: pd.DataFrame, notation: Conventions, is_expected: bool) -> list[int]:
    """The rows whose numbers add up those of other rows."""
    if len(body) > _LONG and not is_expected:
        top, end = (_numbers(rows, notation) for rows in (body[:1000], body[-_FOOTER_WITHIN:]))
        if not end.max().gt(top.sum()).any():
            return []
    numbers = _numbers(body, notation).dropna(how="all")
    rows = numbers.index
    is_level = (body.eq(body.shift()) | body.eq(body.shift(-1))).fillna(False)  # as in a run of All
    has_label = body.apply(lambda cells: cells.str.contains(_MAYBE_TOTAL, case=False, na=False))
    is_labelled = (has_label & ~is_level).any(axis=1)
    if len(rows) and is_labelled[rows[0]]:  # a total may head the table instead
        rows = np.roll(rows, -1)
    values = numbers.loc[rows].fillna(0).to_numpy()
    return rows[_summing(values, is_labelled[rows].to_numpy(bool))].tolist()


def _summing(values: Floats, is_labelled: Flags) -> list[int]:
    """The rows that add up the data above them, from the top or from an earlier such row.

    Without a label a row must match more closely and over more cells, since small counts add up
    by chance, as do numbers that double or have both signs.
    """
    is_unsigned = (values >= 0).all(axis=0)
    three_above = pd.DataFrame(values).shift().rolling(3, min_periods=2).sum().to_numpy()
    is_suspect = is_labelled | (3 * (values > 0.99 * three_above).sum(axis=1) >= values.shape[1])
    is_suspect[-1:] = True
    tallies = np.stack([values, values != 0], axis=1)  # to add up, and to count, each column
    above = tallies.cumsum(axis=0) - tallies
    bases = np.zeros((1, *tallies.shape[1:]))  # what to take from `above`, for each possible start
    totals: list[int] = []
    for row in np.flatnonzero(is_suspect).tolist():
        cells = values[row]
        sums, counts = (above[row] - bases).swapaxes(0, 1)
        tolerance = np.where(is_labelled[row] & (counts > 1), 1e-2, 1e-4)  # for rounded cells
        is_equal = abs(sums - cells) < tolerance * abs(cells)
        if not is_labelled[row]:
            is_equal &= is_unsigned & (row - 1 in totals[-1:] or cells > 2 * values[row - 1])
            is_small_count = (cells < 100) & (cells % 1 == 0)
            is_equal &= ~is_small_count | (is_equal.sum(axis=1, keepdims=True) > 1)
        n_added = (counts * is_equal).sum(axis=1).max()
        n_filled = np.count_nonzero(cells)
        if n_added >= (max(1, n_filled) if is_labelled[row] else max(6, 3 * n_filled)):
            totals.append(row)
            bases = np.vstack([bases[:1], bases[1:][-_SUBTOTALS:], above[[row]]]) + tallies[row]
    return totals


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
            InputWarning,
            stacklevel=3,
        )
    return body
