"""How kernels are compiled: on first use, without the GIL, and without an allocator.

A kernel writes only into arrays that it is given. Numba then counts no references, which makes
slices free and nearly halves the time to compile.
"""

import copy
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Free to reorder sums, so that they vectorise. NaN and infinity still behave.
_REORDER = {"reassoc", "contract", "nsz"}

# Numba's cache looks only at a kernel's own file, though what it stores includes the callees. With
# this in every name, no kernel compiled from other sources is ever found, or even opened.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


class _Cache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first set up its compiler, which takes longer than loading every kernel."""
        context = copy.copy(target_context)
        context.refresh = lambda: None
        return super().load_overload(sig, context)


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
        function.__qualname__ += f"_{_SOURCES}"
        compiled: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            compiled._cache = _Cache(function)
        return cast(Function, compiled)

    return compile
