"""Choose one size from the pruning path."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral

from pymars._model.equation import with_reach
from pymars._model.model import Model
from pymars._model.records import Quality, Subset
from pymars._model.terms import size_of
from pymars._numeric.criterion import Criterion, Penalty, Size, charge_per_knot


def priced(quality: Quality, criterion: Criterion, size: Size, penalty: Penalty) -> Quality:
    """The quality with its criterion worked out at this penalty."""
    charge = charge_per_knot(penalty, size)
    if any(quality.relief):
        size = size.relieved(quality.relief, criterion.width)
    gcv = criterion(quality.loss, quality.dispersion, size, charge)
    loss, dispersion, _, _, converged, shape, relief = quality  # far quicker than `_replace`
    return Quality(loss, dispersion, gcv, charge, converged, shape, relief)


def charged_in_turn(sizes: Sequence[Quality], n_samples: float, lag: float) -> list[Quality]:
    """The sizes, from the constant up, with each term charged at the dispersion as it enters.

    Under a log link a few rows make most of the dispersion, and a term through them takes them out
    of it. Charged all at the last dispersion, the terms would set their own price. Term k pays

        (c[k] - c[k-1]) s[k] (s[k-1] / s[k]) ** lag

    for c the criterion's charge in dispersions s. A lag of 1 is a score test, and 0 is Wald's.

    But a dispersion also falls as real misfit goes, and the last one is then the right one. So the
    plain criterion keeps a share of (1 - lag) / 2, which did best in `benchmarks/regret.py`.
    """
    charged, paid, units = [], 0.0, 0.0
    for below, size in pairwise([sizes[0], *sizes]):
        if size.dispersion and size.gcv < math.inf:
            before, units = units, (size.gcv - size.loss / n_samples) / size.dispersion
            fall = max(1.0, below.dispersion / size.dispersion)
            paid += (units - before) * size.dispersion * fall**lag
            in_turn = size.loss / n_samples + paid
            size = size._replace(gcv=in_turn + (1 - lag) / 2 * (size.gcv - in_turn))
        charged.append(size)
    return charged


def best_size(scores: list[float], fewest: int = 1) -> int:
    """The number of terms whose score is least, given scores for 1, 2, ... terms; ties go small."""
    least = min(scores := scores[fewest - 1 :])
    return fewest + next(
        k for k, score in enumerate(scores) if math.isclose(score, least, rel_tol=1e-12)
    )


def prune_as_asked(model: Model, penalty: Penalty | None, n_terms: int | None) -> Model:
    """`prune` for a user, whose choice of size a bootstrap must follow."""
    if model.overrides:
        raise ValueError("A model with fixed coefficients cannot be pruned. Use refit(drop=).")
    pruned = prune(model, penalty, n_terms)
    asked = None if n_terms is None else int(n_terms)
    return replace(pruned, training=replace(pruned.training, asked_size=asked))


def prune(model: Model, penalty: Penalty | None, n_terms: int | None) -> Model:
    """The model with the size that another penalty prefers, or with a given size."""
    path, criterion = model.path, model.training.criterion
    assert path is not None
    pool, sizes, surcharge = path.pool, path.sizes, path.surcharge
    if n_terms is not None and not (isinstance(n_terms, Integral) and n_terms in sizes):
        run = sum(size == k for k, size in enumerate(sizes, 1))
        others = f", or one of {sizes[run:]}" if sizes[run:] else ""
        raise ValueError(f"n_terms must be from 1 to {run}{others}; got {n_terms!r}.")
    if n_terms is not None and n_terms < path.n_fixed:
        raise ValueError(f"n_terms must be at least {path.n_fixed}, to hold keep_terms.")

    def repriced(subset: Subset, penalty: Penalty) -> Subset:
        terms = [pool[m] for m in subset.members]
        quality = priced(subset.quality, criterion, size_of(terms), penalty)
        selection = priced(subset.selection, criterion, size_of(terms, surcharge), penalty)
        return replace(subset, quality=quality, selection=selection)

    if penalty is not None:
        subsets = [repriced(subset, penalty) for subset in path.subsets]
        if (lag := surcharge.dispersion_lag) is not None:
            in_turn = charged_in_turn([s.selection for s in subsets], criterion.n_samples, lag)
            subsets = [replace(s, selection=q) for s, q in zip(subsets, in_turn, strict=True)]
        path = replace(path, subsets=tuple(subsets))
    if n_terms is None:
        n_terms = sizes[
            best_size([subset.selection.gcv for subset in path.subsets], path.n_fixed) - 1
        ]
    subset, n_terms = path.of_size(n_terms), int(n_terms)
    terms = tuple(pool[m] for m in subset.members)
    if withheld := [j for term in terms for j in term.variables if model.columns[j].withheld]:
        raise ValueError(
            f"The equation of {n_terms} terms reads {model.columns[withheld[0]].name!r}, whose "
            "values were left out when this model was saved or pickled, since it did not use them. "
            "Prune before saving, or save with keep_unused=True."
        )
    tuning, intervals = model.tuning, model.intervals
    if tuning is not None:
        degree = max(1, *(term.degree for term in terms))
        tuning = replace(
            tuning, chosen=tuning.chosen | {"max_degree": degree, "max_terms": n_terms}
        )
    return replace(
        model,
        response=model.response.with_shape(subset.quality.shape),
        tuning=tuning,
        intervals=intervals and replace(intervals, size=sizes.index(n_terms)),
        columns=with_reach(model.columns, terms),
        terms=terms,
        coefficients=subset.coefficients,
        bound=subset.bound,
        quality=subset.quality,
        moments=path.moments_of(subset),
        path=path,
    )
