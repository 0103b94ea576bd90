"""`pymars evaluate`, `report` and `compare`, which show how saved models do on some rows."""

import io
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import pymars
from pymars._cli import matching, parts, rows, streams
from pymars._cli.tables.table import Table
from pymars._data.parts import OnePart
from pymars._estimators.evaluation import evaluation_of
from pymars._estimators.fitted import model_of
from pymars._inspection.evaluation import Evaluation, totals_section
from pymars._model.links import LOG

_PICTURES = "png", "svg", "pdf"


def evaluate(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model, arguments.data)
    with parts.cluster(arguments):
        model = model_of(estimator := rows.load(arguments.model))
        table = rows.open_for(model, arguments)
        names = table.find_all(arguments.by)
        given = rows.read(table, model, arguments, "evaluate", names)
        found = evaluation_of(estimator, given, arguments.weights is not None, arguments.horizon)
        summary = found._summary()
        groups = [totals_section(f"By {name}", found.by(name)) for name in names]
    summary = replace(summary, sections=(*summary.sections, *groups))
    streams.write([f"{summary}\n".encode()], arguments.output)


def report(arguments: Namespace) -> None:
    from pymars._report.page import render  # only this command needs Plotly

    inputs = arguments.model, arguments.data, arguments.training or arguments.data
    streams.check_output(arguments.output, *inputs)
    streams.refuse_terminal(arguments, "report.html")
    if arguments.bootstrap is None and arguments.groups is not None:
        raise ValueError("--groups needs --bootstrap.")
    with parts.cluster(arguments):
        model = model_of(estimator := rows.load(arguments.model))
        table, is_weighted = rows.open_for(model, arguments), arguments.weights is not None
        given = rows.read(table, model, arguments, "--weights" if is_weighted else None)
        has_y = all(given.results(lambda part: part.y is not None))
        found = evaluation_of(estimator, given, is_weighted) if has_y else None
        training: Evaluation | None = None
        if arguments.training is not None:
            table = rows.open_for(
                model, Namespace(**vars(arguments) | {"data": arguments.training})
            )
            trained_on = rows.read(table, model, arguments, "--training")
            training = evaluation_of(estimator, trained_on, is_weighted)
        resampled = None if arguments.bootstrap is None else _bootstrap(estimator, table, arguments)
        page = render(estimator, given, found, training, resampled, arguments.show_rows)
    streams.write([page.encode()], arguments.output)


def _bootstrap(estimator: Any, table: Table, arguments: Namespace) -> "pymars.Bootstrap":
    model = model_of(estimator)
    X, y, weights, offset, groups, _ = rows.in_memory(table, model, arguments, "--bootstrap")
    if groups is None and model.training.has_groups:
        raise ValueError("This model was fitted with a column's groups; name it with --groups.")
    return pymars.bootstrap(
        estimator, X, y, arguments.bootstrap, sample_weight=weights, offset=offset, groups=groups
    )


def compare(arguments: Namespace) -> None:
    names = arguments.first, arguments.second
    files = {name: Path(name) for name in names if Path(name).is_file() or name.endswith(".json")}
    if not files:
        raise ValueError(f"Neither {names[0]} nor {names[1]} is a saved model, and one must be.")
    for output in (arguments.output, arguments.plot):
        streams.check_output(output, arguments.data, *files.values())
    if arguments.plot and arguments.plot.suffix[1:].lower() not in _PICTURES:
        raise ValueError("--plot must name a .png, .svg or .pdf file.")
    estimators = {name: rows.load(path) for name, path in files.items()}
    models = [*map(model_of, estimators.values())]
    leader = max(models, key=lambda model: model.response.needs_offset)
    if leader.response.needs_offset or leader.response.link != LOG:  # or else it only weighs
        matching.check_offset(leader, arguments)
    table = streams.open_data(arguments, [n for m in models for n in matching.needed_names(m)])
    given = rows.read(table, leader, arguments, "compare")
    if not isinstance(given, OnePart):
        raise ValueError("compare needs the rows in memory: give one file, not a folder.")
    _, y, weights, offset, groups, _ = given.part
    table = table.where(table.frame.index.isin(y.index))

    X = table.frame[[]].copy()
    for model in models:
        own, needed = matching.read_inputs(table, model), matching.needed_names(model)
        X[needed] = own[needed]
        X = X.join(own.drop(columns=X.columns, errors="ignore"))
    first, second = (
        estimators[name] if name in files else table.complete(table.find(name), "prediction")
        for name in names
    )
    found = pymars.compare(first, second, X, y, sample_weight=weights, offset=offset, groups=groups)
    if arguments.plot:
        streams.write([_picture(found, arguments.plot.suffix[1:].lower())], arguments.plot)
    text = f"First: {names[0]}\nSecond: {names[1]}\n\n{found}\n"
    streams.write([text.encode()], arguments.output)


def _picture(found: "pymars.Comparison", kind: str) -> bytes:
    from matplotlib.figure import Figure  # slow to import

    figure, file = Figure((11, 4.2), layout="constrained"), io.BytesIO()
    pymars.plots.double_lift(found, ax=figure.add_subplot(1, 2, 1))
    pymars.plots.dislocation(found, ax=figure.add_subplot(1, 2, 2))
    figure.savefig(file, format=kind, dpi=150)
    return file.getvalue()
