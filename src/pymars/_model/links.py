"""The links, which turn a sum of terms into a prediction. Outputs lie along the last axis."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from pymars._model.expressions import ZERO, Call, Expression, maximum, minimum, softmax
from pymars._numeric.arrays import Floats

_LEAST_SHARE = 1e-9  # of a class that some rows lack altogether


class Link:
    """The identity, and the base of the others."""

    name: ClassVar = "identity"
    floor: ClassVar[float | None] = None  # the least prediction
    ceiling: ClassVar[float | None] = None
    couples_outputs: ClassVar = False  # whether only the differences between outputs matter
    is_of_ratios: ClassVar = False  # whether a difference is the log of a ratio of rates or odds
    latex: ClassVar = "{output}"  # the left side of an equation
    latex_of_class: ClassVar = ""  # and a classifier's, if that differs
    latex_note: ClassVar = ""

    def __call__(self, mean: Floats) -> Floats:
        return mean

    def inverse(self, linear: Floats) -> Floats:
        return linear

    def chain(self, linear: Floats, slopes: Floats) -> Floats:
        """The slopes of a regressor's predictions, from those of `linear`, (n, d, n_outputs)."""
        return slopes

    def probabilities(self, linear: Floats) -> Floats:
        """A column for each class."""
        return self.inverse(linear)

    def expressions(self, scores: Sequence[Expression]) -> tuple[Expression, ...]:
        """A regressor's predictions."""
        return tuple(scores)

    def class_scores(self, scores: Sequence[Expression]) -> tuple[Expression, ...]:
        return tuple(scores)

    def label(self, output: str | None) -> str:
        """What the terms add up to, for one output or for several."""
        return "response" if output is None else output

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)


class Log(Link):
    name = "log"
    is_of_ratios = True
    floor = 0.0
    latex = r"\log {output}"

    def __call__(self, mean: Floats) -> Floats:
        return np.log(mean)

    def inverse(self, linear: Floats) -> Floats:
        return np.exp(linear)

    def chain(self, linear: Floats, slopes: Floats) -> Floats:
        return slopes * np.exp(linear)[:, None]

    def expressions(self, scores: Sequence[Expression]) -> tuple[Expression, ...]:
        return tuple(Call("exp", (score,)) for score in scores)

    def label(self, output: str | None) -> str:
        return f"log({super().label(output)})"


class Logit(Link):
    name = "logit"
    is_of_ratios = True
    floor, ceiling = 0.0, 1.0
    latex = r"\operatorname{{logit}} {output}"
    latex_of_class = r"\operatorname{{logit}} \Pr({response} = {output})"

    def __call__(self, mean: Floats) -> Floats:
        return np.asarray(special.logit(np.clip(mean, _LEAST_SHARE, 1 - _LEAST_SHARE)))

    def inverse(self, linear: Floats) -> Floats:
        return np.asarray(special.expit(linear))

    def probabilities(self, linear: Floats) -> Floats:
        return self.inverse(np.hstack([-linear, linear]))

    def chain(self, linear: Floats, slopes: Floats) -> Floats:
        return slopes * (self.inverse(linear) * self.inverse(-linear))[:, None]

    def expressions(self, scores: Sequence[Expression]) -> tuple[Expression, ...]:
        return tuple(softmax(score, self.class_scores([score])) for score in scores)

    def class_scores(self, scores: Sequence[Expression]) -> tuple[Expression, ...]:
        return (ZERO, *scores)

    def label(self, output: str | None) -> str:
        return f"log-odds of {super().label(output)}"


class Softmax(Link):
    name = "softmax"
    couples_outputs = True
    latex = r"\eta_{{{output}}}"
    latex_note = r"\Pr(k) ={}& e^{\eta_k} \big/ \textstyle\sum_j e^{\eta_j}"

    def __call__(self, mean: Floats) -> Floats:
        logs = np.log(np.maximum(mean, _LEAST_SHARE))
        return np.asarray(logs - logs.mean())

    def inverse(self, linear: Floats) -> Floats:
        return np.asarray(special.softmax(linear, axis=-1))

    def label(self, output: str | None) -> str:
        return "class score" if output is None else f"score of {output}"


class Ordered(Link):
    """Quantiles that cannot cross. Outwards from the middle one, each stops at its neighbour."""

    name = "ordered"
    latex = r"Q_{{{output}}}({response})"
    latex_note = r"& \text{Outwards from the middle one, each quantile stops at its neighbour.}"

    def inverse(self, linear: Floats) -> Floats:
        middle, ordered = linear.shape[-1] // 2, np.array(linear)
        ordered[..., middle:] = np.maximum.accumulate(linear[..., middle:], axis=-1)
        ordered[..., middle::-1] = np.minimum.accumulate(linear[..., middle::-1], axis=-1)
        return ordered

    def chain(self, linear: Floats, slopes: Floats) -> Floats:
        ordered = self.inverse(linear)
        sources = (ordered[:, :, None] == linear[:, None]).argmax(axis=2)
        sources = np.where(ordered == linear, np.arange(linear.shape[1]), sources)
        return np.take_along_axis(slopes, sources[:, None], axis=2)

    def expressions(self, scores: Sequence[Expression]) -> tuple[Expression, ...]:
        middle = len(scores) // 2
        return tuple(
            minimum(*scores[k : middle + 1]) if k < middle else maximum(*scores[middle : k + 1])
            for k in range(len(scores))
        )

    def label(self, output: str | None) -> str:
        return "quantile" if output is None else output


class Cumulative(Link):
    """The log-odds of being above any one of some ordered classes, but for that class's cut."""

    name = "cumulative logit"
    is_of_ratios = True
    latex = r"\eta"
    latex_note = r"\operatorname{logit} \Pr(y > k) ={}& \eta - \theta_k"

    def label(self, output: str | None) -> str:
        return f"log-odds of {super().label(output)}"


IDENTITY, LOG, LOGIT, SOFTMAX, ORDERED = Link(), Log(), Logit(), Softmax(), Ordered()
CUMULATIVE = Cumulative()
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, SOFTMAX, ORDERED, CUMULATIVE)}
