"""Find the best next split for a growing least-squares fit."""

from itertools import islice
from math import prod

from pymars._data.rows import Rows
from pymars._mars.search.basis import Basis
from pymars._mars.search.candidates import CandidateTable
from pymars._mars.search.custom import best_custom_split
from pymars._mars.search.families import families_for
from pymars._mars.search.forms import Forms
from pymars._mars.search.grid import Grid
from pymars._mars.search.listed import ListedCandidates
from pymars._mars.search.rules import Rules, multiplied
from pymars._mars.search.split import Split, forms_of
from pymars._mars.search.sweeps import Sweeper, remembered_shape, sweep_bytes
from pymars._mars.search.window import Window
from pymars._model.terms import Terms
from pymars._numeric.kernels.scores import TIE

_CONFIRMED = 0.999  # share of a running score that the rows must bear out
_ROUGHLY = 0.5  # the same for a family's scores, which may rest on rounded positions
_SAME = 1e-6  # share by which the gains of one line, written in two ways, may differ
_MAX_REJECTIONS = 25  # scores that the rows belie, beyond which all are rounding error


def search_bytes(grid: Grid, rules: Rules, max_terms: int, n_rows: int, n_targets: int) -> int:
    """The most memory that a search takes."""
    sizes = grid, rules.max_parents(max_terms), max_terms
    remembered = 8 * prod(remembered_shape(*sizes, n_rows))
    return CandidateTable.bytes_for(*sizes, n_targets) + sweep_bytes(*sizes) + remembered


class Search:
    """A basis, and the candidates for extending it."""

    def __init__(
        self, basis: Basis, grid: Grid, rules: Rules, max_terms: int, refine: bool = True
    ) -> None:
        self.basis, self._grid, self._rules, self._refine = basis, grid, rules, refine
        sizes = rules.max_parents(max_terms), max_terms
        self._table = CandidateTable(grid, rules, *sizes, basis.explained.shape[1])
        self._sweeper = Sweeper(self._table, remembered_shape(grid, *sizes, basis.rows.n_rows))
        families = families_for(grid, rules)
        self._listed = ListedCandidates(families, grid.columns, rules) if families else None
        self._swept: Basis | None = None
        self._new_targets = False
        self._latest: Forms | None = None  # of the current basis, so that no pass is taken twice

    def best_split(self, freedom_penalty: float) -> Split | None:
        """The split of greatest gain, checked against the rows.

        `freedom_penalty` is what a degree of freedom costs: twice the residual variance.
        """
        if self._swept is not self.basis:
            added = self.basis.terms[len(self._swept.terms) if self._swept else 0 :]
            newcomers = [term for term in added if self._rules.can_be_parent(term)]
            self._sweeper.update(self.basis, newcomers, freedom_penalty, self._new_targets)
            if self._listed:
                self._listed.update(self.basis)
            self._swept, self._new_targets = self.basis, False
        best = self._best_on_grid(freedom_penalty)
        if (
            self._listed is None
            or (listed := self._best_listed(self._listed, freedom_penalty)) is None
        ):
            return best
        is_ahead = best is not None and best.gain > listed.split.gain * (1 + _SAME)
        if best and is_ahead and not self._listed.is_smooth(best, self.basis, freedom_penalty):
            return best
        self._latest = listed
        return listed.split

    def forms(self, split: Split) -> Forms:
        latest = self._latest
        return latest if latest and latest.split is split else self._tried(split, self.basis)

    def add(self, terms: Terms) -> None:
        """Extend the basis with those of the terms that raise its rank."""
        extension = self._latest.extension(terms) if self._latest else None
        self.basis = (extension or self.basis.extension(terms)).accepted()
        self._latest = None

    def retarget(self, rows: Rows) -> None:
        """Go on with new targets and the same weights, at one more lane for each parent."""
        self.basis = self.basis.refitted(rows)
        self._new_targets = True
        self._latest = None

    def best_knot(self, split: Split, basis: Basis) -> Forms:
        """The best knot for the split's parent and column against another basis, from scratch."""
        grid = Grid(self._grid.columns, [split.column], [self._grid.knots[split.column]])
        table = CandidateTable(grid, self._rules, 1, *basis.explained.shape)
        Sweeper(table).update(basis, [split.parent], freedom_penalty=0.0, new_targets=False)
        found = table.best()
        return self._tried(split, basis) if found is None else self._refined(found.split, basis)

    def _best_listed(self, candidates: ListedCandidates, freedom_penalty: float) -> Forms | None:
        for proposed in islice(candidates.proposals(), _MAX_REJECTIONS):
            forms = self._tried(proposed, self.basis).remeasured(freedom_penalty)
            if forms.split.gain >= _ROUGHLY * proposed.gain:
                return forms
        return None

    def _best_on_grid(self, freedom_penalty: float) -> Split | None:
        best = None
        if self._rules.custom_types:
            best = best_custom_split(self.basis, self._table, self._rules)
        n_rejected = 0
        while n_rejected < _MAX_REJECTIONS:
            proposed, sharpness = self._table.best(self.basis.rss) or (None, 0.0)
            if proposed is None or (best is not None and proposed.gain * (1 + TIE) < best.gain):
                break
            level_set = proposed.level_set
            if level_set is None or self._rules.accepts(proposed.parent, level_set):
                # Where the gain is flat to within the noise left, no knot in between can matter.
                is_flat = sharpness * self.basis.rss <= freedom_penalty * (
                    self.basis.rss - proposed.gain
                )
                attempt = self._tried if is_flat else self._refined
                self._latest = attempt(proposed, self.basis).remeasured(freedom_penalty)
                split = self._latest.split
                if split.gain > 0 and (best is None or split.gain * (1 + TIE) >= best.gain):
                    best = split
                if split.gain >= _CONFIRMED * proposed.gain or (
                    self._rules.hook and split.gain > 0
                ):
                    break
                n_rejected += 1
            self._table.withdraw(proposed)
        return best

    def _refined(self, split: Split, basis: Basis) -> Forms:
        """Try the knots between the split's neighbours on a grid that was thinned for speed."""
        knots = self._grid.knots[split.column]
        nearby = knots.around(split.knot) if self._refine and split.knot is not None else None
        if nearby is None:
            return self._tried(split, basis)
        window = Window(basis, split.parent, Grid(self._grid.columns, [split.column], [nearby]))
        found = window.best(self._rules)
        better = found is not None and found.gain > split.gain * (1 + TIE)
        return self._tried(found if found and better else split, basis, window)

    def _tried(self, split: Split, basis: Basis, window: Window | None = None) -> Forms:
        columns = self._grid.columns
        factors, forms = forms_of(split, columns)
        accepted = [self._rules.accepts(split.parent, factor) for factor in factors]
        terms = tuple([multiplied(split.parent, factor, columns) for factor in factors])
        projection = basis.project(terms) if window is None else window.project(terms)
        return Forms(
            split, projection.extensions([[k for k in form if accepted[k]] for form in forms])
        )
