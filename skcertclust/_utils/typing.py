"""Type aliases for arrays."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]


type Matrix = Any  # a dense array or a SciPy sparse one
