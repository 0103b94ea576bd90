"""Choose one size from the pruning path."""

import math
from dataclasses import replace

from pymars._core.criterion import Criterion, Penalty, Size, charge_per_knot
from pymars._model.model import Model
from pymars._model.records import Quality, Subset
from pymars._model.terms import size_of


def priced(quality: Quality, criterion: Criterion, size: Size, penalty: Penalty) -> Quality:
    """The quality with its criterion worked out at this penalty."""
    charge = charge_per_knot(penalty, size)
    gcv = criterion(quality.loss, quality.dispersion, size, charge)
    return quality._replace(gcv=gcv, penalty=charge)


def best_size(scores: list[float]) -> int:
    """The number of terms whose score is least, given scores for 1, 2, ... terms; ties go small."""
    least = min(scores)
    return 1 + next(
        k for k, score in enumerate(scores) if math.isclose(score, least, rel_tol=1e-12)
    )


def prune(model: Model, penalty: Penalty | None, n_terms: int | None) -> Model:
    """The model with the size that another penalty prefers, or with a given size."""
    path, criterion = model.path, model.training.criterion
    assert path is not None
    pool = path.pool

    def repriced(subset: Subset, penalty: Penalty) -> Subset:
        size = size_of([pool[m] for m in subset.members])
        quality, selection = (
            priced(old, criterion, size, penalty) for old in (subset.quality, subset.selection)
        )
        return replace(subset, quality=quality, selection=selection)

    if penalty is not None:
        path = replace(path, subsets=tuple(repriced(own, penalty) for own in path.subsets))
    if n_terms is None:
        n_terms = best_size([subset.selection.gcv for subset in path.subsets])
    subset = path.subsets[n_terms - 1]
    return replace(
        model,
        terms=tuple(pool[m] for m in subset.members),
        coefficients=subset.coefficients,
        quality=subset.quality,
        moments=path.moments.restricted(subset.members),
        path=path,
    )
