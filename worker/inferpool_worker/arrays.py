"""Short names for the array types that the worker passes around."""

from array import array
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.integer[Any]]
# Grows like a list, and turns into bytes or a NumPy array with one copy.
if TYPE_CHECKING:
    Tokens: TypeAlias = array[int]
else:
    Tokens = array  # subscriptable only from Python 3.12


def as_tokens(ids: Any = ()) -> Tokens:
    return array("i", ids)
