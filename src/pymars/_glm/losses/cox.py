"""Cox's partial likelihood, with Efron's ties, weights and late entry.

At a time with d events of mean weight w, let S be the sum of weight * exp(eta) over the rows at
risk, and E that over the events. The log likelihood there is

    sum over the events of weight * eta  -  w * sum over k < d of log(S - E k / d)

Given those sums, a row has the gradient and the curvature of a Poisson count, whose exposure is the
baseline hazard that it went through.

y holds a row's event, time and start. `on` adds how many event times lie at or before those two.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pymars._data.rows import Rows, Shard, Sums
from pymars._glm.losses.base import Derivatives, Predictions, Profiled
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._model.links import LOG
from pymars._model.survival import MAX_TIMES
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.kernels.survival import add_risks, cox, expected_by_stretch

_STRETCHES = 8  # of time, whose hazards are profiled out of the Hessian; more hardly change it
_MAX_TIES = 4096  # of more events at one time, so many stand for the rest


class _Events(NamedTuple):
    """The distinct times of the events, and Efron's terms for those that are tied."""

    times: Floats
    weights: Floats
    tied: Integers  # positions among the times
    starts: Integers  # where each one's terms begin
    places: Integers  # for each term, its time
    shares: Floats  # k / d
    least: Floats  # the mean of log(S - E k / d) - eta, if only the events were at risk
    stretches: Integers  # where each ends

    @classmethod
    def of(cls, times: Floats, weights: Floats, counts: Floats) -> "_Events":
        sizes = counts.round().clip(1, _MAX_TIES).astype(np.int64)
        tied = np.flatnonzero(sizes > 1)
        starts, places = sizes[tied].cumsum() - sizes[tied], tied.repeat(sizes[tied])
        ranks = np.arange(len(places)) - starts.repeat(sizes[tied])
        shares = (ranks + 0.5) / sizes[places] - 0.5 / np.maximum(sizes, counts.round())[places]
        least, stretches = np.log(weights.clip(1e-300)), _evenly(weights, _STRETCHES)
        events = cls(times, weights, tied, starts, places, shares, least, stretches)
        least[tied] += events.mean(np.log1p(-shares)[None])[0]
        return events

    def mean(self, terms: Floats) -> Floats:
        """Over each tied time's terms."""
        if not len(self.tied):
            return terms
        sizes = np.diff(self.starts, append=len(self.places))
        return np.asarray(np.add.reduceat(terms, self.starts, axis=1) / sizes)


@dataclass(frozen=True, eq=False)
class Cox(Profiled):
    name = "cox"
    link = LOG

    events: _Events | None = None
    # (n_outputs, 1 + n_times, 3), with 0 before the first time: the cumulative hazard; the part of
    # its last step that a tied event is spared; and the mean log risk, less its least value.
    baseline: Floats = field(default_factory=lambda: np.zeros((1, 1, 3)))

    def on(self, rows: Rows) -> tuple["Cox", Rows]:
        times = rows.remade(_event_times).summarise(lambda _, seen: np.unique(seen.values))[0]
        if not len(times):
            raise NoEventsError("loss='cox' needs at least one event, but every row is censored.")
        rows = rows.derive(_with_places, times)
        return Cox(_Events.of(times, *rows.sum(_count_events, len(times)))), rows

    def effective_size(self, null: Predictions) -> float:
        return min(null.n_samples, 2 * float(null.count(lambda y, _: y[:1])[0]))

    def given(self, fit: Predictions) -> "Cox":
        events = self.events
        assert events is not None
        (sums,) = fit.sum(partial(_risks, len(events.times)))
        failing, baseline = sums[:, 1:, 1], np.zeros((*sums.shape[:2], 3))
        at_risk = np.maximum(sums[:, :0:-1, 0].cumsum(axis=1)[:, ::-1], failing + 1e-300)
        with np.errstate(all="ignore"):  # a wild trial step is judged by its infinite loss
            steps, logs, tied = 1 / at_risk, np.log(at_risk), events.tied
            left = at_risk[:, events.places] - events.shares * failing[:, events.places]
            steps[:, tied], logs[:, tied] = events.mean(1 / left), events.mean(np.log(left))
            baseline[:, 1:, 0] = (events.weights * steps).cumsum(axis=1)
            baseline[:, 1 + tied, 1] = events.weights[tied] * events.mean(events.shares / left)
            baseline[:, 1:, 2] = logs - events.least
        return replace(self, baseline=baseline)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        eta = np.ascontiguousarray(eta)
        at = Derivatives(np.empty(eta.shape), np.empty(eta.shape), np.exp(eta))
        for output in zip(eta, self.baseline, *at, strict=True):
            cox(y, *output)
        return at

    def couplings(self, y: Floats, eta: Floats) -> Floats:
        """A row's expected events in each of some stretches of time."""
        assert self.events is not None
        edges = self.baseline[0, self.events.stretches, 0]
        expected = np.empty((len(edges), eta.shape[1]))
        expected_by_stretch(y, np.exp(eta[0]), self.baseline[0], edges, expected)
        return expected

    def baseline_hessian(self, couplings: Floats) -> Floats:
        return np.diag(couplings[:, 0] + 1e-300)

    @property
    def shape(self) -> tuple[float, ...]:
        """Some of the event times, and then the cumulative baseline hazard at each."""
        assert self.events is not None
        n_times = len(self.events.times)
        kept = (
            1 + np.arange(n_times)
            if n_times <= MAX_TIMES
            else _evenly(self.events.weights, MAX_TIMES)
        )
        return (*self.events.times[kept - 1].tolist(), *self.baseline[0, kept, 0].tolist())


def _evenly(weights: Floats, count: int) -> Integers:
    """Positions in a baseline of the times that split the events evenly, the last among them."""
    reached = weights.cumsum()
    return 1 + np.unique(reached[:-1].searchsorted(np.linspace(0, reached[-1], count + 1)[1:]))


def _event_times(shard: Shard) -> Shard:
    return replace(shard, x=np.where(shard.y[:1], shard.y[1:2], np.nan), bins=None)


def _with_places(shard: Shard, times: Floats) -> Shard:
    """On Dask the times may be thinned, and an event then counts at the last one before it."""
    event, (last, first) = shard.y[0], times.searchsorted(shard.y[1:3], "right")
    last = np.maximum(last, event)
    return replace(shard, y=np.vstack([shard.y[:3], last, np.minimum(first, last - event)]))


def _count_events(shard: Shard, n_times: int) -> Sums:
    event, last = shard.y[0], shard.y[3].astype(np.intp)
    by_time = (np.bincount(last, event * a, n_times + 1) for a in (shard.weights, shard.counts))
    return tuple(np.array(sums[1:], np.float64) for sums in by_time)


def _risks(n_times: int, y: Floats, eta: Floats, weights: Floats) -> Sums:
    sums = np.zeros((len(eta), n_times + 1, 2))
    for risks, own in zip(np.exp(eta, order="C"), sums, strict=True):
        add_risks(y, risks, weights, own)
    return (sums,)
