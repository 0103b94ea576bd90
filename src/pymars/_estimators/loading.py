"""Turn a saved file back into an estimator."""

import os
from typing import Any

from pymars._estimators.base import BaseMARS
from pymars._estimators.boosted import BoostedMARS
from pymars._estimators.fitted import check_saved_options
from pymars._estimators.mars import MARS, MARSClassifier
from pymars._estimators.sparse import SparseMARS
from pymars._estimators.tuned import MARSCV, MARSClassifierCV
from pymars._storage import FilePath, Unsaved, read

_ESTIMATORS: dict[str, type[BaseMARS]] = {
    kind.__name__: kind
    for kind in (MARS, MARSClassifier, SparseMARS, BoostedMARS, MARSCV, MARSClassifierCV)
}
_USUAL_LOSSES = "squared_error", "log_loss"


def load(path: FilePath) -> Any:
    """Read an estimator that `save` wrote, in this release or any earlier one.

    Loading runs no code from the file, and imports nothing that it names.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        Fitted, with the saved options, and predicting exactly as the saved one did.

    Raises
    ------
    ValueError
        If the file is damaged, larger than 128 MiB, or in a newer format.
    """
    saved = read(path)
    estimator = _ESTIMATORS[saved.estimator]()
    try:
        unknown = saved.options.keys() - estimator.get_params().keys()
        if unknown:
            raise ValueError(f"{saved.estimator} has no option {min(unknown)!r}.")
        check_saved_options(saved.options)
        if "loss" not in saved.options and saved.model.response.loss not in _USUAL_LOSSES:
            raise ValueError("Its options lack its loss.")
        is_due = hasattr(estimator, "predict_interval") and saved.model.response.has_intervals
        if is_due and saved.model.intervals is None:
            raise ValueError("It lacks its intervals.")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: it is damaged. {error}") from None
    estimator.set_params(**saved.options)
    for hook, name in saved.hooks.items():
        setattr(estimator, hook, Unsaved(name))
    estimator._adopt(saved.model)
    return estimator
