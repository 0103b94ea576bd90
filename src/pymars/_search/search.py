"""Find the best next split for a growing least-squares fit."""

from collections.abc import Callable
from dataclasses import replace

from pymars._kernels.scores import TIE
from pymars._model.factors import HingeFunction
from pymars._model.terms import BasisFunction, Terms
from pymars._rows.rows import Rows
from pymars._search.candidates import CandidateTable
from pymars._search.custom import best_custom_split
from pymars._search.grid import Grid
from pymars._search.knots import Knots
from pymars._search.rules import Rules, multiplied
from pymars._search.span import Probe, Span
from pymars._search.split import Split, forms_of

Judge = Callable[[Terms, float], float]  # scores new terms and their gain; lower is better

_CONFIRMED = 0.999  # share of a running score that the rows must bear out
_MAX_DOUBTS = 25


def parent_capacity(rules: Rules, max_terms: int) -> int:
    return 1 if rules.max_degree == 1 else max_terms


class Search:
    """A span, and the candidates for extending it."""

    def __init__(
        self, span: Span, grid: Grid, rules: Rules, max_terms: int, refine: bool = True
    ) -> None:
        self.span, self._grid, self._rules = span, grid, rules
        self._max_terms, self._refine = max_terms, refine
        n_targets = span.explained.shape[1]
        capacity = parent_capacity(rules, max_terms)
        self._table = CandidateTable(grid, rules, capacity, max_terms, n_targets)
        self._swept: Span | None = None
        self._new_targets = False
        self._probed: tuple[Split, Probe, list[list[int]]] | None = None

    def best_split(self, price: float) -> Split | None:
        """The split of greatest gain, checked against the rows. `price` is twice the noise."""
        if self._swept is not self.span:
            added = self.span.terms[len(self._swept.terms) if self._swept else 0 :]
            newcomers = [term for term in added if self._rules.can_be_parent(term)]
            self._table.update(self.span, newcomers, price, self._new_targets)
            self._swept, self._new_targets = self.span, False
        best = None
        if self._rules.custom_types:
            best = best_custom_split(self.span, self._table, self._rules)
        for _ in range(_MAX_DOUBTS):
            proposed = self._table.best()
            if proposed is None or (best is not None and proposed.gain * (1 + TIE) < best.gain):
                break
            level_set = proposed.level_set
            if level_set is None or self._rules.accepts(proposed.parent, level_set):
                # Where the gain is flat to within the noise, no knot in between can matter.
                sharp = self._table.sharpness > price
                split = self._measured(
                    self.refined(proposed, self.span) if sharp else proposed, price
                )
                if split.gain > 0 and (best is None or split.gain * (1 + TIE) >= best.gain):
                    best = split
                if split.gain >= _CONFIRMED * proposed.gain or (
                    self._rules.hook and split.gain > 0
                ):
                    break
            self._table.withdraw(proposed)
        return best

    def terms_for(self, split: Split, room: int, judge: Judge, span: Span | None = None) -> Terms:
        """The terms that a split adds: its best form that fits in `room`, the simplest if tied.

        Nothing fits if only one slot is left for a pair, unless the model is still a constant.
        """
        probe, forms = self._probe(split, span or self.span)
        offers = [probe.offer(form) for form in forms]

        def choose() -> Terms:
            options = [(tuple(probe.terms[k] for k in kept), gain) for kept, gain in offers if kept]
            return min(options, key=lambda option: judge(*option))[0] if options else ()

        chosen = choose()
        if len(chosen) > room and (room > 1 or len(self.span.terms) == 1):
            full = offers[-1][0]
            offers += [probe.offer(full[:skip] + full[skip + 1 :]) for skip in range(len(full))]
            offers += [probe.offer([k]) for k in range(len(probe.terms))]
            offers = [offer for offer in offers if len(offer[0]) <= room]
            chosen = choose()
        return chosen if len(chosen) <= room else ()

    def add(self, terms: Terms) -> None:
        """Extend the span with those of the terms that raise its rank."""
        reusable = self._probed is not None and all(t in self._probed[1].terms for t in terms)
        probe = self._probed[1] if self._probed and reusable else self.span.probe(terms)
        self.span, self._probed = probe.extended(probe.positions(terms)), None

    def retarget(self, rows: Rows) -> None:
        """Go on with new targets in the same metric, which costs one more lane for each parent."""
        self.span, self._new_targets, self._probed = self.span.refitted(rows), True, None

    def best_knot(self, split: Split, span: Span) -> Split:
        """The best knot for the split's parent and column against another span, from scratch."""
        found = self._scan(split, span, self._grid.knots[split.column], is_window=False)
        return split if found is None else self.refined(found, span)

    def refined(self, split: Split, span: Span) -> Split:
        """Try the knots between the split's neighbours on a grid that was thinned for speed."""
        searched, finer, _ = self._grid.knots[split.column]
        if finer is None or split.knot is None or not self._refine:
            return split
        cell = int(searched.searchsorted(split.knot))
        low, high = finer.searchsorted(
            searched[[max(cell - 1, 0), min(cell + 1, len(searched) - 1)]]
        )
        if high - low <= 2:
            return split
        found = self._scan(split, span, Knots(finer[low : high + 1]), is_window=True)
        return found if found is not None and found.gain > split.gain * (1 + TIE) else split

    def _scan(self, split: Split, span: Span, knots: Knots, is_window: bool) -> Split | None:
        grid = Grid(self._grid.columns, [split.column], [knots], is_window)
        table = CandidateTable(grid, self._rules, 1, len(span.terms), span.explained.shape[1])
        table.update(span, [split.parent], price=0.0)
        return table.best()

    def _measured(self, split: Split, price: float) -> Split:
        """The split with its gain taken from the rows."""
        probe, forms = self._probe(split, self.span)
        charge = 0.0 if split.level_set is None else price * split.level_set.freedom
        measured = replace(split, gain=probe.offer(forms[-1])[1] - charge)
        self._probed = measured, probe, forms
        return measured

    def _probe(self, split: Split, span: Span) -> tuple[Probe, list[list[int]]]:
        """A probe of every term that the split might add, and the positions of each form's."""
        if span is self.span and self._probed is not None and self._probed[0] is split:
            return self._probed[1:]
        columns = self._grid.columns
        factors, forms = forms_of(split, columns)
        accepted = [self._rules.accepts(split.parent, factor) for factor in factors]
        probe = span.probe(tuple([multiplied(split.parent, f, columns) for f in factors]))
        return probe, [[k for k in form if accepted[k]] for form in forms]


def has_movable_knot(split: Split, terms: tuple[BasisFunction, ...]) -> bool:
    """Whether these terms, added for this split, hold one of its standard hinges."""
    hinge = terms[-1].hinges[-1] if terms else None
    return split.hinge_type is HingeFunction and isinstance(hinge, HingeFunction)
