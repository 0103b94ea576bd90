"""Folds: shuffled, with tied rows kept together, or forward in time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pymars._numeric.arrays import Integers

Fold = tuple[Integers, Integers]  # the rows to train on, and those to test on

_FIRST, _LAST = 0.5, 0.8  # shares of the rows to train on; on fewer, a fit says little of the whole
_AHEAD = 0.2  # of the rows, so that the errors include those of a distant forecast


def shuffled_folds(
    units: Integers, labels: Integers | None, n_folds: int, random_state: Any
) -> list[Fold]:
    """Each unit lies in one fold. With class labels, each class is spread evenly if it can be."""
    from sklearn.model_selection import KFold, StratifiedKFold  # slow to import

    first_rows = np.unique(units, return_index=True)[1]
    labels = None if labels is None else labels[first_rows]
    kind = StratifiedKFold if labels is not None and np.bincount(labels).min() >= n_folds else KFold
    splitter = kind(min(n_folds, len(first_rows)), shuffle=True, random_state=random_state)
    tested = (np.isin(units, test) for _, test in splitter.split(first_rows, labels))
    return [(np.flatnonzero(~is_tested), np.flatnonzero(is_tested)) for is_tested in tested]


def forward_folds(times: Any, n_folds: int = 5) -> list[Fold]:
    """Rows of the same time stay together, and those with none are only trained on."""
    ranks = pd.factorize(pd.Series(times), sort=True)[0]
    if ranks.max() < 1:
        raise ValueError("cv='forward' needs at least two different times.")
    shares = np.linspace(_FIRST, _LAST, n_folds)
    starts = np.quantile(ranks[ranks >= 0], shares, method="higher").clip(1)
    ends = np.quantile(ranks[ranks >= 0], shares + _AHEAD, method="higher").clip(1)
    return [
        (np.flatnonzero(ranks < start), np.flatnonzero((ranks >= start) & (ranks <= end)))
        for start, end in dict(zip(starts, ends, strict=True)).items()
    ]


def are_nested(folds: Sequence[Fold]) -> bool:
    """Whether each fold trains on all that the one before did, as folds in time do."""
    return len(folds) > 1 and all(np.isin(a, b).all() for (a, _), (b, _) in pairwise(folds))
