"""A split that has been measured on the rows, and the choice among the forms that it can take."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from pymars._model.terms import Terms
from pymars._search.span import Offer
from pymars._search.split import Split

Judge = Callable[[Terms, float], float]  # scores new terms and their gain; lower is better


class Trial(NamedTuple):
    split: Split
    offers: list[Offer]  # for each form, from the simplest to the full

    def remeasured(self, price: float) -> "Trial":
        """With the split's gain taken from the rows. A level set pays `price` for its freedom."""
        split = self.split
        charge = 0.0 if split.level_set is None else price * split.level_set.freedom
        return Trial(replace(split, gain=self.offers[-1].gain - charge), self.offers)

    def terms(self, room: int, judge: Judge) -> Terms:
        """The terms that the split adds: its best form that fits in `room`, the simplest if tied.

        Nothing fits if only one slot is left for a pair, unless the model is still a constant.
        """
        chosen, (probe, _, full, *_) = _best(self.offers, judge), self.offers[-1]
        if len(chosen) > room and (room > 1 or len(probe.span.terms) == 1):
            all_but_one = [full[:skip] + full[skip + 1 :] for skip in range(len(full))]
            offers = self.offers + probe.offers(
                all_but_one + [[k] for k in range(len(probe.terms))]
            )
            chosen = _best([offer for offer in offers if len(offer.terms) <= room], judge)
        return chosen if len(chosen) <= room else ()


def _best(offers: list[Offer], judge: Judge) -> Terms:
    useful = [offer for offer in offers if offer.terms]
    if len(useful) > 1:
        return min(useful, key=lambda offer: judge(offer.terms, offer.gain)).terms
    return useful[0].terms if useful else ()
