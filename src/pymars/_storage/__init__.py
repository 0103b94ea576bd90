"""Fitted models as JSON files and in pickles. docs/saving.md describes the format."""

from pymars._storage.document import (
    Estimator,
    FilePath,
    Hook,
    Saved,
    model_state,
    read,
    restored,
    write,
    write_atomically,
)
from pymars._storage.values import Unsaved

__all__ = [
    "Estimator",
    "FilePath",
    "Hook",
    "Saved",
    "Unsaved",
    "model_state",
    "read",
    "restored",
    "write",
    "write_atomically",
]
