"""The two passes as py-earth records them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from pymars._model.records import Training


class Iteration(NamedTuple):
    term: str  # added or dropped
    size: int
    mse: float
    gcv: float

    def get_size(self) -> int:
        return self.size

    def get_mse(self) -> float:
        return self.mse


@dataclass(frozen=True, repr=False)
class Record:
    """The iterations of one pass. It prints as a table."""

    iterations: tuple[Iteration, ...]
    null: Iteration  # the constant model
    selected: int

    @classmethod
    def of(cls, history: pd.DataFrame, training: Training, n_terms: int) -> "Record":
        """From one of an estimator's histories, in which the model has `n_terms`."""
        n, null = training.n_samples, training.null
        steps = tuple(
            Iteration(t, size, rss / n, gcv) for _, t, size, rss, gcv in history.itertuples()
        )
        selected = [step.size for step in steps].index(n_terms)
        return cls(steps, Iteration("", 1, null.loss / n, null.gcv), selected)

    def __len__(self) -> int:
        return len(self.iterations)

    def __getitem__(self, iteration: int) -> Iteration:
        return self.iterations[iteration]

    def mse(self, iteration: int) -> float:
        return self[iteration].mse

    def gcv(self, iteration: int) -> float:
        return self[iteration].gcv

    def rsq(self, iteration: int) -> float:
        return gain(self.mse(iteration), self.null.mse)

    def grsq(self, iteration: int) -> float:
        return gain(self.gcv(iteration), self.null.gcv)

    def get_selected(self) -> int:
        """The iteration whose model the pass ended with."""
        return self.selected

    def __repr__(self) -> str:
        rows = [
            [k, term or "-", size, mse, gcv, f"{self.rsq(k):z.4f}", f"{self.grsq(k):z.4f}"]
            for k, (term, size, mse, gcv) in enumerate(self.iterations)
        ]
        return ruled_table(["iter", "term", "terms", "mse", "gcv", "rsq", "grsq"], rows)


def gain(error: float, null_error: float) -> float:
    """The share of a constant model's error that is gone; 1 if it had none."""
    return 1 - error / null_error if null_error else 1.0


def ruled_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Left-aligned columns, with rules around the header and below the last row."""
    cells = [[f"{c:g}" if isinstance(c, float) else str(c) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    top, *body = ("  ".join(map(str.ljust, row, widths)) for row in cells)
    rule = "-" * len(top)
    return "\n".join(line.rstrip() for line in (rule, top, rule, *body, rule))
