"""DecGCN's semantic step: what one relation says of an item is carried into the other's space."""

import tensorflow as tf

from trainshed.contract import Param, Tensor, Tensors
from trainshed.nn.layers import dense, dense_parameters

_MAPS = ("to_sim", "to_cor")


def transfer_parameters(dim: int) -> dict[str, Param]:
    params: dict[str, Param] = {}
    for name in _MAPS:
        params |= dense_parameters(f"{name}.0", dim, dim) | dense_parameters(f"{name}.1", dim, dim)
    return params


def transfer(params: Tensors, sim: Tensor, cor: Tensor) -> tuple[Tensor, Tensor]:
    def carry(name: str, x: Tensor) -> Tensor:
        return tf.nn.relu(dense(params, f"{name}.1", tf.nn.relu(dense(params, f"{name}.0", x))))

    both_in_sim, both_in_cor = sim + carry("to_sim", cor), cor + carry("to_cor", sim)
    return both_in_sim + carry("to_sim", both_in_cor), both_in_cor + carry("to_cor", both_in_sim)
