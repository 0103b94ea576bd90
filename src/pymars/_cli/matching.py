"""Read from a table what a saved model needs."""

import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from pymars._cli.tables.names import listed
from pymars._cli.tables.table import Table
from pymars._data.columns import Column
from pymars._model.links import LOG
from pymars._model.model import Model
from pymars.exceptions import InputWarning


def needed_names(model: Model) -> list[str]:
    """The inputs that the equation or its intervals read. A table may lack the others."""
    spreads = model.intervals.spreads if model.intervals else ()
    used = {j for equation in (model, *spreads) for j in equation.used}
    return [column.name for j, column in enumerate(model.columns) if j in used]


def check_offset(model: Model, arguments: Namespace) -> None:
    given = [f"--{option}" for option in ("offset", "exposure") if vars(arguments)[option]]
    if arguments.exposure and model.response.link != LOG:
        raise ValueError("--exposure needs a model with a log link.")
    if model.response.needs_offset and not given:
        other = ", or that of the exposure with --exposure" * (model.response.link == LOG)
        raise ValueError(
            f"This model was fitted with an offset; name its column with --offset{other}."
        )
    if given and not model.response.needs_offset:
        raise ValueError(f"This model was fitted without an offset, so it takes no {given[0]}.")


def read_offset(table: Table, arguments: Namespace) -> Any:
    if arguments.exposure is not None:
        return table.logged(arguments.exposure)
    return None if arguments.offset is None else table.complete(arguments.offset, "offset")


def read_inputs(table: Table, model: Model, every: bool = False) -> pd.DataFrame:
    """The model's columns in its own order, matched by name. A new search needs `every` one."""
    needed = set(needed_names(model))
    unused = pd.Series(np.nan, table.frame.index)
    columns = [
        _read_input(table, column) if every or column.name in needed else unused
        for column in model.columns
    ]
    names = [column.name for column in model.columns] if model.named else range(len(columns))
    return pd.concat(columns, axis=1, keys=names)


def _read_input(table: Table, column: Column) -> pd.Series:
    cells = table.like(column)
    if column.is_categorical:
        known = dict(column.merged)
        respelled = table.respelled(column.name, cells).items()
        guessed = {
            text: level for text, level in respelled if level in column.levels and text not in known
        }
        if guessed:
            warnings.warn(
                f"In {column.name!r}, read {listed([*guessed], 3)} as "
                f"{listed([*guessed.values()], 3)}, which an exported model would not.",
                InputWarning,
                stacklevel=2,
            )
    elif column.content == "number" and cells.dtype.kind == "m":
        raise ValueError(
            f"{table.source} has durations in {column.name!r}, but the model takes numbers there. "
            "Give numbers in the unit of its training rows, or fit it again."
        )
    return cells
