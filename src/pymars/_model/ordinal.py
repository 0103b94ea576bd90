"""Classes in order: the response of `ordinal=True`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit

from pymars._data.survey import Survey
from pymars._model import expressions as ex
from pymars._model.links import CUMULATIVE, SOFTMAX
from pymars._model.responses import Classes, Outputs
from pymars._numeric.arrays import Floats, Integers


@dataclass(frozen=True)
class Ordinal(Classes):
    """One output. The log-odds of a class above the k-th are that output less the k-th cut."""

    cuts: tuple[float, ...] = ()

    kind = "ordinal"

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.names

    def output_label(self, output: int) -> str:
        return f"a higher {self.names[0]}"

    def facts(self) -> Iterator[tuple[str, str]]:
        yield "Loss", "log_loss, proportional odds"
        yield "Classes", " < ".join(map(str, self.classes))
        pairs = zip(self.classes, self.cuts, strict=False)
        cuts = ", ".join(f"{cut:.6g} for above {label}" for label, cut in pairs)
        yield "Cuts", f"{cuts} (subtract from the equation for those log-odds)"

    def surveyed(self, survey: Survey) -> Classes:  # type: ignore[override]
        found = super().surveyed(survey)
        if len(found.classes) == 2:  # whose proportional odds are the logistic model
            return Classes(**{name: v for name, v in vars(found).items() if name != "cuts"})
        return replace(found, link=CUMULATIVE, is_matrix=False)

    def order(self, survey: Survey) -> Sequence[Any]:
        if self.classes:
            return super().order(survey)
        if survey.class_order:
            return [label for label in survey.class_order if label in survey.classes]
        if any(isinstance(label, str) for label in survey.classes):
            raise ValueError(
                "ordinal=True needs to know the order of the classes, and y is text. Pass numbers, "
                "or pd.Categorical(y, categories=[lowest, ..., highest], ordered=True)."
            )
        return super().order(survey)

    def with_shape(self, shape: tuple[float, ...]) -> "Ordinal":
        return replace(self, cuts=shape)

    def accepts_shape(self, shape: tuple[float, ...]) -> bool:
        return len(shape) == len(self.classes) - 1 and all(a < b for a, b in pairwise(shape))

    def encode(self, values: NDArray[Any]) -> Floats:
        """Positions, which are NaN for a label that is not among the classes."""
        codes = self.codes(values)
        return np.where(codes < 0, np.nan, codes)[:, None]

    def strata(self, encoded: Floats) -> Integers:
        return encoded[:, 0].astype(int)

    def log_probabilities(self, linear: Floats) -> Floats:
        ends = np.array([-np.inf, *self.cuts, np.inf])
        between = np.log(-np.expm1(-np.diff(ends)))
        return np.asarray(log_expit(ends[1:] - linear) + log_expit(linear - ends[:-1]) + between)

    def probabilities(self, linear: Floats) -> Floats:
        return np.exp(self.log_probabilities(linear))

    def likeliest(self, linear: Floats) -> Integers:
        return self.log_probabilities(linear).argmax(axis=1)

    def expressions(self, scores: Sequence[ex.Expression]) -> tuple[Outputs, Outputs]:
        margins = (ex.plus(scores[0], -cut) for cut in self.cuts)
        above = [ex.softmax(margin, (ex.ZERO, margin)) for margin in margins]
        chances = [*(ex.difference(*pair) for pair in pairwise([ex.ONE, *above])), above[-1]]
        names = (f"probability_{label}" for label in self.classes)
        winner = ex.Winner(tuple(chances), self.classes)
        return {"prediction": winner}, dict(zip(names, chances, strict=True))

    @property
    def judged(self) -> Classes:
        return Classes(self.loss, SOFTMAX, self.names, True, False, self.classes, self.class_dtype)

    def for_judging(
        self, linear: Floats, y: Floats, offset: Floats | None, shape: tuple[float, ...]
    ) -> tuple[Floats, Floats, Floats | None]:
        indicators = np.where(np.isnan(y), np.nan, y == np.arange(len(self.classes)))
        return self.log_probabilities(linear), indicators, None

    def problem(self) -> str | None:
        if self.link != CUMULATIVE or self.is_matrix or not self.accepts_shape(self.cuts):
            return "ordered classes need one output, and a rising cut between each two"
        return self.judged.problem()
