"""`pymars edit`: change a saved model's terms, override its effects, or put it in bands."""

import math
from argparse import Namespace
from dataclasses import replace
from typing import Any

import pandas as pd

import pymars
from pymars._cli import rows, streams
from pymars._cli.tables import names
from pymars._data.columns import as_datetime
from pymars._estimators.edits import DEFAULT_BANDS
from pymars._estimators.fitted import model_of, with_model
from pymars._model.model import Model
from pymars._model.parsing import TermReader


def edit(arguments: Namespace) -> None:
    streams.check_output(arguments.output, arguments.model, arguments.data)
    is_named = model_of(saved := pymars.load(arguments.model)).named
    model = model_of(estimator := rows.by_name(saved))
    edits = _edits(model, arguments)
    table = rows.open_for(model, arguments)
    X, y, weights, offset, groups, _ = rows.in_memory(table, model, arguments, "edit")
    extras = {"sample_weight": weights, "offset": offset, "groups": groups}
    if any(edits.values()) or not arguments.bands:
        estimator = estimator.refit(X, y, **edits, **extras)
    if arguments.bands:
        estimator = estimator.banded(X, y, _bands(model_of(estimator), arguments.bands), **extras)

    ending = "To keep this model, add --output edited.json."
    if arguments.output is not None:
        with_model(estimator, replace(model_of(estimator), named=is_named)).save(arguments.output)
        ending = f"Saved the model to {arguments.output}."
    summary = estimator.summary()
    print(replace(summary, sections=summary.sections[:2]), ending, sep="\n\n")


def _edits(model: Model, arguments: Namespace) -> dict[str, Any]:
    """As `refit` takes them."""
    if arguments.round and arguments.move:
        raise ValueError("--round and --move cannot be combined; do one, and then the other.")
    if arguments.ratios and not (arguments.fix and model.response.link.is_of_ratios):
        raise ValueError("--ratios needs --fix, and a model with a log or a logit link.")
    moves: dict[str, Any] = {}
    for text in arguments.move:
        name, pairs = _pairs(model, text, "--move", "COL=OLD:NEW")
        moves.setdefault(name, {}).update(
            {
                _value(model, name, old, "--move"): _value(model, name, new, "--move")
                for old, new in pairs
            }
        )
    overrides = [_override(model, text, arguments.ratios) for text in arguments.fix]
    if len(fix := dict(overrides)) < len(overrides):
        raise ValueError("--fix names one term or column twice; give all its values in one option.")
    knots = "round" if arguments.round else moves or None
    return {"drop": arguments.drop_terms, "add": arguments.add, "knots": knots, "fix": fix}


def _override(model: Model, text: str, are_ratios: bool) -> tuple[str, Any]:
    def effect(written: str) -> float:
        try:
            return math.log(float(written)) if are_ratios else float(written)
        except ValueError:
            wanted = "a ratio above 0" if are_ratios else "a number"
            raise ValueError(f"--fix {text!r} needs {wanted}, not {written!r}.") from None

    term, _, coefficient = text.rpartition("=")
    if term and ":" not in coefficient:
        return term.strip(), effect(coefficient)
    name, pairs = _pairs(model, text, "--fix", "TERM=COEFFICIENT or COL=VALUE:EFFECT,VALUE:EFFECT")
    return name, {_value(model, name, value, "--fix"): effect(amount) for value, amount in pairs}


def _bands(model: Model, texts: list[str]) -> dict[str, Any]:
    usual, own = DEFAULT_BANDS, dict[str, Any]()
    for text in texts:
        name, _, given = (part.strip() for part in text.rpartition("="))
        if not (name or given.isdecimal()):
            raise ValueError(f"--bands takes N, COL=N or COL=EDGE,EDGE; got {text!r}.")
        if not name:
            usual = int(given)
            continue
        name, edges = _input(model, name), filter(None, given.split(","))
        own[name] = (
            int(given) if given.isdecimal() else [_value(model, name, x, "--bands") for x in edges]
        )
    return {model.columns[j].name: usual for j in model.used} | own


def _pairs(model: Model, text: str, option: str, form: str) -> tuple[str, list[tuple[str, str]]]:
    name, _, listed = text.partition("=")
    pairs = [item.rpartition(":")[::2] for item in listed.split(",")]
    if not all(left.strip() and right.strip() for left, right in pairs):
        raise ValueError(f"{option} takes {form}; got {text!r}.")
    return _input(model, name), [(left.strip(), right) for left, right in pairs]


def _input(model: Model, name: str) -> str:
    return names.find(name.strip(), [column.name for column in model.columns], "The model")


def _value(model: Model, name: str, text: str, option: str) -> Any:
    """One value of an input, as Python would pass it."""
    column = model.columns[j := model.position(name, option)]
    if column.is_categorical or text == "<missing>":
        return text
    if column.kind == "boolean" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    value = TermReader(model.columns, option).value(j, text)
    return pd.Timestamp(as_datetime(value)) if column.kind == "date" else value
