"""Write and read an estimator's options and model, as a file or inside a pickle.

Both hold versioned plain data, which names none of the package's classes.
"""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from pymars._model.factors import Factor
from pymars._model.model import Model
from pymars._storage import values
from pymars._storage.checks import check, require
from pymars._storage.migration import VERSION, migrated, migrated_options, packed_first_pickle
from pymars._storage.packing import pack, unpack

FilePath = str | os.PathLike[str]
FORMAT = "pymars"
MAX_BYTES = 128 * 2**20
MAX_OPTION_BYTES = 8 * 2**20  # folds as lists of rows must not crowd out the model

Estimator = Literal[
    "MARS", "MARSClassifier", "SparseMARS", "BoostedMARS", "MARSCV", "MARSClassifierCV"
]
Hook = Literal["fit", "_find_best_split", "_is_valid_interaction", "_settings"]


def write_atomically(path: FilePath, pieces: Iterable[bytes]) -> None:
    """Replace the file in one step, so that a failure or a crash leaves what was there.

    As with `open`, links are followed and an existing file keeps its permissions.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:  # a pipe or a device must not be replaced by a file
            file.writelines(pieces)
        return
    target = Path(path).resolve()
    # Not from `tempfile`, whose files only their owner can read.
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename not in (None, str(draft)):  # it is of what the pieces are made from
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


class _Header(msgspec.Struct):
    """What every version of the format starts with."""

    format: str = ""
    version: int = 0


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    format: str
    version: int
    estimator: Estimator
    options: dict[str, Any]
    hooks: dict[Hook, str]
    model: dict[str, Any]


class Saved(NamedTuple):
    """What a file holds."""

    estimator: Estimator
    options: dict[str, Any]
    hooks: dict[Hook, str]  # the methods that a subclass overrode, and their full names
    model: Model


def write(path: FilePath, saved: Saved) -> None:
    """Write the file, or raise a ValueError and leave the path as it was."""
    try:
        options = {name: _option(value) for name, value in saved.options.items()}
        if saved.model.response.loss == "custom":
            raise ValueError("its CustomLoss is Python code, which JSON cannot hold; use pickle")
        model = _as_json(pack(saved.model))
        document = _Document(FORMAT, VERSION, saved.estimator, options, saved.hooks, model)
        content = msgspec.json.encode(document) + b"\n"
        _check_size(len(content))
        _parse(content)  # a file that cannot be loaded is better found out now
    except ValueError as error:
        raise ValueError(f"Cannot save this {saved.estimator}: {error}.") from None
    write_atomically(path, [content])


def read(path: FilePath) -> Saved:
    """Read the file, or raise a ValueError that says what is wrong with it."""
    with open(path, "rb") as file:
        try:
            _check_size(os.fstat(file.fileno()).st_size)
            content = file.read(MAX_BYTES + 1)  # a pipe does not tell its size
            _check_size(len(content))
            _check_header(content)
            return _parse(content)
        except ValueError as error:
            raise ValueError(f"Cannot load {os.fspath(path)}: {error}.") from None


def _option(value: Any) -> Any:
    try:
        encoded = values.encode(value)
    except values.UnsavableError as error:
        return {"unsaved": error.stand_in.name}
    if len(msgspec.json.encode(encoded)) > MAX_OPTION_BYTES:
        return {"unsaved": f"a long {type(value).__name__}"}
    return encoded


def _as_json(data: Any) -> Any:
    match data:
        case dict():
            return {name: _as_json(item) for name, item in data.items()}
        case list():
            return [*map(_as_json, data)]
        case np.ndarray():
            return data.tolist() if np.isfinite(data).all() else values.encode(data.tolist())
        case Factor():
            raise ValueError(
                f"the custom factor {type(data).__name__}, in a kept or a pruned term, is Python "
                "code, which JSON cannot hold; use pickle"
            )
    return values.encode(data)


def _check_size(n_bytes: int) -> None:
    require(n_bytes <= MAX_BYTES, f"it is larger than the limit of {MAX_BYTES / 2**20:g} MiB")


def _check_header(content: bytes) -> None:
    try:
        header = msgspec.json.decode(content, type=_Header)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is damaged, or is not a PyMARS model ({error})") from None
    require(header.format == FORMAT and header.version > 0, "it is not a PyMARS model")
    require(
        header.version <= VERSION,
        f"it has format version {header.version}, which is newer than this release reads "
        f"({VERSION}); upgrade pymars-splines",
    )


def _parse(content: bytes) -> Saved:
    try:
        document = msgspec.json.decode(content, type=_Document)
        options = {name: values.decode(value) for name, value in document.options.items()}
        model = unpack(migrated(document.model, document.version), Model, "model")
        check(model)
        _check_records(document.estimator, model)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is damaged ({error})") from None
    options = migrated_options(options, model, document.version)
    return Saved(document.estimator, options, document.hooks, model)


def _check_records(estimator: Estimator, model: Model) -> None:
    """The model must have the records that its estimator's methods read."""
    chosen = model.tuning.chosen if model.tuning else {}
    records = {
        "MARS": model.path,
        "MARSClassifier": model.path,
        "SparseMARS": "regularization" in chosen,
        "BoostedMARS": model.stages,
        "MARSCV": chosen,
        "MARSClassifierCV": chosen,
    }
    classifies = "Classifier" in estimator
    require(
        records[estimator] and classifies == bool(model.response.classes),
        f"its model is not that of a {estimator}",
    )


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
