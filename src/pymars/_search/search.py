"""Find the best next split for a growing least-squares fit."""

from math import prod

from pymars._kernels.scores import TIE
from pymars._model.terms import Terms
from pymars._rows.rows import Rows
from pymars._search.candidates import CandidateTable
from pymars._search.custom import best_custom_split
from pymars._search.grid import Grid
from pymars._search.rules import Rules, multiplied
from pymars._search.span import Span
from pymars._search.split import Split, forms_of
from pymars._search.sweeps import Sweeper, remembered_shape, sweep_bytes
from pymars._search.trial import Trial
from pymars._search.window import Window

_CONFIRMED = 0.999  # share of a running score that the rows must bear out
_MAX_DOUBTS = 25  # so many scores that the rows belie are rounding error; a veto is not one


def search_bytes(grid: Grid, rules: Rules, max_terms: int, n_rows: int, n_targets: int) -> int:
    """The most memory that a search takes."""
    sizes = grid, rules.max_parents(max_terms), max_terms
    remembered = 8 * prod(remembered_shape(*sizes, n_rows))
    return CandidateTable.bytes_for(*sizes, n_targets) + sweep_bytes(*sizes) + remembered


class Search:
    """A span, and the candidates for extending it."""

    def __init__(
        self, span: Span, grid: Grid, rules: Rules, max_terms: int, refine: bool = True
    ) -> None:
        self.span, self._grid, self._rules, self._refine = span, grid, rules, refine
        sizes = rules.max_parents(max_terms), max_terms
        self._table = CandidateTable(grid, rules, *sizes, span.explained.shape[1])
        self._sweeper = Sweeper(self._table, remembered_shape(grid, *sizes, span.rows.n_rows))
        self._swept: Span | None = None
        self._new_targets = False
        self._latest: Trial | None = None  # of the current span, so that no pass is taken twice

    def best_split(self, price: float) -> Split | None:
        """The split of greatest gain, checked against the rows. `price` is twice the noise."""
        if self._swept is not self.span:
            added = self.span.terms[len(self._swept.terms) if self._swept else 0 :]
            newcomers = [term for term in added if self._rules.can_be_parent(term)]
            self._sweeper.update(self.span, newcomers, price, self._new_targets)
            self._swept, self._new_targets = self.span, False
        best = None
        if self._rules.custom_types:
            best = best_custom_split(self.span, self._table, self._rules)
        doubts = 0
        while doubts < _MAX_DOUBTS:
            proposed, sharpness = self._table.best(self.span.rss) or (None, 0.0)
            if proposed is None or (best is not None and proposed.gain * (1 + TIE) < best.gain):
                break
            level_set = proposed.level_set
            if level_set is None or self._rules.accepts(proposed.parent, level_set):
                # Where the gain is flat to within the noise left, no knot in between can matter.
                is_flat = sharpness * self.span.rss <= price * (self.span.rss - proposed.gain)
                attempt = self._tried if is_flat else self._refined
                self._latest = attempt(proposed, self.span).remeasured(price)
                split = self._latest.split
                if split.gain > 0 and (best is None or split.gain * (1 + TIE) >= best.gain):
                    best = split
                if split.gain >= _CONFIRMED * proposed.gain or (
                    self._rules.hook and split.gain > 0
                ):
                    break
                doubts += 1
            self._table.withdraw(proposed)
        return best

    def trial(self, split: Split) -> Trial:
        latest = self._latest
        return latest if latest and latest.split is split else self._tried(split, self.span)

    def add(self, terms: Terms) -> None:
        """Extend the span with those of the terms that raise its rank."""
        offers = self._latest.offers if self._latest else ()
        offer = next((offer for offer in offers if offer.terms == terms), None)
        self.span, self._latest = (offer or self.span.offer(terms)).accepted(), None

    def retarget(self, rows: Rows) -> None:
        """Go on with new targets in the same metric, which costs one more lane for each parent."""
        self.span, self._new_targets, self._latest = self.span.refitted(rows), True, None

    def best_knot(self, split: Split, span: Span) -> Trial:
        """The best knot for the split's parent and column against another span, from scratch."""
        grid = Grid(self._grid.columns, [split.column], [self._grid.knots[split.column]])
        table = CandidateTable(grid, self._rules, 1, *span.explained.shape)
        Sweeper(table).update(span, [split.parent], price=0.0, new_targets=False)
        found = table.best()
        return self._tried(split, span) if found is None else self._refined(found.split, span)

    def _refined(self, split: Split, span: Span) -> Trial:
        """Try the knots between the split's neighbours on a grid that was thinned for speed."""
        knots = self._grid.knots[split.column]
        nearby = knots.around(split.knot) if self._refine and split.knot is not None else None
        if nearby is None:
            return self._tried(split, span)
        window = Window(span, split.parent, Grid(self._grid.columns, [split.column], [nearby]))
        found = window.best(self._rules)
        better = found is not None and found.gain > split.gain * (1 + TIE)
        return self._tried(found if found and better else split, span, window)

    def _tried(self, split: Split, span: Span, window: Window | None = None) -> Trial:
        columns = self._grid.columns
        factors, forms = forms_of(split, columns)
        accepted = [self._rules.accepts(split.parent, factor) for factor in factors]
        terms = tuple([multiplied(split.parent, factor, columns) for factor in factors])
        probe = span.probe(terms) if window is None else window.probe(terms, factors)
        return Trial(split, probe.offers([[k for k in form if accepted[k]] for form in forms]))
