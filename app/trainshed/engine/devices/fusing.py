"""Confirms that XLA rounds a product before it adds to it.

Only flags stop it from fusing the two, on Arm an internal one of LLVM's. Another TensorFlow might
ignore them, and its results would then differ between processors.
"""

import numpy as np
import tensorflow as tf

from trainshed.contract import Tensor
from trainshed.engine.devices.placement import Placement
from trainshed.errors import TrainshedError
from trainshed.kernels import library

_FACTOR = 1 + 2**-12  # its square needs 25 bits
_LANES = 32  # which XLA takes as whole vectors


def require_none(placement: Placement) -> None:
    """A cluster's other workers are compared with the first."""
    if placement.kernels == library.TWINS:
        return
    for device in dict.fromkeys([placement.devices[0], *placement.parameter_devices]):
        if _fuses_on(device):
            where = f" on {device}" if placement.remote else ""
            raise TrainshedError(
                f"This TensorFlow fuses multiplications with additions{where}, so its results "
                "would differ between processors. Install the one in requirements/, or set "
                f"{library.VARIABLE}={library.TWINS}."
            )


def _fuses_on(device: str) -> bool:
    factor = np.float32(_FACTOR)
    terms = [np.full(shape, x) for shape in ((), _LANES) for x in (factor, -(factor * factor))]
    with tf.device(device):
        return any(np.any(rest) for rest in _rounding_errors(*terms))


@tf.function(jit_compile=True, autograph=False)  # type: ignore[untyped-decorator]
def _rounding_errors(a: Tensor, b: Tensor, many_a: Tensor, many_b: Tensor) -> list[Tensor]:
    return [a * a + b, many_a * many_a + many_b]
