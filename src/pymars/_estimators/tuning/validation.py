"""Score predictions for held-out rows, by one loss for all the folds."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pymars._data.rows import Sample
from pymars._glm.baseline import derivatives_at
from pymars._glm.objective import Objective
from pymars._model.records import Table
from pymars._numeric.arrays import Floats, Integers

Predict = Callable[[Floats], Floats]  # from a table to (n_rows, n_models, n_outputs)

_BLOCK_CELLS = 2**18
_STRATUM = 2048  # held-out rows that share a baseline, where the loss has one
_WORST = 1e100  # a model that overflows simply loses
_EVIDENCE = 2.0  # standard errors by which the teacher must beat the constant
_FEW_EVENTS = 40  # with this effective sample, twice as many


class Validator:
    def __init__(self, sample: Sample, objective: Objective, folds: list[Integers]) -> None:
        self._sample, self._objective = sample, objective
        self.weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
        self._sharp = objective.loss.sharpened(1e9)  # the pinball loss gets its corner back
        self._fold_weights = np.array([self.weights[rows].sum() for rows in folds])

    def over_folds(self, losses: Floats) -> Floats:
        """The mean over all the held-out rows, from each fold's, (n_folds, n_models)."""
        return np.asarray(np.average(losses, axis=0, weights=self._fold_weights))

    def summary(self, losses: Floats) -> Table:
        errors = losses.std(axis=0) / math.sqrt(max(1, len(losses) - 1))
        return {"mean_loss": self.over_folds(losses).tolist(), "std_error": errors.tolist()}

    def linear(self, predict: Predict, rows: Integers) -> Floats:
        """With the offset."""
        return self.shifted(predict(self._sample.table[rows]), rows)

    def shifted(self, linear: Floats, rows: Integers) -> Floats:
        offset = self._sample.offset
        return linear if offset is None else linear + offset[rows, None]

    def losses(self, linear: Floats, rows: Integers) -> Floats:
        """Each row's loss under each model, (n_rows, n_models), for the rows of one fold."""
        n_rows, n_models, n_outputs = linear.shape
        if self._objective.profiles:
            losses = np.empty((n_rows, n_models))
            for block in _strata(n_rows):
                at = derivatives_at(
                    self._sample.take(rows[block]), linear[block, :, 0], self._sharp
                )
                losses[block] = at.deviance.T
        else:
            y = self._sample.y[rows].repeat(n_models, axis=0).T
            eta = linear.reshape(-1, n_outputs).T
            with np.errstate(all="ignore"):
                losses = self._objective.output_weights @ self._sharp.derivatives(y, eta).deviance
        return np.where(losses < _WORST, losses, _WORST).reshape(n_rows, n_models)

    def mean_losses(self, predict: Predict, rows: Integers, n_models: int) -> Floats:
        blocks = self._blocks(rows, n_models)
        total = sum(
            self.weights[block] @ self.losses(self.linear(predict, block), block)
            for block in blocks
        )
        return np.asarray(total / self.weights[rows].sum())

    def discount_lone_rows(self, losses: Floats, rows: Integers) -> None:
        """Let no one row decide between the models, whose `losses` are changed in place.

        On its worst row, a model trails the best by no more than it does on its next worst. The
        first model is the constant, which is left as it is.
        """
        counts = np.ones(len(rows)) if self._sample.counts is None else self._sample.counts[rows]
        least = losses.min(axis=1)
        weights = self.weights[rows] / counts
        for column in losses.T[1:]:
            behind = weights * (column - least)
            is_worst = rows == rows[behind.argmax()]  # forward folds may test it more than once
            if counts[behind.argmax()] <= 1 and not is_worst.all():
                most = least[is_worst] + behind[~is_worst].max() / weights[is_worst]
                column[is_worst] = np.minimum(column[is_worst], most)

    def expansion(self, predict: Predict, rows: Integers, n_models: int) -> tuple[Floats, Floats]:
        """The gradient and the Hessian of the loss in the models' shares of a mixture, about the
        first model alone. The Hessian is scaled to give each model alone its true loss.
        """
        loss = self._sharp
        gradient, excess = np.zeros(n_models), np.zeros(n_models)
        hessian = np.zeros((n_models,) * 2)
        for block in self._blocks(rows, n_models):
            linear = self.linear(predict, block)
            at = derivatives_at(self._sample.take(block), linear[:, 0], loss)
            curvatures = np.ones((1, 1))
            if not loss.has_flat_weights:
                curvatures = loss.search_weights(at, at.curvature.mean(axis=1, keepdims=True))
            weights = self._objective.output_weights[:, None] * self.weights[block]
            changes = (linear - linear[:, :1]).transpose(1, 2, 0).reshape(n_models, -1)
            if self._objective.profiles:  # the baseline takes up any change of level
                changes -= np.average(changes, 1, (weights * curvatures)[0] + 1e-300)[:, None]
            gradient += changes @ (weights * at.gradient).ravel()
            changes *= np.sqrt(weights * curvatures).ravel()
            hessian += changes @ changes.T
            losses = self.losses(linear, block)
            excess += self.weights[block] @ (losses - losses[:, :1])
        scales = np.sqrt((excess + 2 * gradient).clip(0) / hessian.diagonal().clip(1e-300))
        return gradient, scales * hessian * scales[:, None]

    def is_better(self, model: Floats, simplest: Floats, rows: Integers) -> bool:
        """Given each row's losses. The best of many models looks a little better even on noise."""
        weights, n_effective = self.weights[rows], self._objective.criterion.n_effective
        gain = np.average(simplest - model, weights=weights)
        variance = np.average((simplest - model - gain) ** 2, weights=weights)
        # A few huge values can make even a near-perfect fit look insignificant.
        if model.min() >= 0 and gain > 0.5 * np.average(simplest, weights=weights):
            return True
        # A few events say little of the variance, and so must say more of the gain.
        is_rare = n_effective < self._sample.size / 2
        evidence = _EVIDENCE * (1 + is_rare * _FEW_EVENTS / n_effective)
        return bool(gain > evidence * math.sqrt(variance / min(weights.sum(), self._sample.size)))

    def _blocks(self, rows: Integers, n_models: int) -> Iterator[Integers]:
        if self._objective.profiles:
            return (rows[block] for block in _strata(len(rows)))
        step = max(64, _BLOCK_CELLS // (n_models * self._sample.y.shape[1]))
        return (rows[start : start + step] for start in range(0, len(rows), step))


def _strata(n_rows: int) -> list[slice]:
    count = -(-n_rows // _STRATUM)
    return [slice(k, None, count) for k in range(count)]
