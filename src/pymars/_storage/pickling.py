"""A model inside a pickle: versioned plain data, which names none of the package's classes."""

from typing import Any

from pymars._model.model import Model
from pymars._storage.migration import VERSION, migrated, migrated_options, packed_first_pickle
from pymars._storage.packing import pack, unpack


def model_state(model: Model) -> dict[str, Any]:
    return {"version": VERSION, "model": pack(model)}


def restored(attributes: dict[str, Any]) -> dict[str, Any]:
    """A pickled estimator's options and model, as this release has them."""
    if (state := attributes.get("_fitted")) is None:
        return migrated_options(attributes, None, 1)
    if isinstance(state, Model):
        state = {"version": 1, "model": packed_first_pickle(state)}
    if state["version"] > VERSION:
        raise ValueError(
            f"This pickle has format version {state['version']}, which is newer than this release "
            f"reads ({VERSION}); upgrade pymars-splines."
        )
    model: Model = unpack(migrated(state["model"], state["version"]), Model, "model")
    return migrated_options(attributes, model, state["version"]) | {"_fitted": model}
