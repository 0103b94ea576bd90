"""The many models that are averaged: every degree, shrinkage and size, on each part of the rows.

A part repeats the search on its own rows, knots included. It is prepared once for all degrees, and
one forward pass serves every size and shrinkage.
"""

import math
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from pymars._data.rows import Sample, load_rows
from pymars._estimators.tuning.folds import Fold
from pymars._estimators.tuning.ridge import SHRINKAGES, RidgePaths
from pymars._glm.blocks import Shrinkage
from pymars._glm.losses.likelihoods import NoEventsError
from pymars._glm.objective import Fit, Objective
from pymars._mars.assembly import measure_bounds
from pymars._mars.dataset import Dataset
from pymars._mars.forward import Grown, grow
from pymars._mars.settings import Settings
from pymars._mars.shrinkage import with_pilot_tables
from pymars._mars.tables import with_tables
from pymars._mars.trends import prepare_search
from pymars._model.encoding import Encoding
from pymars._model.equation import Equation, with_reach
from pymars._model.jumps import tabled_input
from pymars._model.records import Step
from pymars._model.terms import INTERCEPT
from pymars._numeric.arrays import Floats, Integers
from pymars._numeric.threads import Threads

_SURE = 2.5  # times the log of the candidates' number; the best of them gains twice that from noise


def sizes_to(limit: int, every: int = 12, ratio: float = 1.15) -> list[int]:
    """Every size to some point, then ever larger steps, and the limit itself."""
    sizes = list(range(1, min(every, limit) + 1))
    while sizes[-1] < limit:
        sizes.append(min(limit, round(ratio * sizes[-1])))
    return sizes


def settings_to(limit: int) -> list[tuple[float, int]]:
    return list(product(SHRINKAGES, sizes_to(limit)))


class ForwardPass(NamedTuple):
    """One forward pass, which every part makes."""

    degree: int
    # "screened" takes only the inputs that the plain search was sure of. "curved" has powers too.
    kind: Literal["plain", "screened", "curved"] = "plain"


class Family(NamedTuple):
    """Several models over one list of terms."""

    equation: Equation  # its coefficients are (n_terms, n_models * n_outputs)
    n_outputs: int

    @classmethod
    def of(cls, equation: Equation, coefficients: Floats) -> "Family":
        """From coefficients as (n_models, n_terms, n_outputs)."""
        return cls(
            replace(equation, coefficients=np.hstack(list(coefficients))), coefficients.shape[2]
        )

    @property
    def coefficients(self) -> Floats:
        """(n_terms, n_models, n_outputs)."""
        return self.equation.coefficients.reshape(len(self.equation.terms), -1, self.n_outputs)

    def linear(self, table: Floats) -> Floats:
        """(n_rows, n_models, n_outputs), before any offset."""
        design = self.equation.design(self.equation.prepare(table, warn=False))
        return (design @ self.equation.coefficients).reshape(len(table), -1, self.n_outputs)

    def mixed(self, shares: Floats) -> Equation:
        """The weighted sum of the models."""
        coefficients = np.einsum("tmk,m->tk", self.coefficients, shares)
        kept = [0, *(np.flatnonzero(coefficients[1:].any(axis=1)) + 1).tolist()]
        terms = tuple(self.equation.terms[m] for m in kept)
        return Equation(with_reach(self.equation.columns, terms), terms, coefficients[kept])


class Part:
    """Some training rows, and the rows that they leave out."""

    def __init__(
        self,
        sample: Sample,
        fold: Fold | None,
        encoding: Encoding,
        settings: Settings,
        threads: Threads,
    ) -> None:
        self.sample = sample = sample.take(fold[0]) if fold else sample
        self.held_out = fold[1] if fold else np.arange(0)
        self.settings, self.threads = settings, threads
        self.data = prepare_search(load_rows(sample, threads), encoding, settings)
        self.objective: Objective | None
        try:
            self.objective = self.data.objective(settings)
        except NoEventsError:
            if not fold:
                raise
            self.objective = None
        self.families: dict[ForwardPass, Family] = {}
        self.steps: dict[ForwardPass, tuple[Step, ...]] = {}
        self.sure_inputs: dict[int, frozenset[int]] = {}  # by degree
        self.spreads = _spreads(sample)

    @cached_property
    def searched(self) -> Dataset:
        """The data, with the tables that it bears out among the kept terms."""
        assert self.objective is not None
        return with_pilot_tables(
            self.data, self.objective, replace(self.settings, shrinkage="levels")
        )

    @property
    def sizes(self) -> Integers:
        """The terms that each setting of each search really has."""
        slopes = [family.coefficients[1:] for family in self.families.values()]
        return np.concatenate([1 + slope.any(axis=2).sum(axis=0) for slope in slopes])

    def linear(self, table: Floats) -> Floats:
        """(n_rows, n_settings, n_outputs), for all the searches."""
        return np.hstack([family.linear(table) for family in self.families.values()])

    def equation(self, setting: int) -> Equation:
        return self.mixed(np.arange(len(self.sizes)) == setting)[0]

    def mixed(self, shares: Floats) -> list[Equation]:
        """Equations that add up to the weighted mean of the settings."""
        families = list(self.families.values())
        ends = np.cumsum([family.coefficients.shape[1] for family in families])
        pairs = zip(families, np.split(shares, ends[:-1]), strict=True)
        equations = [family.mixed(part) for family, part in pairs if part.any()]
        if self.objective is None:
            return equations
        sums = [(equation.terms, equation.coefficients) for equation in equations]
        bounds = (measure_bounds(self.objective, self.settings, [one])[0] for one in sums)
        return [replace(one, bound=bound) for one, bound in zip(equations, bounds, strict=True)]

    def search(self, search: ForwardPass, n_terms: int, limit: int, constant: Floats) -> None:
        """Grow to `n_terms`, and fit `settings_to(limit)`. With no events, all are `constant`."""
        sizes = sizes_to(limit)
        settings = self.settings
        columns = self.data.columns
        if self.objective is None:
            coefficients = np.broadcast_to(constant, (len(settings_to(limit)), *constant.shape))
            self.families[search] = Family.of(
                Equation(columns, (INTERCEPT,), constant), coefficients
            )
            return
        inputs = self.sure_inputs[search.degree] if search.kind == "screened" else None
        is_curved = search.kind == "curved"
        rules = replace(settings.rules, max_degree=search.degree, inputs=inputs, powers=is_curved)
        threshold = settings.threshold ** (2 if is_curved else 1)  # there may be no noise at all
        settings = replace(settings, rules=rules, max_terms=n_terms, threshold=threshold, kept=())
        data = self.searched
        settings = replace(settings, max_terms=n_terms + len(data.kept) - len(self.data.kept))
        grown = grow(data, replace(self.objective, n_fixed=1 + len(data.kept)), settings)
        paths = RidgePaths(*_with_tables_settled(grown, self.objective.n_fixed), self.spreads)
        sizes[1:] = [max(size, self.objective.n_fixed) for size in sizes[1:]]
        coefficients = np.concatenate([paths.path(shrinkage, sizes) for shrinkage in SHRINKAGES])
        coefficients[:: len(sizes), 0] = self.objective.null.coefficients[0]
        columns = with_reach(self.objective.constraints.clip(columns, paths.pool), paths.pool)
        self.families[search] = Family.of(Equation(columns, paths.pool, constant), coefficients)
        if search.kind == "plain":
            term_penalty = _SURE * math.log(self.sample.size * len(columns)) * grown.fit.dispersion
            self.sure_inputs[search.degree] = frozenset(
                j for term in paths.worth(term_penalty) for j in term.variables
            )
        self.steps[search] = grown.steps


def _with_tables_settled(grown: Grown, n_fixed: int) -> tuple[Objective, Fit]:
    """With any tables estimated beside the terms that were found, and free to be pruned."""
    tabled = [j for term in grown.fit.terms if (j := tabled_input(term)) is not None]
    if not tabled:
        return grown.objective, grown.fit
    objective = replace(grown.objective.on_rows, n_fixed=n_fixed)
    fit, precisions = with_tables(objective, grown.fit, [], tabled, roughly=True)
    return replace(objective, blocks=(Shrinkage(precisions),)), fit


def _spreads(sample: Sample) -> Floats:
    """The standard deviation of each input where it is present."""
    present = ~np.isnan(sample.table)
    weights = present * (1.0 if sample.weights is None else sample.weights[:, None])
    shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
    values = np.where(present, sample.table, 0.0)
    return np.sqrt((shares * (values - (shares * values).sum(axis=0)) ** 2).sum(axis=0))
