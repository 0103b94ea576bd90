"""How kernels are compiled: on first use, without the GIL, and without an allocator.

A kernel writes only into arrays that it is given. Numba then counts no references, which makes
slices free and nearly halves the time to compile. Numba has no public way to ask for that, or to
change its cache. So `pyproject.toml` bounds its version, and `tests/test_dependencies.py` checks
what each private name is used for.

Each thread keeps its own scratch between calls. Fresh pages can cost as much as the work done in
them, above all on Dask's workers, which hand every freed block straight back to the system.
"""

import copy
import functools
import hashlib
import math
import pickle
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from pymars._numeric.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILING = "PyMARS is compiling its kernels. That takes some seconds, and the result is kept."

# Free to reorder sums, so that they vectorise. NaN and infinity still behave.
_REORDER = {"reassoc", "contract", "nsz"}

# Numba's cache looks only at a kernel's own file, though what it stores includes the callees. With
# this in every name, no kernel compiled from other sources is ever found, or even opened.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]
_MOST_KEPT = 2**21  # numbers under one name; more would be a burden once the work is over
_kept = threading.local()


class _CheckedFiles:
    """Numba's files for one kernel, with proof that an entry is whole and is the one asked for.

    Numba would run damaged machine code. It also writes its index first, so on a full disk the
    index can come to point at an older file.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def save(self, key: Any, compiled: Any) -> None:
        content = dumps((numba.__version__, key, compiled))
        self._files.save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        if (entry := self._files.load(key)) is None:
            return None
        checksum, content = entry
        if zlib.crc32(content) != checksum:
            return None
        version, saved_key, compiled = pickle.loads(content)
        return compiled if version == numba.__version__ and saved_key == key else None

    def flush(self) -> None:
        self._files.flush()


class _Cache(FunctionCache):
    """A cache that only ever saves time: whatever goes wrong with it, the kernel is compiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first set up its compiler, which takes longer than loading every kernel.
        context = copy.copy(target_context)
        context.refresh = lambda: None
        try:
            return super().load_overload(sig, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # a new index, so that the kernel can be saved again
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # the disk is full, perhaps with a damaged index still on it
            super().save_overload(sig, data)


def is_watched() -> bool:
    """Whether standard error goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Notice(event.Listener):
    """Tells a person who is watching, once, why the first fit takes so long."""

    _is_due = True

    def on_start(self, compilation: Any) -> None:
        if self._is_due and compilation.data["dispatcher"].__module__.startswith("pymars."):
            self._is_due = False
            if is_watched():
                print(_COMPILING, file=sys.stderr, flush=True)

    def on_end(self, compilation: Any) -> None:
        """Nothing more needs saying."""


event.register("numba:compile", _Notice())


def kernel(*, reorder: bool = False, inner: bool = False) -> Callable[[Function], Function]:
    """Compile a function. An `inner` one can be called only from other kernels."""
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": _REORDER if reorder else False,
        "no_cpython_wrapper": inner,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }

    def compile(function: Function) -> Function:
        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return _interpreted(function)
        function.__qualname__ += f"_{_SOURCES}"
        compiled: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            compiled._cache = _Cache(function)
        return cast(Function, compiled)

    return compile


def _interpreted(function: Function) -> Function:
    """Prediction runs as plain Python. The vector instructions of the search cannot."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NotImplementedError as error:
            raise RuntimeError(
                "PyMARS cannot fit without Numba's compiler. Unset NUMBA_DISABLE_JIT."
            ) from error

    return cast(Function, run)


def scratch(name: str, *shape: int) -> Floats:
    """An array of any contents, valid until this thread asks for the same name again."""
    size, known = math.prod(shape), vars(_kept)
    if size > _MOST_KEPT:
        return aligned(size).reshape(shape)
    if name not in known or len(known[name]) < size:
        known[name] = aligned(size)
    return np.asarray(known[name][:size].reshape(shape))


def stack_scratch(n_values: int, n_rows: int) -> Floats:
    """Room for `n_rows` of each value. Rows a power of two apart would share cache sets."""
    return scratch("stack", n_values, n_rows + 8)


def aligned(size: int) -> Floats:
    """An empty array that starts on a 64-byte cache line, so that no vector straddles two."""
    spacious = np.empty(size + 7)
    skip = -spacious.__array_interface__["data"][0] % 64 // 8
    return spacious[skip : skip + size]
