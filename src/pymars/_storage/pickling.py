"""A model inside a pickle: versioned plain data, which names none of the package's classes."""

from typing import Any

from pymars._model.model import Model
from pymars._storage.migration import VERSION, migrated, packed_first_pickle
from pymars._storage.packing import pack, unpack


def model_state(model: Model) -> dict[str, Any]:
    return {"version": VERSION, "model": pack(model)}


def model_from_state(state: Any) -> Model:
    if isinstance(state, Model):
        state = {"version": 1, "model": packed_first_pickle(state)}
    if state["version"] > VERSION:
        raise ValueError(
            f"This pickle has format version {state['version']}, which is newer than this release "
            f"reads ({VERSION}); upgrade pymars-splines."
        )
    model: Model = unpack(migrated(state["model"], state["version"]), Model, "model")
    return model
