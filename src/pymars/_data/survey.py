"""A first look at the training data. Surveys of parts merge, so Dask partitions can take them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymars._data import vectors
from pymars._data.cells import NO_ZONE, Kind, Timed, content_of, is_collection, zone_of
from pymars._data.columns import positions_of
from pymars._data.inputs import (
    Inputs,
    column_at,
    column_kind,
    column_names,
    read_inputs,
)
from pymars._data.levels import Level, levels_of, named
from pymars._data.parts import Given, OnePart, Parts
from pymars._numeric.arrays import Flags, Floats

MAX_LEVELS = 20_000  # the commonest are kept; the rest are pooled with the rare ones
_MAX_TALLY = MAX_LEVELS  # levels that a partition reports, so that an identifier stays put

Tally = dict[Any, Floats]  # for each value, the number of rows and their total weight
ReadResponse = Callable[[Any, int, Flags | slice], NDArray[Any]]  # y, its length, the rows to keep


@dataclass(frozen=True)
class Chunk:
    """The arguments of `fit`, checked, without the rows of weight 0."""

    given: Given
    kept: Flags  # which of the user's rows these are
    inputs: Inputs
    y: NDArray[Any]
    weights: Floats | None
    offset: Floats | None


def parts_of(given: Given) -> Parts:
    if not is_collection(given.X):
        return OnePart(given)
    from pymars._data.dask.rows import Partitions  # Dask is optional, and slow to import

    return Partitions.of(given)


def read_chunk(given: Given, read_response: ReadResponse) -> Chunk:
    inputs = read_inputs(given.X)
    n_rows = len(inputs)
    if given.y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    weights, offset, kept = None, None, np.ones(n_rows, dtype=bool)
    if given.sample_weight is not None:
        weights = vectors.read_weights(given.sample_weight, n_rows)
        kept = weights > 0
    rows = slice(None) if kept.all() else kept  # a slice makes no copy
    y = read_response(given.y, n_rows, rows)
    if given.offset is not None:
        offset = vectors.read_offset(given.offset, n_rows)[rows]
    inputs = inputs if kept.all() else inputs[kept]
    return Chunk(given, kept, inputs, y, None if weights is None else weights[rows], offset)


@dataclass
class ColumnSurvey:
    kind: Kind | None = None  # None while no value has been seen
    tally: Tally = field(default_factory=dict)
    order: tuple[Level, ...] = ()  # of an ordered category
    marked: bool = False
    timed: Timed | None = None
    zone: str | None = None


@dataclass
class Survey:
    names: tuple[str, ...]
    named: bool
    columns: list[ColumnSurvey]
    response_names: tuple[str, ...]
    y_is_matrix: bool
    classes: Tally
    class_dtype: str
    class_order: tuple[Any, ...]  # if y is an ordered categorical
    has_offset: bool
    weighted: bool  # whether any weight is other than 1
    n_rows: int
    total_weight: float
    whole_weights: bool


def survey_of(chunks: Parts, categorical_features: Any, has_labels: bool) -> Survey:
    surveys = chunks.map(_take_survey, categorical_features, has_labels)
    if chunks.is_distributed:
        surveys = surveys.map(_commonest_levels)
    survey: Survey = surveys.merged(_merge_surveys)
    return survey


def _commonest_levels(survey: Survey) -> Survey:
    for column in survey.columns:
        if len(column.tally) > _MAX_TALLY:
            commonest = sorted(column.tally.items(), key=lambda item: -item[1][0])
            column.tally = dict(commonest[:_MAX_TALLY])
    return survey


def _take_survey(chunk: Chunk, categorical_features: Any, has_labels: bool) -> Survey:
    names, is_named = column_names(chunk.inputs)
    marked = positions_of(categorical_features, names, "categorical_features")
    weights = chunk.weights
    columns = [
        _survey_column(column_at(chunk.inputs, j), name, j in marked, weights)
        if j in marked or isinstance(chunk.inputs, pd.DataFrame)
        else ColumnSurvey("number")
        for j, name in enumerate(names)
    ]
    classes: Tally = {}
    if has_labels:
        labels, codes = np.unique(chunk.y, return_inverse=True)
        classes = _tally(codes, labels.tolist(), weights)
    return Survey(
        names,
        is_named,
        columns,
        vectors.response_names(chunk.given.y, 1 if chunk.y.ndim == 1 else chunk.y.shape[1]),
        chunk.y.ndim == 2,
        classes,
        chunk.y.dtype.str,
        vectors.order_of(chunk.given.y),
        chunk.offset is not None,
        not chunk.kept.all() or (weights is not None and bool((weights != 1).any())),
        len(chunk.y),
        float(len(chunk.y) if weights is None else weights.sum()),
        weights is None or bool((weights == np.round(weights)).all()),
    )


def _merge_surveys(surveys: Sequence[Survey]) -> Survey:
    """The survey of all the parts together."""
    first, *others = [survey for survey in surveys if survey.n_rows] or surveys[:1]
    whole = copy.deepcopy(first) if others else first
    whole.weighted = any(survey.weighted for survey in surveys)
    for part in others:
        whole.n_rows += part.n_rows
        whole.total_weight += part.total_weight
        whole.whole_weights &= part.whole_weights
        whole.class_dtype = np.promote_types(whole.class_dtype, part.class_dtype).str
        _add_tally(whole.classes, part.classes)
        for name, column, addition in zip(whole.names, whole.columns, part.columns, strict=True):
            if len({column.kind, addition.kind} - {None}) > 1:
                raise ValueError(
                    f"Column {name!r} is a {column.kind} in one partition and a {addition.kind} "
                    "in another; give it one type."
                )
            if {column.zone, addition.zone} - {None} > {NO_ZONE}:
                raise ValueError(
                    f"Column {name!r} has a time zone in one partition and none in another; give "
                    "it one type."
                )
            column.kind, column.timed = column.kind or addition.kind, column.timed or addition.timed
            column.zone = addition.zone if column.zone is None else column.zone
            column.order = max(column.order, addition.order, key=len)
            _add_tally(column.tally, addition.tally)
    return whole


def _survey_column(
    series: pd.Series, name: str, marked: bool, weights: Floats | None
) -> ColumnSurvey:
    kind = column_kind(series, name, marked)
    content = content_of(series)
    survey = ColumnSurvey(kind, marked=marked or isinstance(series.dtype, pd.CategoricalDtype))
    if content == "date":
        survey.timed, survey.zone = content, zone_of(series)
    elif content == "duration":
        survey.timed = content
    if series.dtype.kind in "OU" and kind != "ordered" and not marked and series.isna().all():
        survey.kind = None
    if survey.kind in ("category", "ordered", None):
        survey.tally = _tally(*levels_of(series), weights)
    if kind == "ordered":
        order = series.astype("category").cat.categories.to_series()
        survey.order = tuple(dict.fromkeys(named(order)))
    return survey


def _tally(codes: NDArray[Any], values: list[Any], weights: Floats | None) -> Tally:
    sums = np.column_stack([np.bincount(codes, w, len(values)) for w in (None, weights)])
    tally: Tally = {}
    for value, row in zip(values, sums.astype(float), strict=True):
        if row[0]:
            tally[value] = tally[value] + row if value in tally else row
    return tally


def _add_tally(total: Tally, addition: Tally) -> None:
    for value, sums in addition.items():
        total[value] = total.get(value, 0.0) + sums
