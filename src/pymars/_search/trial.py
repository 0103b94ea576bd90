"""A split that has been measured on the rows, and the choice among the forms that it can take."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pymars._model.terms import Terms
from pymars._search.span import Probe
from pymars._search.split import Split

Judge = Callable[[Terms, float], float]  # scores new terms and their gain; lower is better


class Trial(NamedTuple):
    split: Split
    probe: Probe  # of every term that the split might add
    forms: list[list[int]]  # the subsets of those that can enter, from the simplest to the full

    def remeasured(self, price: float) -> "Trial":
        """With the split's gain taken from the probe. A level set pays `price` for its freedom."""
        split = self.split
        charge = 0.0 if split.level_set is None else price * split.level_set.freedom
        gain = self.probe.offer(self.forms[-1])[1] - charge
        return self._replace(split=replace(split, gain=gain))

    def terms(self, room: int, judge: Judge) -> Terms:
        """The terms that the split adds: its best form that fits in `room`, the simplest if tied.

        Nothing fits if only one slot is left for a pair, unless the model is still a constant.
        """
        probe = self.probe
        offers = [probe.offer(form) for form in self.forms]

        def choose() -> Terms:
            options = [(tuple(probe.terms[k] for k in kept), gain) for kept, gain in offers if kept]
            return min(options, key=lambda option: judge(*option))[0] if options else ()

        chosen = choose()
        if len(chosen) > room and (room > 1 or len(probe.span.terms) == 1):
            full = offers[-1][0]
            offers += [probe.offer(full[:skip] + full[skip + 1 :]) for skip in range(len(full))]
            offers += [probe.offer([k]) for k in range(len(probe.terms))]
            offers = [offer for offer in offers if len(offer[0]) <= room]
            chosen = choose()
        return chosen if len(chosen) <= room else ()
