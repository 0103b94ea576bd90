"""`pymars summary` and `export`, which show a saved model in one form or another."""

from argparse import Namespace
from typing import Any

import pymars
from pymars._cli import matching, streams
from pymars._cli.arguments import DEFAULT_TABLE
from pymars._estimators.fitted import model_of
from pymars.export._rating import with_text_levels

# For each of the exporters' options, its flag and the formats that take it.
_OPTIONS = {
    "table": ("--table", ["sql"]),
    "dialect": ("--dialect", ["sql"]),
    "reasons": ("--reasons", ["sql"]),
    "gradient": ("--gradient", ["python", "c"]),
    "scale": ("--points", ["sql", "workbook", "rating-table"]),
    "merge": ("--no-merge", ["rating-table"]),
    "exposure": ("--exposure", ["sql", "python", "c", "excel", "onnx", "workbook"]),
}


def summary(arguments: Namespace) -> None:
    print(pymars.load(arguments.model).summary())


def export(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model)
    options = {}
    for name, (flag, formats) in _OPTIONS.items():
        if (value := vars(arguments)[name]) is not None:
            if arguments.to not in formats:
                raise ValueError(f"{flag} needs {' or '.join(f'--to {one}' for one in formats)}.")
            options[name] = value
    if arguments.to == "sql":
        options.setdefault("table", DEFAULT_TABLE)
    if arguments.to == "onnx":
        streams.refuse_terminal(arguments, "model.onnx")
    estimator = pymars.load(arguments.model)
    if arguments.to == "rating-table":
        _rating_table(estimator, arguments)
        return
    matching.check_offset(model_of(estimator), arguments)
    if arguments.to == "workbook":
        if arguments.output is None:
            raise ValueError("A workbook is a file; add --output model.xlsx.")
        pymars.export.to_workbook(estimator, arguments.output, offset=arguments.offset, **options)
        return
    exporter = getattr(pymars.export, f"to_{arguments.to}")
    result = exporter(estimator, offset=arguments.offset, **options)
    if isinstance(result, str):
        streams.write([f"{result.rstrip()}\n".encode()], arguments.output)
    else:
        streams.write([result.SerializeToString()], arguments.output)


def _rating_table(estimator: Any, arguments: Namespace) -> None:
    if arguments.offset is not None:
        raise ValueError("A rating table gives rates at an offset of 0, so it takes no --offset.")
    as_bytes = streams.writer_for(arguments.output, "rates")
    merge = arguments.merge is None
    table = pymars.export.to_rating_table(estimator, scale=arguments.scale, merge=merge)
    streams.write(as_bytes([with_text_levels(table)]), arguments.output)
