"""Folds, and how to make them for rows in time, which are only predicted from earlier ones."""

from typing import Any

import numpy as np
import pandas as pd

from pymars._core.arrays import Integers

Fold = tuple[Integers, Integers]  # the rows to train on, and those to test on

_STARTS = np.linspace(0.5, 0.8, 5)  # shares of the rows; on fewer, a fit says little of the whole
_AHEAD = 0.2  # of the rows, so that the errors include those of a distant forecast


def forward_folds(times: Any) -> list[Fold]:
    """Rows of the same time stay together."""
    ranks = pd.factorize(pd.Series(times), sort=True)[0]
    if (ranks < 0).any() or ranks.max() < 1:
        raise ValueError(
            "cv='forward' needs a time for every row, and at least two different ones."
        )
    starts, ends = (
        np.quantile(ranks, shares, method="higher").clip(1)
        for shares in (_STARTS, _STARTS + _AHEAD)
    )
    return [
        (np.flatnonzero(ranks < start), np.flatnonzero((ranks >= start) & (ranks <= end)))
        for start, end in dict(zip(starts, ends, strict=True)).items()
    ]
