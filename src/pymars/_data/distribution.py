"""The sorted values of one column."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymars._numeric.arrays import Floats


@dataclass(frozen=True)
class Distribution:
    values: Floats  # sorted, without NaN, and perhaps with repeats
    reached: Floats  # the rows up to and including each value
    n_missing: float
    exact: bool = True  # False once values have been thinned out

    @classmethod
    def of(cls, values: Floats, counts: Floats | None = None) -> "Distribution":
        return cls.of_parts([values], None if counts is None else [counts])

    @classmethod
    def of_parts(cls, parts: Sequence[Floats], counts: Sequence[Floats] | None) -> "Distribution":
        values = np.concatenate(parts)
        if counts is None:
            values.sort()
            reached = np.arange(1.0, len(values) + 1)
        else:
            order = np.argsort(values)
            values = values[order]
            reached = np.cumsum(np.concatenate(counts)[order])
        n_present = int(values.searchsorted(np.nan))
        present = reached[n_present - 1] if n_present else 0.0
        n_missing = reached[-1] - present if len(values) else 0.0
        return cls(values[:n_present], reached[:n_present], float(n_missing))

    @classmethod
    def merged(cls, parts: Sequence["Distribution"]) -> "Distribution":
        whole = cls.of_parts([part.values for part in parts], [part.counts for part in parts])
        n_missing = sum(part.n_missing for part in parts)
        return cls(whole.values, whole.reached, n_missing, all(part.exact for part in parts))

    @property
    def counts(self) -> Floats:
        return np.diff(self.reached, prepend=0.0)

    def quantiles(self, shares: Floats) -> Floats:
        """For each share, the least value that at least that share of the rows does not exceed."""
        return self.values[self.reached.searchsorted(shares * self.reached[-1])]

    def shares_up_to(self, values: Floats) -> Floats:
        """The share of all the rows, gaps included, that do not exceed each value."""
        if not len(self.values):
            return np.zeros(len(values))
        reached = self.reached[self.values.searchsorted(values, side="right") - 1]
        return np.asarray(reached / (self.reached[-1] + self.n_missing))

    def median(self) -> float:
        """The usual median: midway between the two middle rows."""
        half = self.reached[-1] / 2
        lower, upper = self.reached.searchsorted([half * (1 - 1e-12), half * (1 + 1e-12)])
        return float(self.values[lower] + self.values[upper]) / 2

    def thinned(self, size: int) -> "Distribution":
        """Without repeats, and with about `size` values: even in rank, and denser in the tails."""
        values, reached = self.values, self.reached
        is_last = np.ones(len(values), dtype=bool)
        np.not_equal(values[:-1], values[1:], out=is_last[:-1])
        if np.count_nonzero(is_last) <= size:
            return Distribution(values[is_last], reached[is_last], self.n_missing, self.exact)
        tail = np.geomspace(1, len(values) / 2, size // 16).astype(int) - 1
        even = reached.searchsorted(np.linspace(0, reached[-1], size))
        kept = np.sort(np.concatenate([tail, even, len(values) - 1 - tail]))
        tied = ~is_last[kept]
        kept[tied] = values.searchsorted(values[kept[tied]], side="right") - 1
        kept = kept[np.diff(kept, append=len(values)) > 0]
        return Distribution(values[kept], reached[kept], self.n_missing, exact=False)
