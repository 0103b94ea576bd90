"""Write and read a whole file: an estimator's name, its options and its model."""

import os
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pymars._model.model import Model
from pymars._storage import schema, values
from pymars._storage.files import FilePath, write_atomically
from pymars._storage.packing import pack
from pymars._storage.unpacking import require, unpack

MAX_BYTES = 128 * 2**20
MAX_OPTION_BYTES = 8 * 2**20  # folds as lists of rows must not crowd out the model


class Saved(NamedTuple):
    """What a file holds."""

    estimator: schema.Estimator
    options: dict[str, Any]
    hooks: dict[schema.Hook, str]  # the methods that a subclass overrode, and their full names
    model: Model


def write(path: FilePath, saved: Saved) -> None:
    """Write the file, or raise a ValueError and leave the path as it was."""
    try:
        options = {name: _option(value) for name, value in saved.options.items()}
        document = schema.Document(
            schema.FORMAT, schema.VERSION, saved.estimator, options, saved.hooks, pack(saved.model)
        )
        content = msgspec.json.encode(document, enc_hook=_plain) + b"\n"
        _check_size(len(content))
        _parse(content)  # a file that cannot be loaded is better found out now
    except ValueError as error:
        raise ValueError(f"Cannot save this {saved.estimator}: {error}.") from None
    write_atomically(path, content)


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


def _option(value: Any) -> schema.Value:
    try:
        encoded = values.encode(value)
    except values.UnsavableError as error:
        return {"unsaved": error.stand_in.name}
    if len(msgspec.json.encode(encoded)) > MAX_OPTION_BYTES:
        return {"unsaved": f"a long {type(value).__name__}"}
    return encoded


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise values.UnsavableError(value)


def _check_size(n_bytes: int) -> None:
    require(n_bytes <= MAX_BYTES, f"it is larger than the limit of {MAX_BYTES / 2**20:g} MiB")


def _check_header(content: bytes) -> None:
    try:
        header = msgspec.json.decode(content, type=schema.Header)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is damaged, or is not a PyMARS model ({error})") from None
    require(header.format == schema.FORMAT and header.version > 0, "it is not a PyMARS model")
    require(
        header.version <= schema.VERSION,
        f"it has format version {header.version}, which is newer than this release reads "
        f"({schema.VERSION}); upgrade pymars-splines",
    )


def _parse(content: bytes) -> Saved:
    try:
        document = msgspec.json.decode(content, type=schema.Document)
        options = {name: values.decode(value) for name, value in document.options.items()}
        model = unpack(document.model)
        _check_records(document.estimator, model)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"it is damaged ({error})") from None
    return Saved(document.estimator, options, document.hooks, model)


def _check_records(estimator: schema.Estimator, model: Model) -> None:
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
