"""What Numba samplers are built from: a typed decorator and a counter-based generator."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from trainshed.data import randomness

Function = TypeVar("Function", bound=Callable[..., Any])
_GOLDEN = randomness.GOLDEN


def kernel(function: Function) -> Function:
    """Compiles a function that runs without the GIL, so that it overlaps the training step."""
    return cast(Function, numba.njit(function, nogil=True, cache=True))


_mix: Callable[[Any], Any] = kernel(randomness.mix)


@kernel
def uniform(stream: np.uint64, draw: int) -> float:
    """The `draw`th number in [0, 1) of a stream from `randomness.streams`."""
    return float(_mix(stream + _GOLDEN * np.uint64(draw + 1)) >> np.uint64(11)) * 2.0**-53
