"""Working memory for the kernels.

Each thread keeps its own between calls. Fresh pages can cost as much as the work done in them,
above all on Dask's workers, which hand every freed block straight back to the system.
"""

import math
import threading

import numpy as np

from pymars._numeric.arrays import Floats

_MOST_KEPT = 2**21  # numbers under one name; more would be a burden once the work is over
_kept = threading.local()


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
