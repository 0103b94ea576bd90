"""A split that has been measured on the rows, and the choice among the forms that it can take."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pymars._mars.search.basis import Extension
from pymars._mars.search.split import Split
from pymars._model.terms import Terms

FormCriterion = Callable[[Terms, float], float]  # scores new terms and their gain; lower is better


class Forms(NamedTuple):
    split: Split
    extensions: list[Extension]  # for each form, from the simplest to the full

    def remeasured(self, freedom_penalty: float) -> "Forms":
        """With the split's gain taken from the rows, less the penalty for a level set's freedom."""
        split = self.split
        charge = 0.0 if split.level_set is None else freedom_penalty * split.level_set.freedom
        return Forms(replace(split, gain=self.extensions[-1].gain - charge), self.extensions)

    def extension(self, terms: Terms) -> Extension | None:
        """The form that has just these terms, if there is one."""
        return next((extension for extension in self.extensions if extension.terms == terms), None)

    def terms(self, room: int, judge: FormCriterion) -> Terms:
        """The terms that the split adds: its best form that fits in `room`, the simplest if tied.

        Nothing fits if only one slot is left for a pair, unless the model is still a constant.
        """
        chosen = _best(self.extensions, judge)
        projection, _, full, *_ = self.extensions[-1]
        if len(chosen) > room and (room > 1 or len(projection.basis.terms) == 1):
            all_but_one = [full[:skip] + full[skip + 1 :] for skip in range(len(full))]
            extensions = self.extensions + projection.extensions(
                all_but_one + [[k] for k in range(len(projection.terms))]
            )
            chosen = _best(
                [extension for extension in extensions if len(extension.terms) <= room], judge
            )
        return chosen if len(chosen) <= room else ()


def _best(extensions: list[Extension], judge: FormCriterion) -> Terms:
    useful = [extension for extension in extensions if extension.terms]
    if len(useful) > 1:
        return min(useful, key=lambda extension: judge(extension.terms, extension.gain)).terms
    return useful[0].terms if useful else ()
