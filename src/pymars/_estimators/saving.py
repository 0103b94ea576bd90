"""Save an estimator as JSON, or in a pickle."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, Self, cast, get_args

from pymars._estimators.fitted import FittedModel
from pymars._estimators.options import check_options
from pymars._model.withholding import without_unused
from pymars._storage import (
    Estimator,
    FilePath,
    Hook,
    Saved,
    Unsaved,
    model_state,
    restored,
    write,
)


class Savable(FittedModel):
    def save(self, path: FilePath, *, keep_unused: bool = False) -> None:
        """Write the fitted model and the options to a JSON file that `pymars.load` reads.

        The file is replaced whole or not at all. A function or object that only fitting used, such
        as a callable `penalty`, is recorded by name. A subclass is saved as its built-in base.

        Parameters
        ----------
        path : str or path-like
        keep_unused : bool, default=False
            Also write the levels, quantiles and pruned knots of the columns that the equation does
            not use. The loaded model can then be pruned to a size that does use them.

        Raises
        ------
        ValueError
            If the model has a custom factor or a `CustomLoss`, or is too large to be loaded.
        """
        model = self._model if keep_unused else without_unused(self._model)
        kind = _built_in(type(self))
        options = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        check_saved_options(options)
        hooks = {
            hook: Unsaved.of(getattr(self, hook)).name
            for hook in get_args(Hook)
            if getattr(getattr(self, hook), "__func__", None) is not getattr(kind, hook)
        }
        write(path, Saved(cast(Estimator, kind.__name__), options, hooks, model))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_fitted" in state:
            state["_fitted"] = model_state(without_unused(state["_fitted"]))
        unsaved = {name: value.name for name, value in state.items() if isinstance(value, Unsaved)}
        return {name: state[name] for name in state if name not in unsaved} | {"_unsaved": unsaved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        state |= {option: Unsaved(name) for option, name in state.pop("_unsaved", {}).items()}
        super().__setstate__(restored(state))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))  # the model never changes, so it is shared
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The default would go by way of the pickle, which leaves the unused columns out.
        twin = memo[id(self)] = copy.copy(self)
        options = {name: value for name, value in vars(self).items() if name != "_fitted"}
        twin.__dict__.update(copy.deepcopy(options, memo))
        return twin

    def __sklearn_clone__(self) -> Self:
        # A clone that forgot a loaded estimator's hooks would quietly run another search.
        clone: Self = super().__sklearn_clone__()
        for name, value in vars(self).items():
            if isinstance(value, Unsaved):
                setattr(clone, name, value)
        return clone


def check_saved_options(options: Mapping[str, Any]) -> None:
    """Check the options, apart from those known only by name."""
    check_options({k: value for k, value in options.items() if not isinstance(value, Unsaved)})


def _built_in(kind: type) -> type:
    """The nearest of a class's ancestors that a file can name."""
    return next(
        base
        for base in kind.__mro__
        if base.__module__ == "pymars" and base.__name__ in get_args(Estimator)
    )
