"""Fitted models as JSON files. docs/saving.md describes the format."""

from pymars._storage.document import Saved, read, write
from pymars._storage.files import FilePath, write_atomically
from pymars._storage.values import Unsaved

__all__ = ["FilePath", "Saved", "Unsaved", "read", "write", "write_atomically"]
