"""Confirms that XLA rounds a product before it adds to it, and adds a sum's terms in order.

It promises neither. The first rests on flags, on Arm an internal one of LLVM's, and the second on
kernels/sums.py. With another TensorFlow, results might silently differ between processors.
"""

import numpy as np
import tensorflow as tf

from trainshed.contract import Tensor
from trainshed.engine.devices.placement import Placement
from trainshed.errors import TrainshedError
from trainshed.kernels import library, sums

_FACTOR = np.float32(1 + 2**-12)  # its square needs 25 bits
_SWAMPING = 2**24  # adding 1 to it changes nothing


def require_portable(placement: Placement) -> None:
    """A cluster's other workers are compared with the first."""
    if placement.kernels == library.TWINS:
        return
    for device in dict.fromkeys([placement.devices[0], *placement.parameter_devices]):
        if fault := _fault(device, placement.remote):
            where = f" on {device}" if placement.remote else ""
            raise TrainshedError(
                f"This TensorFlow {fault}{where}, so its results would differ between processors. "
                f"Install the one in requirements/, or set {library.VARIABLE}={library.TWINS}."
            )


def _fault(device: str, is_remote: bool) -> str | None:
    def placed(*inputs: Tensor) -> list[Tensor]:
        with tf.device(device):
            return list(_probe(*inputs))

    # Only a graph can call a compiled program on another task.
    probe = tf.function(placed, autograph=False) if is_remote else placed
    terms = np.ones((8, 8), np.float32)
    terms[0, 0] = _SWAMPING
    *errors, total = probe(np.array(_FACTOR), np.full(32, _FACTOR), terms)
    if any(map(np.any, errors)):
        return "fuses multiplications with additions"
    return None if float(total) == _SWAMPING else "reorders sums"


@tf.function(jit_compile=True, autograph=False)  # type: ignore[untyped-decorator]
def _probe(scalar: Tensor, vector: Tensor, terms: Tensor) -> list[Tensor]:
    square = _FACTOR * _FACTOR
    return [scalar * scalar - square, vector * vector - square, sums.total(terms, [0, 1])]
