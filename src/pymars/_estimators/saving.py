"""Save an estimator as JSON."""

import inspect
from collections.abc import Mapping
from typing import Any, Self, cast, get_args

from pymars._estimators.fitted import FittedModel
from pymars._estimators.options import check_options
from pymars._storage import FilePath, Saved, Unsaved, schema, write


class Savable(FittedModel):
    def save(self, path: FilePath) -> None:
        """Write the fitted model and the options to a JSON file that `pymars.load` reads.

        The file is replaced whole or not at all. A function or object that only fitting used, such
        as a callable `penalty`, is recorded by name. A subclass is saved as its built-in base.

        Parameters
        ----------
        path : str or path-like

        Raises
        ------
        ValueError
            If the model has a custom factor or a `CustomLoss`, or is too large to be loaded.
        """
        model, kind = self._model, _built_in(type(self))
        options = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        check_saved_options(options)
        hooks = {
            hook: Unsaved.of(getattr(self, hook)).name
            for hook in get_args(schema.Hook)
            if getattr(getattr(self, hook), "__func__", None) is not getattr(kind, hook)
        }
        write(path, Saved(cast(schema.Estimator, kind.__name__), options, hooks, model))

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
        if base.__module__.startswith("pymars.") and base.__name__ in get_args(schema.Estimator)
    )
