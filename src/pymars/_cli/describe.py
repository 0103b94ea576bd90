"""Say how each column was read."""

import pandas as pd

from pymars._cli.problem import Roles
from pymars._cli.tables.names import counted
from pymars._data.columns import Column
from pymars._data.levels import named
from pymars._data.notation import as_datetime
from pymars._inspection.layout import Section
from pymars._model.model import Model

_LEVELS_SHOWN = 5


def columns_read(model: Model, roles: Roles) -> Section:
    rows = [[_printable(column.name), column.kind, _contents(column)] for column in model.columns]
    others = [(roles.target, "target"), (roles.weights, "weights"), (roles.offset, "offset")]
    others += [(name, "left out") for name in roles.dropped]
    rows += [[_printable(name), role, ""] for name, role in others if name is not None]
    return Section("Columns", rows, "<<<")


def _contents(column: Column) -> str:
    in_days = "; in days" if column.timed == "duration" and not column.is_categorical else ""
    zone = "; with a time zone" if column.zone else ""
    return _values(column) + in_days + zone + ("; has gaps" if column.has_gaps else "")


def _values(column: Column) -> str:
    if column.is_categorical:
        levels = [_printable(str(level)) for level in column.levels if level is not None]
        shown = ", ".join(levels[:_LEVELS_SHOWN])
        if len(levels) > _LEVELS_SHOWN:
            shown += ", ..."
        return f"{counted(len(levels), 'level')}: {shown}" if levels else "no level occurs twice"
    ends = column.low, column.high
    if column.kind == "date":
        texts = [str(as_datetime(end).date()) for end in ends]
    elif column.timed == "duration":
        texts = [str(length) for length in named(pd.Series(pd.to_timedelta(ends, unit="D")))]
    elif column.kind == "boolean":
        texts = [str(bool(end)).lower() for end in ends]
    else:
        texts = [f"{end:.10g}" for end in ends]
    if len(set(texts)) == 2:
        return (" or " if column.kind == "boolean" else " to ").join(texts)
    # A model describes a column of nothing but gaps as a constant.
    return "one value at most" if column.has_gaps else f"only {texts[0]}"


def _printable(text: str) -> str:
    """Line breaks and colour codes in the user's text would wreck the layout."""
    return text if text.isprintable() else repr(text)
