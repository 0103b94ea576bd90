"""Cox's partial likelihood, with Efron's ties, weights and late entry.

At a time with d events of mean weight w, let S be the sum of weight * exp(eta) over the rows at
risk, and E that over the events. The log likelihood there is

    sum over the events of weight * eta  -  w * sum over k < d of log(S - E k / d)

Given those sums, a row has the gradient and the curvature of a Poisson count, whose exposure is the
baseline hazard that it went through (Therneau and Grambsch, 2000, sections 3.3 and 7.3).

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

    @classmethod
    def of(cls, times: Floats, weights: Floats, counts: Floats) -> "_Events":
        sizes = counts.round().clip(1, _MAX_TIES).astype(np.int64)
        tied = np.flatnonzero(sizes > 1)
        starts, places = sizes[tied].cumsum() - sizes[tied], tied.repeat(sizes[tied])
        ranks = np.arange(len(places)) - starts.repeat(sizes[tied])
        shares = (ranks + 0.5) / sizes[places] - 0.5 / np.maximum(sizes, counts.round())[places]
        events = cls(times, weights, tied, starts, places, shares, np.log(weights.clip(1e-300)))
        events.least[tied] += events.mean(np.log1p(-shares)[None])[0]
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
    # Each is (n_outputs, 1 + n_times), with 0 before the first time.
    hazard: Floats = field(default_factory=lambda: np.zeros((1, 1)))  # cumulative
    spared: Floats = field(default_factory=lambda: np.zeros((1, 1)))  # of it, for a tied event
    log_risk: Floats = field(default_factory=lambda: np.zeros((1, 1)))  # less its least value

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
        changes, failing = fit.sum(partial(_risks, len(events.times)))
        failing = failing[:, 1:]
        at_risk = np.maximum(changes[:, :0:-1].cumsum(axis=1)[:, ::-1], failing + 1e-300)
        hazard, spared, log_risk = np.zeros((3, *changes.shape))
        with np.errstate(all="ignore"):  # a wild trial step is judged by its infinite loss
            steps, logs = 1 / at_risk, np.log(at_risk)
            left = at_risk[:, events.places] - events.shares * failing[:, events.places]
            steps[:, events.tied], logs[:, events.tied] = map(events.mean, (1 / left, np.log(left)))
            spared[:, 1 + events.tied] = events.weights[events.tied] * events.mean(
                events.shares / left
            )
            hazard[:, 1:], log_risk[:, 1:] = (
                (events.weights * steps).cumsum(axis=1),
                logs - events.least,
            )
        return replace(self, hazard=hazard, spared=spared, log_risk=log_risk)

    def derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        event, last = y[0], y[3].astype(np.intp)
        earlier, exposure = self._exposed(y)
        expected = (exposure - earlier) * np.exp(eta)
        gradient = event - expected
        # The gradients sum to 0, and give each row its own share of the deviance.
        deviance = 2 * (event * (self.log_risk.take(last, axis=1) - eta) - gradient)
        return Derivatives(deviance, gradient, expected)

    def couplings(self, y: Floats, eta: Floats) -> Floats:
        """A row's expected events in each of some stretches of time."""
        edges = self.hazard[0, self._positions(_STRETCHES), None]
        earlier, exposure = self._exposed(y)
        reached = np.minimum(np.maximum(edges, earlier), exposure)
        reached[1:] -= reached[:-1]
        reached[0] -= earlier[0]
        return np.asarray(reached * np.exp(eta))

    def baseline_hessian(self, couplings: Floats) -> Floats:
        return np.diag(couplings[:, 0] + 1e-300)

    @property
    def shape(self) -> tuple[float, ...]:
        """Some of the event times, and then the cumulative baseline hazard at each."""
        assert self.events is not None
        n_times = len(self.events.times)
        kept = np.arange(n_times) + 1 if n_times <= MAX_TIMES else self._positions(MAX_TIMES)
        return (*self.events.times[kept - 1].tolist(), *self.hazard[0, kept].tolist())

    def _exposed(self, y: Floats) -> tuple[Floats, Floats]:
        """The cumulative hazard as each row enters, and as it leaves."""
        last, first = y[3:].astype(np.intp)
        leaving = self.hazard.take(last, axis=1)
        if self.events is not None and len(self.events.tied):
            leaving -= y[0] * self.spared.take(last, axis=1)
        return self.hazard.take(first, axis=1), leaving

    def _positions(self, count: int) -> Integers:
        """In `hazard`, of the times that split the events evenly, the last among them."""
        assert self.events is not None
        reached = self.events.weights.cumsum()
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
    """By time, the risk that leaves less that which enters, and the risk of the events."""
    (last, first), changes, failing = y[3:].astype(np.intp), [], []
    for risks in weights * np.exp(eta):
        entering = np.bincount(first, risks, n_times + 1) if first.any() else 0.0
        changes.append(np.bincount(last, risks, n_times + 1) - entering)
        failing.append(np.bincount(last, risks * y[0], n_times + 1))
    return np.array(changes, np.float64), np.array(failing, np.float64)
