"""Find the values of a number that are codes, such as -999, and not amounts."""

import re

import numpy as np

from pymars._data.distribution import Distribution

_MOST_AT_AN_END = 3
_MOST = 2 * _MOST_AT_AN_END
_LEAST_ROWS = 3  # a value that fewer have may be an outlier
_FEWEST_OTHERS, _MANY_OTHERS = 4, 20  # distinct values
_LEAP = 12  # times the widest step between few others, so that 1, 10, 100 and 1000 are all amounts
_LEAST_NINES = -99
_NINES = re.compile(r"-99+")


def find_specials(seen: Distribution) -> tuple[float, ...]:
    """The repeated values at either end that lie further from the rest than the rest's own range.

    Where the rest are never negative, -99, -999 and the like are codes however near they lie.
    """
    values, reached = seen.values, seen.reached
    if len(values) < 2:
        return ()
    # Most columns are told at a glance, since their outermost values lie close to the others.
    low, high = values[0], values[-1]
    for _ in range(_MOST_AT_AN_END):
        low = values[min(values.searchsorted(low, "right"), len(values) - 1)]
        high = values[max(values.searchsorted(high) - 1, 0)]
    is_compact = max(low - values[0], values[-1] - high) <= high - low
    if is_compact and not values[0] <= _LEAST_NINES < 0 <= low:
        return ()
    is_last = np.append(values[1:] != values[:-1], True)
    distinct, is_repeated = values[is_last], np.diff(reached[is_last], prepend=0) >= _LEAST_ROWS
    ends = range(_MOST_AT_AN_END + 1)
    for n_low, n_high in sorted(((a, b) for a in ends for b in ends), key=sum)[1:]:
        stop = len(distinct) - n_high
        rest, codes = distinct[n_low : max(stop, 0)], [*range(n_low), *range(stop, len(distinct))]
        if len(rest) < _FEWEST_OTHERS or not is_repeated[codes].all():
            continue
        far = rest[-1] - rest[0]
        if len(rest) < _MANY_OTHERS:
            far = max(far, _LEAP * np.diff(rest).max())
        is_nines = rest[0] >= 0 and all(_NINES.fullmatch(f"{x:.15g}") for x in distinct[:n_low])
        is_low = not n_low or is_nines or rest[0] - distinct[n_low - 1] > far
        if is_low and (not n_high or distinct[stop] - rest[-1] > far):
            inner = Distribution.of(rest, np.diff(reached[is_last], prepend=0)[n_low:stop])
            return tuple(sorted({*distinct[codes].tolist(), *find_specials(inner)}))[:_MOST]
    return ()
