"""What a model predicts: numbers, quantiles or classes.

A kind of response is one class. It reads the user's y, names the model's outputs, turns the sum of
the terms into predictions, scores those, and writes them as expressions. It is saved as its `kind`
and its fields. An estimator starts from a blank one, which `surveyed` completes.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special
from sklearn.utils.multiclass import check_classification_targets

from pymars._data import vectors
from pymars._data.rows import Rows, Shard, Sums
from pymars._data.survey import Survey
from pymars._model.expressions import Expression, Winner, softmax
from pymars._model.links import LOG, LOGIT, ORDERED, SOFTMAX, Link
from pymars._numeric.arrays import Flags, Floats, Integers

MAX_OUTPUTS = 250  # under any loss but squared error, where each has its own Newton fits

# A fitted quantile stops up to about 1e-4 of the mean pinball loss short of a tied value, since the
# loss's corner is rounded. A response within this share of that loss counts as equal to it.
_TIED = 1e-3
_ROUNDING = 1e-13  # of a mean that is summed over many rows

Outputs = dict[str, Expression]


@dataclass(frozen=True)
class Response:
    """Numbers, with an output for each; and the base of the other kinds."""

    loss: str
    link: Link
    names: tuple[str, ...] = ()
    is_matrix: bool = False  # results keep a last axis for the outputs
    needs_offset: bool = False

    kind: ClassVar = "numbers"
    has_labels: ClassVar = False  # whether a survey must list the distinct values of y
    has_intervals: ClassVar = True  # whether a prediction is an estimate of a new y
    is_of_chances: ClassVar = False  # whether it is judged by its calibration, and not by residuals
    score_name: ClassVar = "r2"  # the metric that an estimator's `score` returns

    @property
    def classes(self) -> tuple[Any, ...]:
        return ()

    @property
    def levels(self) -> tuple[float, ...]:
        return ()

    @property
    def output_names(self) -> tuple[str, ...]:
        """A name for each column of the coefficients."""
        return self.names

    @property
    def n_outputs(self) -> int:
        return len(self.output_names)

    @property
    def takes_exposure(self) -> bool:
        """Whether an offset is the log of an exposure."""
        return self.link == LOG

    def output_label(self, output: int) -> str:
        """One output in words, such as `claims`, `default being 1` or `quantile 0.9 of price`."""
        return self.names[output]

    def facts(self) -> Iterator[tuple[str, str]]:
        """Labelled lines for a summary."""
        yield "Loss", f"{self.loss}, {self.link.name} link"

    def read(self, y: Any, n_rows: int, kept: Flags | slice) -> NDArray[Any]:
        """The user's y on the rows that are kept, checked."""
        if self.names:
            y = vectors.by_name(y, self.names)
        values = vectors.read_numbers(y, "y", n_rows, " For labels, use MARSClassifier.")[kept]
        width = values.shape[1] if values.ndim == 2 else 1
        if self.names and width != len(self.names):
            raise ValueError(f"y must have {len(self.names)} column(s), as in fit; got {width}.")
        vectors.require_finite(values, "y")
        return values

    def surveyed(self, survey: Survey) -> Self:
        """With what the training rows show."""
        return replace(
            self,
            names=survey.response_names,
            is_matrix=survey.y_is_matrix,
            needs_offset=survey.has_offset,
        )

    def encode(self, values: NDArray[Any]) -> Floats:
        """What `read` gave, as the loss sees it: a row of floats for each row."""
        return values if values.ndim == 2 else values[:, None]

    def strata(self, encoded: Floats) -> Integers | None:
        """A code for each row, if each fold should have its share of each."""
        return None

    def shaped(self, result: Floats) -> Floats:
        """Drop the last axis, that of the outputs, unless the user expects one."""
        return result if self.is_matrix else result[..., 0]

    def predict(self, linear: Floats) -> NDArray[Any]:
        """From the sum of the terms and the offset, (n, n_outputs)."""
        return self.shaped(self.link.inverse(linear))

    def slopes(self, linear: Floats, slopes: Floats) -> Floats:
        """What `predict_deriv` gives, from the slopes of `linear`, (n, d, n_outputs)."""
        return self.link.chain(linear, slopes)

    def expressions(self, scores: Sequence[Expression]) -> tuple[Outputs, Outputs]:
        """The predictions and any probabilities, by the names that exports give them."""
        names = [f"prediction_{name}" for name in self.output_names]
        predictions = self.link.expressions(scores)
        return dict(zip(names if len(names) > 1 else ["prediction"], predictions, strict=True)), {}

    def with_shape(self, shape: tuple[float, ...]) -> "Response":
        """With whatever it needs of the parameters that the loss fitted besides the terms."""
        return self

    def accepts_shape(self, shape: tuple[float, ...]) -> bool:
        return len(shape) == self.n_outputs * (self.loss == "negative_binomial")

    @property
    def judged(self) -> "Response":
        """The kind of response that its predictions are scored as."""
        return self

    def for_judging(
        self, linear: Floats, y: Floats, offset: Floats | None, shape: tuple[float, ...]
    ) -> tuple[Floats, Floats, Floats | None]:
        """The prediction with its offset, the encoded y and the offset, as `judged` has them."""
        return linear, y, offset

    def metrics(self, rows: Rows) -> dict[str, float]:
        """For rows whose first inputs are the predictions on the link scale.

        R² = 1 - sum w (y - prediction)² / sum w (y - mean)², averaged over the responses. As in
        scikit-learn, a constant response scores 1 if it is matched exactly, and otherwise 0.
        """
        (errors,) = rows.sum(_squared_errors, self.link)
        errors, variances = errors / rows.n_samples, variances_of(rows)
        varies = variances > 0
        shares = np.where(varies, 1 - errors / np.where(varies, variances, 1), errors == 0)
        return {
            "rmse": np.sqrt(errors).mean(),
            "r2": shares.mean() if rows.n_rows > 1 else math.nan,
        }

    def problem(self) -> str | None:
        """Why the response, as read from a file, cannot work."""
        if not self.names:
            return "the response has no name"
        return None if self.is_matrix or self.n_outputs == 1 else "several outputs need is_matrix"


@dataclass(frozen=True)
class Quantiles(Response):
    """Several quantiles of one number, with an output for each."""

    levels: tuple[float, ...] = ()

    kind = "quantiles"
    has_intervals = False
    score_name = "explained"

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(f"{level:.15g}" for level in self.levels)

    def output_label(self, output: int) -> str:
        return f"quantile {self.output_names[output]} of {self.names[0]}"

    def surveyed(self, survey: Survey) -> Self:
        if len(survey.response_names) > 1:
            raise ValueError("A list of quantiles needs a y of one column; fit each on its own.")
        require_few_outputs(len(self.levels), "quantiles to fit", "Fit them in groups")
        return replace(super().surveyed(survey), is_matrix=True)

    def encode(self, values: NDArray[Any]) -> Floats:
        return super().encode(values).repeat(len(self.levels), axis=1)

    def metrics(self, rows: Rows) -> dict[str, float]:
        shares = shares_below(rows, self.link, self.levels)
        return {f"below_{level:g}": share for level, share in zip(self.levels, shares, strict=True)}

    def problem(self) -> str | None:
        levels = list(self.levels)
        are_rising = bool(levels) and levels == sorted(set(levels)) and levels[0] > 0
        is_one = self.loss.startswith("quantile") and self.link == ORDERED and len(self.names) == 1
        if not (are_rising and levels[-1] < 1 and is_one):
            return "levels should be rising quantiles of one response"
        return super().problem()


@dataclass(frozen=True)
class Classes(Response):
    """Labels. Two have one output, the log-odds of the second, and more have a score each."""

    classes: tuple[Any, ...] = ()
    class_dtype: str = ""  # NumPy's code for the labels' type

    kind = "classes"
    has_labels = True
    has_intervals = False
    is_of_chances = True
    score_name = "accuracy"

    @property
    def labels(self) -> NDArray[Any]:
        return np.array(self.classes, dtype=self.class_dtype)

    @property
    def output_names(self) -> tuple[str, ...]:
        names = tuple(map(str, self.classes))
        return names[1:] if len(names) == 2 else names

    def output_label(self, output: int) -> str:
        name = self.output_names[output]
        says_enough = self.names == ("y",) and isinstance(self.classes[0], str)
        return name if says_enough else f"{self.names[0]} being {name}"

    def facts(self) -> Iterator[tuple[str, str]]:
        yield from super().facts()
        yield "Classes", ", ".join(map(str, self.classes))

    def read(self, y: Any, n_rows: int, kept: Flags | slice) -> NDArray[Any]:
        labels = vectors.read_labels(y, n_rows)[kept]
        if labels.dtype.kind == "f":
            vectors.require_finite(labels, "y")
        elif pd.isna(labels).any():
            raise ValueError("y has missing labels; remove those rows.")
        if len(labels) and not self.classes:
            check_classification_targets(labels.repeat(2) if len(labels) == 1 else labels)
        return labels

    def surveyed(self, survey: Survey) -> Self:
        labels = np.array(self.order(survey), dtype=survey.class_dtype)
        if len(labels) == 1:
            raise ValueError(f"y has only one class, {labels[0]}; a classifier needs two.")
        require_few_outputs(len(labels), "classes", "Merge the rare ones")
        return replace(
            super().surveyed(survey),
            link=LOGIT if len(labels) == 2 else SOFTMAX,
            is_matrix=len(labels) > 2,
            classes=tuple(labels.tolist()),
            class_dtype=labels.dtype.str,
        )

    def order(self, survey: Survey) -> Sequence[Any]:
        """The survey's labels, sorted unless they are these classes."""
        return self.classes if set(self.classes) == set(survey.classes) else sorted(survey.classes)

    def codes(self, labels: NDArray[Any]) -> Integers:
        """Each label's position among the classes, or -1 if it has none."""
        codes, distinct = pd.factorize(labels)
        known = {label: code for code, label in enumerate(self.classes)}
        return np.array([known.get(label, -1) for label in distinct.tolist()], dtype=int)[codes]

    def encode(self, values: NDArray[Any]) -> Floats:
        """Indicators, which are NaN for a label that is not among the classes."""
        indicators = np.eye(len(self.classes))[:, -self.n_outputs :]
        return np.vstack([indicators, np.full(self.n_outputs, np.nan)])[self.codes(values)]

    def strata(self, encoded: Floats) -> Integers:
        return encoded.argmax(axis=1) if encoded.shape[1] > 1 else encoded[:, 0].astype(int)

    def probabilities(self, linear: Floats) -> Floats:
        """A column for each class."""
        return self.link.probabilities(linear)

    def log_probabilities(self, linear: Floats) -> Floats:
        scores = linear if linear.shape[1] > 1 else np.hstack([np.zeros_like(linear), linear])
        return np.asarray(special.log_softmax(scores, axis=1))

    def likeliest(self, linear: Floats) -> Integers:
        return linear.argmax(axis=1) if linear.shape[1] > 1 else (linear[:, 0] > 0).astype(int)

    def predict(self, linear: Floats) -> NDArray[Any]:
        return self.labels[self.likeliest(linear)]

    def slopes(self, linear: Floats, slopes: Floats) -> Floats:
        return slopes

    def expressions(self, scores: Sequence[Expression]) -> tuple[Outputs, Outputs]:
        scores = self.link.class_scores(scores)
        pairs = zip(self.classes, scores, strict=True)
        chances = {f"probability_{label}": softmax(score, scores) for label, score in pairs}
        return {"prediction": Winner(scores, self.classes)}, chances

    def metrics(self, rows: Rows) -> dict[str, float]:
        ((right, total),) = rows.sum(_hits, self)
        errors = rows.sum(_squared_errors, self.link)[0].sum()
        return {"accuracy": right / total, "brier": errors / total}

    def problem(self) -> str | None:
        if not all(isinstance(label, Hashable) for label in self.classes):
            return "a class is not a label"
        link = SOFTMAX if len(self.classes) > 2 else LOGIT
        is_distinct = len(set(self.classes)) == len(self.classes) > 1
        if not (is_distinct and self.link == link and self.loss == "log_loss"):
            return f"the classes do not go with the {self.link.name} link, or with the loss"
        if self.class_dtype == "|O" and not all(isinstance(label, str) for label in self.classes):
            return "a class is not text"
        if len(self.names) != 1 or self.is_matrix != (self.n_outputs > 1):
            return "a classifier has one response, and is_matrix must go with its classes"
        return None


def require_few_outputs(count: int, kind: str, remedy: str) -> None:
    if count > MAX_OUTPUTS:
        raise ValueError(f"y has {count:,} {kind}, and the limit is {MAX_OUTPUTS}. {remedy}.")


def pinball(errors: Floats, levels: Floats | float) -> Floats:
    """The quantile loss: q e for an error e above 0, and (q - 1) e for one below."""
    return np.asarray(errors * (levels - (errors < 0)))


def variances_of(rows: Rows) -> Floats:
    """Of each column of y, with 0 where it is only rounding."""
    means = rows.sum(_moment, 0.0, 1)[0] / rows.n_samples
    variances = rows.sum(_moment, means[:, None], 2)[0] / rows.n_samples
    return np.where(variances > (_ROUNDING * means) ** 2, variances, 0.0)


def shares_below(rows: Rows, link: Link, levels: Sequence[float]) -> Floats:
    """The share of the rows at or below each predicted quantile."""
    losses = rows.sum(_pinball_losses, link, np.array(levels)[:, None])[0] / rows.n_samples
    return rows.sum(_at_or_below, link, _TIED * losses.mean())[0] / rows.n_samples


def _errors(shard: Shard, link: Link) -> Floats:
    return shard.y - link.inverse(shard.x[: len(shard.y)].T).T


def _moment(shard: Shard, centre: Floats | float, order: int) -> Sums:
    return ((shard.y - centre) ** order @ shard.weights,)


def _squared_errors(shard: Shard, link: Link) -> Sums:
    return (_errors(shard, link) ** 2 @ shard.weights,)


def _pinball_losses(shard: Shard, link: Link, levels: Floats) -> Sums:
    return (pinball(_errors(shard, link), levels) @ shard.weights,)


def _at_or_below(shard: Shard, link: Link, tolerance: float) -> Sums:
    return ((_errors(shard, link) <= tolerance) @ shard.weights,)


def _hits(shard: Shard, response: Classes) -> Sums:
    """The weight of the rows that are labelled correctly, and of all."""
    y, linear = shard.y.T, shard.x[: response.n_outputs].T
    is_known = ~np.isnan(y[:, 0])
    is_right = is_known & (response.strata(np.nan_to_num(y)) == response.likeliest(linear))
    return (np.array([shard.weights[is_right].sum(), shard.weights.sum()]),)
