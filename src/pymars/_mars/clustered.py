"""The forward pass for rows that come in groups.

The search ranks terms by their raw gain, and one that is constant within groups gains much from
their shared errors alone. Such terms can fill the pass, and crowd out real effects within groups.
So those that do not pay for their design effect are dropped, and the pass goes on without them.
"""

from dataclasses import replace

from pymars._glm.clusters import Clusters
from pymars._glm.newton import FREE
from pymars._glm.objective import Fit, Objective
from pymars._mars.backward import smaller_fits
from pymars._mars.dataset import Dataset
from pymars._mars.forward import Grown, grow
from pymars._mars.settings import Settings
from pymars._numeric.criterion import SEARCH_PENALTY

_CLUSTERED = 2.0  # the design effect from which a term crowds others out


def grow_in_groups(data: Dataset, objective: Objective, settings: Settings) -> Grown:
    """`grow`. If the rows have groups, the resulting objective charges for them."""
    grown = grow(data, objective, settings)
    if not (settings.has_groups and (clusters := Clusters.of(objective.rows, data.compile))):
        return grown
    paying = _paying(grown, clusters)  # even if the errors' correlation is 1
    for _ in range(2):
        clusters = clusters.at(paying.terms, grown.objective.point(paying))
        before, paying = paying, _paying(grown, clusters)
        if paying.terms == before.terms:
            break
    effects = clusters.design_effects(grown.fit.terms)
    crowding = {
        term.variables[-1]
        for term, effect in zip(grown.fit.terms, effects, strict=True)
        if effect > _CLUSTERED and term not in paying.terms
    }
    objective = replace(grown.objective.on_rows, clusters=clusters)
    inputs = frozenset(range(len(data.columns))) - crowding
    settings = replace(settings, rules=replace(settings.rules, inputs=inputs), verbose=0)
    further = grow(data, objective, settings, paying)
    return further._replace(stop_reason=further.stop_reason if inputs else grown.stop_reason)


def in_groups(grown: Grown, settings: Settings) -> Grown:
    """A pass of given terms, whose objective charges for any groups."""
    objective = grown.objective
    if not (settings.has_groups and (clusters := Clusters.of(objective.rows, objective.compile))):
        return grown
    clusters = clusters.at(grown.fit.terms, objective.point(grown.fit))
    return grown._replace(objective=replace(objective, clusters=clusters))


def _paying(grown: Grown, clusters: Clusters) -> Fit:
    """The terms that pay for themselves. Those that did not without groups need no trying."""
    objective = replace(grown.objective.on_rows, clusters=clusters)
    terms = grown.fit.terms[: grown.n_strong]
    strong = objective.fit(terms, grown.fit.start_for(terms), FREE)
    sizes = smaller_fits(objective, strong, objective.n_fixed)
    best = min(sizes, key=lambda fit: objective.quality(fit, SEARCH_PENALTY).gcv)
    return objective.fit(best.terms, best.coefficients, FREE)
