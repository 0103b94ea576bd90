"""A time to an event, which may be censored: the response of `loss="cox"`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pymars._data import vectors
from pymars._data.cells import is_collection, is_frame, to_pandas
from pymars._data.rows import Rows, Shard
from pymars._data.survey import Survey
from pymars._model.links import LOG
from pymars._model.responses import Response
from pymars._numeric.arrays import Flags, Floats
from pymars._numeric.kernels.survival import count_lower

MAX_TIMES = 500  # at which a model keeps its baseline hazard
MAX_JUDGED = 1_000_000  # rows from Dask, on which the figures that rank them are taken
_FROM_THE_START = -1.0  # before any time, so that an event at 0 has rows at risk
_WANTED = (
    "With loss='cox', y must be a data frame with the columns 'time', 'event' and optionally "
    "'start', or scikit-survival's structured array"
)


@dataclass(frozen=True)
class Survival(Response):
    """One output, the log of the relative hazard. y is encoded as its event, time and start."""

    kind = "survival"
    has_intervals = False
    is_of_chances = True
    score_name = "c_index"

    @property
    def takes_exposure(self) -> bool:
        return False

    def facts(self) -> Iterator[tuple[str, str]]:
        yield "Loss", "Cox's partial likelihood, with Efron's ties"

    def read(self, y: Any, n_rows: int, kept: Flags | slice) -> NDArray[Any]:
        frame = _as_frame(y)
        event, time = (_column(frame, name, n_rows)[kept] for name in ("event", "time"))
        start = np.full(len(time), _FROM_THE_START)
        if "start" in frame:
            start = _column(frame, "start", n_rows)[kept]
        for is_wrong, problem in (
            (
                ~np.isin(event, [0, 1]),
                "'event' must be 1 or True for an event, and 0 or False if censored",
            ),
            (time < 0, "'time' must not be negative"),
            ((start < 0) & ("start" in frame), "'start' must not be negative"),
            (start >= time, "'start' must be before 'time'"),
        ):
            if is_wrong.any():
                raise ValueError(f"y's {problem}, but {is_wrong.sum():,} row(s) break that.")
        return np.column_stack([event, time, start])

    def surveyed(self, survey: Survey) -> Self:
        return replace(self, names=("relative hazard",), needs_offset=survey.has_offset)

    def strata(self, encoded: Floats) -> Any:
        return encoded[:, 0].astype(int)

    def for_judging(
        self, linear: Floats, y: Floats, offset: Floats | None, shape: tuple[float, ...]
    ) -> tuple[Floats, Floats, Floats | None]:
        """As counts, whose exposure is the baseline hazard. y gains the model's own prediction."""
        exposure = np.diff(cumulative_hazard(shape, y[:, :0:-1]))
        logs = np.log(np.maximum(exposure, 1e-12))
        return linear + logs, np.hstack([y, linear]), logs

    def metrics(self, rows: Rows) -> dict[str, float]:
        return {"c_index": concordance(*followed(rows))}

    def accepts_shape(self, shape: tuple[float, ...]) -> bool:
        if not shape or len(shape) % 2:
            return False
        return bool(min(shape) >= 0 and (np.diff(np.reshape(shape, (2, -1))) >= 0).all())

    def problem(self) -> str | None:
        if (self.loss, self.link, len(self.names), self.is_matrix) != ("cox", LOG, 1, False):
            return "a survival model has Cox's loss, a log link and one output"
        return None


def cumulative_hazard(shape: tuple[float, ...], times: Floats) -> Floats:
    """Of a row whose relative hazard is 1, given a model's `Quality.shape`."""
    known, hazards = np.reshape(shape, (2, -1))
    return np.asarray(np.append(0.0, hazards)[known.searchsorted(times, "right")])


def followed(rows: Rows) -> Floats:
    """The event, time, start, prediction and weight of rows that are being judged, (5, n)."""
    return rows.gathered(_followed, MAX_JUDGED)


def concordance(event: Floats, time: Floats, start: Floats, risk: Floats, weights: Floats) -> float:
    """Harrell's C: how often an event has the higher risk, against a row that outlasted it.

    A row that is censored at the time of an event outlasted it, and equal risks count a half.
    """
    ranks, is_event = np.unique(risk, return_inverse=True)[1], event > 0
    # Back in time, a row joins at its end and leaves at its start, and an event looks at the rest.
    times = np.concatenate([start, time, time[is_event]])
    turns = np.concatenate([0 * start, 2 * event, event[is_event]])
    order = np.lexsort([turns, -times])
    changes = np.concatenate([-weights, weights, 0 * weights[is_event]])[order]
    asking = np.concatenate([0 * weights, 0 * weights, weights[is_event]])[order]
    lower, ordered = np.empty(len(order)), np.concatenate([ranks, ranks, ranks[is_event]])[order]
    count_lower(ordered.astype(np.int64), changes, np.zeros(ranks.max() + 2), lower)
    n_pairs = asking @ changes.cumsum()
    return float(asking @ lower / n_pairs) if n_pairs > 1e-9 * weights.min() ** 2 else math.nan


def kaplan_meier(
    event: Floats, time: Floats, start: Floats, weights: Floats, horizon: float
) -> tuple[float, float]:
    """The chance of an event by the horizon, and its standard error by Greenwood's formula."""
    is_counted = (event > 0) & (time <= horizon)
    times, places = np.unique(time[is_counted], return_inverse=True)
    weights = weights * (weights.sum() / (weights @ weights))  # so that they count effective rows
    failing = np.bincount(places, weights[is_counted], len(times))
    leaving, entering = (
        np.bincount(times.searchsorted(ends, "right"), weights, len(times) + 1)
        for ends in (time, start)
    )
    at_risk = np.maximum((leaving - entering)[:0:-1].cumsum()[::-1], failing)
    survival = float(np.prod(1 - failing / at_risk))
    variance = np.sum(failing / at_risk / np.maximum(at_risk - failing, 1e-12))
    return 1 - survival, survival * math.sqrt(variance)


def _followed(shard: Shard) -> Floats:
    return np.vstack([shard.y, shard.weights])


def _as_frame(y: Any) -> pd.DataFrame:
    if is_collection(y):
        raise TypeError("y is a Dask collection, so X must be one too; or compute y.")
    fields = y.dtype.names if isinstance(y, np.ndarray) else None
    if fields and len(fields) == 2 and y.dtype[0].kind == "b":
        return pd.DataFrame({"event": y[fields[0]], "time": y[fields[1]]})
    if not (fields or is_frame(y)):
        raise ValueError(f"{_WANTED}; got {type(y).__name__}.")
    frame = pd.DataFrame(y) if fields else to_pandas(y)
    if not {"time", "event"} <= set(frame) <= {"time", "event", "start"}:
        raise ValueError(f"{_WANTED}; its columns are {list(frame)}.")
    return frame


def _column(frame: pd.DataFrame, name: str, n_rows: int) -> Floats:
    values = vectors.read_numbers(frame[name], f"y's {name!r}", n_rows)
    vectors.require_finite(values, f"y's {name!r}")
    return values
