"""Find the table among the rows of a text file or a worksheet."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from pymars._cli.tables.names import counted, loose
from pymars._cli.tables.numbers import read_number

Row = tuple[int, list[str]]  # its number as an editor shows it, and its cells

HEADER_WITHIN = 100  # rows
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal"}


class Header(NamedTuple):
    position: int
    n_wanted: int  # how many of the wanted names it holds


def filled(rows: Iterable[Row]) -> list[Row]:
    """The rows that hold anything."""
    return [row for row in rows if any(map(str.strip, row[1]))]


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> Header:
    """The first row with the most wanted names; titles and notes are narrower than the table."""
    keys = set(map(loose, wanted))
    top = [[loose(cell) for cell in cells if cell.strip()] for _, cells in rows[:HEADER_WITHIN]]
    widest = max(map(len, top), default=0)
    ranks = []
    for cells in top:
        wide = 2 * len(cells) > widest
        ranks.append((len(keys.intersection(cells)), wide))
        if wide and len(cells) > 2 and 2 * sum(map(_is_number, cells)) > len(cells):
            break  # the data have begun, and a label there may equal a wanted name
    best = max(ranks, default=(0, False))
    return Header(ranks.index(best) if ranks else 0, best[0])


def as_frame(rows: Sequence[Row], wanted: Collection[str], source: str, unit: str) -> pd.DataFrame:
    """The cells below the header, as text. The index, named `unit`, holds the rows' numbers."""
    if not rows:
        raise ValueError(f"{source} is empty.")
    start = find_header(rows, wanted).position
    header, body = [cell.strip() for cell in rows[start][1]], rows[start + 1 :]
    if start:
        warnings.warn(
            f"Skipped {counted(start, unit)} above the header, which is {unit} {rows[start][0]}.",
            stacklevel=2,
        )
    while not header[-1]:
        header.pop()
    if body and _is_total(body):
        warnings.warn(f"Skipped the totals on {unit} {body[-1][0]}.", stacklevel=2)
        body = body[:-1]
    _check_widths(body, len(header), source, unit)
    padding = [""] * len(header)
    frame = pd.DataFrame(
        [(cells + padding)[: len(header)] for _, cells in body],
        index=pd.Index([number for number, _ in body], name=unit),
        columns=header,
        dtype=object,
    )
    for position, name in enumerate(header):
        if not name and any(map(str.strip, frame.iloc[:, position])):
            warnings.warn(f"Skipped column {position + 1}, which has no name.", stacklevel=2)
    return frame.loc[:, [bool(name) for name in header]]


def _is_number(cell: str) -> bool:
    return bool(read_number(cell).readings)


def _is_total(body: Sequence[Row]) -> bool:
    """Whether the last row opens with a word for a total, which no other row has there."""
    cells = body[-1][1]
    position = next(j for j, cell in enumerate(cells) if cell.strip())
    label = cells[position]
    return (
        len(body) > 2
        and loose(label).removesuffix(":") in _TOTALS
        and all(above[position : position + 1] != [label] for _, above in body[:-1])
    )


def _check_widths(body: Sequence[Row], width: int, source: str, unit: str) -> None:
    """A separator too many or too few moves cells into the wrong columns."""
    for number, cells in body:
        if any(map(str.strip, cells[width:])):
            raise ValueError(
                f"{source}, {unit} {number} has more cells than the header's {width}. Name every "
                "column, and put quotes round any cell that holds the separator."
            )
    short = [number for number, cells in body if len(cells) < width]
    if short:
        warnings.warn(
            f"Filled the end of {counted(len(short), unit)} with gaps, from {unit} {short[0]}, "
            f"for having fewer cells than the header's {width}.",
            stacklevel=3,
        )
