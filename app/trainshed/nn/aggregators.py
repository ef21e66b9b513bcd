"""GraphSAGE's four ways to make a node's next state from its own and its neighbours'."""

from dataclasses import dataclass

import tensorflow as tf

from trainshed.contract import Param, Tensor, Tensors
from trainshed.nn.layers import dense, dense_parameters


@dataclass(frozen=True)
class Aggregator:
    """One layer, before its activation."""

    name: str
    kind: str  # mean, gcn, meanpool or maxpool
    inputs: int
    neighbor_inputs: int  # a multiple of `inputs`
    outputs: int
    concat: bool  # whether the node and its neighbours fill half the outputs each, or are added

    def parameters(self) -> dict[str, Param]:
        name, width = self.name, self.neighbor_inputs
        if self.kind == "gcn":
            return dense_parameters(name, width, self.outputs, bias=False)
        own = self.outputs // 2 if self.concat else self.outputs
        others = self.outputs - own if self.concat else self.outputs
        params = dense_parameters(f"{name}.own", self.inputs, own, bias=False)
        if self.kind != "mean":
            params |= dense_parameters(f"{name}.pool", width, self.outputs)
            width = self.outputs
        return params | dense_parameters(f"{name}.neighbors", width, others, bias=False)

    def __call__(self, params: Tensors, own: Tensor, neighbors: Tensor, linked: Tensor) -> Tensor:
        """`neighbors` is [nodes, fan-out, width], and counts only where a node is `linked`."""
        linked = tf.cast(linked, tf.float32)[:, None]
        if self.kind == "gcn":
            own = tf.tile(own, [1, self.neighbor_inputs // self.inputs])
            total = own + linked * tf.reduce_sum(neighbors, 1)
            return dense(params, self.name, total / (1 + linked * neighbors.shape[1]))
        if self.kind != "mean":
            neighbors = tf.nn.relu(dense(params, f"{self.name}.pool", neighbors))
        pool = tf.reduce_max if self.kind == "maxpool" else tf.reduce_mean
        parts = [
            dense(params, f"{self.name}.own", own),
            dense(params, f"{self.name}.neighbors", linked * pool(neighbors, 1)),
        ]
        return tf.concat(parts, -1) if self.concat else tf.add(*parts)
