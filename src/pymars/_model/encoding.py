"""Decide, from a survey of the whole, how every part of the training data becomes numbers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pymars._data.columns import Column
from pymars._data.inputs import encode
from pymars._data.levels import Level
from pymars._data.rows import Sample
from pymars._data.survey import MAX_LEVELS, Chunk, ColumnSurvey, Survey
from pymars._data.vectors import NO_WEIGHT, check_offset
from pymars._model.model import Model
from pymars._model.responses import Response
from pymars._model.withholding import described_anew
from pymars._numeric.arrays import Floats

MIN_LEVEL_ROWS = 2

_FEW_LEVELS = 30  # level sets can fit any effect of so few values, so as text they lose nothing
_STRAY_LEVELS = 3  # words such as "n/a" among the values; or a tenth of the levels, if that is more
_CODE = re.compile(r"0\d+")
# For each kind of value: how text writes it, and the function that reads it.
_WRITTEN = {
    "numbers": (
        re.compile(r"[-+]?[$£€]?(\d+([, ]\d{3})*([.,]\d*)?|\.\d+)([eE][-+]?\d+)? ?[%€]?"),
        "pd.to_numeric",
    ),
    "dates": (re.compile(r"\d{4}-[01]\d(-[0-3]\d([T ]\d.*)?)?"), "pd.to_datetime"),
    "durations": (re.compile(r"(-?\d+ days? \+?)?\d+:\d\d:\d\d(\.\d+)?"), "pd.to_timedelta"),
}


@dataclass(frozen=True)
class Encoding:
    """The columns, the response and the meaning of the weights."""

    columns: tuple[Column, ...]
    named: bool
    response: Response
    weight_type: Literal["none", "frequency", "relative"]
    class_weights: Floats | None
    scale: float  # makes the weights sum to the sample size N
    unsettled: frozenset[int] = frozenset()  # numbers in which special values are yet to be sought

    @classmethod
    def of(
        cls, survey: Survey, response: Response, weight_type: str, class_weight: Any = None
    ) -> "Encoding":
        if not survey.n_rows:
            raise ValueError(NO_WEIGHT if survey.weighted else "X has no rows.")
        resolved = _resolve_weight_type(survey, weight_type)
        are_counts = resolved == "frequency"
        pairs = zip(survey.names, survey.columns, strict=True)
        columns = tuple(_describe(name, column, are_counts) for name, column in pairs)
        response = response.surveyed(survey)
        class_weights, total = None, survey.total_weight
        if class_weight is not None:
            totals = np.array([survey.classes[label][1] for label in response.classes])
            class_weights = _resolve_class_weight(class_weight, list(response.classes), totals)
            total = float(class_weights @ totals)
        size = survey.total_weight if are_counts else survey.n_rows
        return cls(columns, survey.named, response, resolved, class_weights, size / total)

    def like(self, model: Model) -> "Encoding":
        """Reading the columns and the response as a fitted model does."""
        if set(self.response.classes) != set(model.response.classes):
            raise ValueError(
                f"y must have the model's classes, {list(model.response.classes)}; got "
                f"{list(self.response.classes)}."
            )
        columns = described_anew(model, self.columns).columns
        return replace(self, columns=columns, named=model.named, response=model.response)

    def apply(self, chunk: Chunk) -> Sample:
        response, weights = self.response, chunk.weights
        y = response.encode(chunk.y)
        if self.class_weights is not None:
            weights = self.class_weights[response.strata(y)] * (1.0 if weights is None else weights)
        if chunk.offset is not None:
            check_offset(chunk.offset, response.n_outputs, response.link.couples_outputs)
        return Sample(
            encode(chunk.inputs, self.columns),
            y,
            None if weights is None else weights * self.scale,
            chunk.weights if self.weight_type == "frequency" else None,
            chunk.offset,
        )


def _resolve_weight_type(survey: Survey, asked: str) -> Literal["none", "frequency", "relative"]:
    if not survey.weighted:
        return "none"
    return "frequency" if asked == "frequency" else "relative"


def _resolve_class_weight(class_weight: Any, classes: list[Any], totals: Floats) -> Floats:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return 1 / totals
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be 'balanced' or a dict; got {class_weight!r}.")
    unknown = [label for label in class_weight if label not in classes]
    if unknown and not all(label in class_weight for label in classes):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among {classes}.")
    weights = np.array([class_weight.get(label, 1.0) for label in classes], dtype=np.float64)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError("class_weight must be positive; to leave a class out, drop its rows.")
    return weights


def _describe(name: str, survey: ColumnSurvey, frequency: bool) -> Column:
    column = Column(name, survey.kind or "number", timed=survey.timed, zone=survey.zone)
    if not column.is_categorical:
        return column
    counts: dict[Any, float] = {}
    mixed = len({isinstance(level, str) for level in survey.tally if level is not None}) > 1
    for level, sums in survey.tally.items():
        key = str(level) if mixed and level is not None else level
        counts[key] = counts.get(key, 0.0) + sums[int(frequency)]
    n_rows = sum(counts.values())
    has_gaps = counts.pop(None, 0) > 0
    levels: list[Level]
    if survey.kind == "ordered":
        levels = list(survey.order)
    else:
        if not survey.marked:
            _refuse_values_as_text(name, list(counts), n_rows)
        common = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
        levels = sorted(level for level in common if counts[level] >= MIN_LEVEL_ROWS)
    return replace(column, levels=(*levels, None), has_gaps=has_gaps)


def _refuse_values_as_text(name: str, levels: list[Level], n_rows: float) -> None:
    """As categories, numbers and dates would lose their order, and most would be too rare to use.

    They are not converted unasked, since postcodes and other codes look just like them.
    """
    texts = [str(level).strip() for level in levels]
    is_few = len(texts) <= min(_FEW_LEVELS, 0.9 * n_rows)
    if is_few or any(map(_CODE.fullmatch, texts)):
        return
    for kind, (pattern, function) in _WRITTEN.items():
        values = [text for text in texts if pattern.fullmatch(text)]
        n_stray = len(texts) - len(values)
        if n_stray < len(values) and n_stray <= max(_STRAY_LEVELS, len(texts) / 10):
            stray = next((text for text in texts if not pattern.fullmatch(text)), None)
            besides = "" if stray is None else f", apart from cells such as {stray!r}"
            raise ValueError(
                f"Column {name!r} holds {kind} as text, such as {values[0]!r}{besides}. Convert it "
                f"with {function}, or list it in categorical_features if these are codes."
            )
