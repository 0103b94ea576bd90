"""Names for the types of array and number that appear in signatures."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

# Unlike the other numbers of a saved model, these may be infinite.
Score = Annotated[float, "unbounded"]
Scores = Annotated[Floats, "unbounded"]
