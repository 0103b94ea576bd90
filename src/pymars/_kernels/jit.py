"""How kernels are compiled: on first use, without the GIL, and without an allocator.

A kernel writes only into arrays that it is given. Numba then counts no references, which makes
slices free and nearly halves the time to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Free to reorder sums, so that they vectorise. NaN and infinity still behave.
_REORDER = {"reassoc", "contract", "nsz"}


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
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no folder is writable, so each process compiles for itself
            return cast(Function, numba.njit(**options)(function))

    return compile
