"""Names for the arrays and seeds that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Arrays: TypeAlias = dict[str, NDArray[Any]]
Seed: TypeAlias = "int | np.random.Generator | None"  # quoted, so that start-up does not load np.random
