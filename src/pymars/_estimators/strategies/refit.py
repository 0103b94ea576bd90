"""New coefficients for a model's terms, with no search."""

from dataclasses import replace

from pymars._glm.objective import Fit, Objective
from pymars._glm.polish import polish
from pymars._mars.assembly import Outcome, assemble
from pymars._mars.dataset import Dataset
from pymars._mars.settings import Settings
from pymars._model.model import Model
from pymars._model.program import Compiler
from pymars._model.terms import Terms
from pymars._numeric.arrays import Floats


def exact_fit(
    data: Dataset, objective: Objective, settings: Settings, terms: Terms, start: Floats
) -> Fit:
    constraint = settings.constraints.on(terms, data.columns)
    return polish(objective, objective.fit(terms, start, constraint), constraint)


def refit(model: Model, data: Dataset, settings: Settings) -> Model:
    """Refit every size on the pruning path. `data` must be encoded as the model reads it."""
    path, training = model.path, model.training
    assert path is not None
    data = replace(data, columns=model.columns, compile=Compiler(model.columns))
    objective = data.objective(settings)

    def fitted(members: tuple[int, ...]) -> Fit:
        terms: Terms = tuple(path.pool[m] for m in members)
        return exact_fit(data, objective, settings, terms, objective.null.start_for(terms))

    sizes = [fitted(subset.members) for subset in path.subsets]
    selected = [
        fit if subset.selected == subset.members else fitted(subset.selected)
        for fit, subset in zip(sizes, path.subsets, strict=True)
    ]
    fit = sizes[path.sizes.index(len(model.terms))]
    history = (training.steps, training.stop_reason)
    return assemble(data, settings, Outcome(objective, fit, sizes[0], *history, sizes, selected))
