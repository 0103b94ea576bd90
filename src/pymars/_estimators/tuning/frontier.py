"""The held-out loss of the equation of each size, and the choice among them.

The folds measure two losses: the constant's, and that of their teachers, each of which never saw
its fold's held-out rows. An equation lies between those by how far it is from the teacher:

    loss = teacher's + (constant's - teacher's) * its distance / the constant's distance

It is no more than that of the folds' own fits of that size. Each term then adds a small price,
since the distances are taken on the rows that it was fitted to.

This is projective inference (Piironen, Paasiniemi and Vehtari, 2020). The distances hold no noise,
so no odd row can decide the size, and no fold has to distil anything.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from pymars._estimators.tuning.conformal import COMPARED_ROWS, OutOfFold
from pymars._estimators.tuning.ensemble import Ensemble
from pymars._estimators.tuning.lessons import Lessons
from pymars._estimators.tuning.members import Part
from pymars._estimators.tuning.teacher import Teacher
from pymars._model.equation import Equation
from pymars._model.records import Table
from pymars._numeric.arrays import Floats

# A term's price is the lesser of these shares, of the held-out loss and of the teacher's gain,
_OF_THE_LOSS, _OF_THE_GAIN = 3e-4, 3e-3
_OF_A_COEFFICIENT = 0.6  # but at least this share of what a useless coefficient gains


class Frontier:
    def __init__(
        self, ensemble: Ensemble, teachers: Mapping[Part, Teacher], lessons: Lessons
    ) -> None:
        self._judge, self._lessons, folds = ensemble.judge, lessons, ensemble.folds
        self._rows = np.concatenate([fold.held_out for fold in folds])
        self._n_samples, self._best_within = ensemble.objective.rows.n_samples, ensemble.best_within
        ends = np.cumsum([len(fold.held_out) for fold in folds])[:-1]

        def both(fold: Part) -> Floats:
            taught = teachers[fold].linear(lessons.sample.table[fold.held_out])
            constant = (fold.objective or ensemble.objective).null.coefficients[0]
            return np.stack([np.broadcast_to(constant, taught.shape), taught], axis=1)

        linear = [self._judge.shifted(both(fold), fold.held_out) for fold in folds]
        self._linear = np.vstack(linear)
        self._losses = np.vstack([*map(self._judge.losses, linear, (f.held_out for f in folds))])
        self._judge.discount_lone_rows(self._losses, self._rows)
        pairs = zip(np.split(self._losses, ends), folds, strict=True)
        self._by_fold = np.array(
            [np.average(losses, 0, self._judge.weights[fold.held_out]) for losses, fold in pairs]
        )
        self._constant_loss, self._teacher_loss = self._judge.over_folds(self._by_fold).tolist()

    @property
    def noise(self) -> float:
        """The teacher's held-out loss, unless outliers could make up most of that."""
        lessons = self._lessons
        return self._teacher_loss if lessons.objective.loss.is_bounded else lessons.dispersion

    @property
    def price(self) -> float:
        """What a term must take off the mean loss."""
        gain = abs(self._constant_loss - self._teacher_loss)
        useless = self._lessons.dispersion / self._n_samples
        return max(min(_OF_THE_LOSS * self.noise, _OF_THE_GAIN * gain), _OF_A_COEFFICIENT * useless)

    def table(self, equations: Sequence[Equation]) -> Table:
        """For equations by rising size, from the constant."""
        distances = np.array([*map(self._lessons.distance, equations)])
        left = distances / distances[0] if distances[0] > 0 else np.ones(len(equations))
        sizes = [len(equation.terms) for equation in equations]
        losses = self._by_fold @ np.array([left, 1 - left])
        plain = self._best_within(sizes)
        losses = np.where(
            self._judge.over_folds(plain) < self._judge.over_folds(losses), plain, losses
        )
        losses += self.price * np.subtract(sizes, 1)
        return {"n_terms": sizes} | self._judge.summary(losses)

    def choose(self, table: Table, one_se: bool, first: int) -> int:
        """A position among the sizes, from `first` on."""
        if not self._judge.is_better(self._losses[:, 1], self._losses[:, 0], self._rows):
            return first
        means, errors = (np.array(table[name][first:]) for name in ("mean_loss", "std_error"))
        best = int(means.argmin())
        return first + int((means <= means[best] + one_se * errors[best]).argmax())

    def out_of_fold(self, equations: Sequence[Equation], chosen: int) -> OutOfFold:
        """The folds' teachers' predictions, moved by what each equation misses of the teacher."""
        sample, step = self._lessons.sample, 1 + len(self._rows) // COMPARED_ROWS

        def linear(position: int, step: int) -> Floats:
            rows, (constant, taught) = self._rows[::step], self._linear[::step].swapaxes(0, 1)
            if not position:
                return constant
            return taught + equations[position].linear(sample.table[rows]) - sample.y[rows]

        every_size = np.stack([linear(k, step) for k in range(len(equations))], axis=1)
        return OutOfFold(self._rows, linear(chosen, 1), self._rows[::step], every_size, chosen)
