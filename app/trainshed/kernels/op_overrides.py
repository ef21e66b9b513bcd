"""Sends plain TensorFlow's products to the kernel, so that any job keeps the promise unchanged.

XLA would hand them to libraries whose order of addition follows the processor. Sums go to sums.py
for a like reason. What can go to neither, or is left to the C library, gets a warning.
"""

import functools
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

from trainshed.contract import Tensor
from trainshed.kernels import calls, products, sums

log = logging.getLogger(__name__)
_PRODUCTS = re.compile(
    r"(Batch)?MatMul(V\d)?|Einsum|(Conv[23]D|DepthwiseConv2dNative)(Backprop\w+)?"
)
_HIDDEN_PRODUCTS = re.compile(
    r"Cholesky|Qr|Svd|SelfAdjointEigV2|Matrix(Inverse|Solve|TriangularSolve)|ResizeBilinear|Conv"
)
_HIDDEN_SUMS = re.compile(r"AvgPool.*|FusedBatchNorm.*|LRN.*|EuclideanNorm|Prod")
_IN_C_LIBRARY = re.compile(
    r"Sin|Cos|Tan|Asin|Acos|Atan2?|Lgamma|Digamma|(Stateless)?Random(Standard)?Normal(V2)?"
)
_PLAIN_POWERS = (-1, 0, 0.5, 1, 2, 3)  # which XLA rewrites


@contextmanager
def through_kernels() -> Iterator[None]:
    """For tracing a program that will run on a CPU."""
    op_callbacks.add_op_callback(_reroute)
    try:
        with calls.activated():
            yield
    finally:
        op_callbacks.remove_op_callback(_reroute)


def _reroute(kind: str, inputs: Any, _: Any, outputs: Any, op_name: Any, graph: Any) -> Any:
    """TensorFlow calls this for each new op, and uses what it returns in place of the outputs."""
    if graph is None:
        return None
    if kind in sums.OPS:
        return sums.in_order(outputs[0].op)
    if _HIDDEN_SUMS.fullmatch(kind) and outputs[0].dtype.is_floating:
        _warn(kind, "XLA may reorder", "Write it with tf.reduce_sum or tf.reduce_mean.")
    if _calls_c_library(kind, inputs):
        _warn(kind, "XLA leaves to the C library", "Look its values up in a table.")
    if not (_PRODUCTS.fullmatch(kind) or _HIDDEN_PRODUCTS.fullmatch(kind)):
        return None
    result, factors = outputs[0], [x for x in inputs if not x.dtype.is_integer]
    if result.dtype.is_integer or (kind == "Einsum" and len(inputs) == 1):
        return None
    can_reroute = _PRODUCTS.fullmatch(kind) and all(
        x.shape.is_fully_defined() and x.dtype in (tf.float32, tf.bfloat16, tf.float16)
        for x in (*factors, result)
    )
    found = _product(result.op, *(tf.cast(x, tf.float32) for x in factors)) if can_reroute else None
    if found is None:
        taken = "They take products and convolutions of float32, with fixed shapes."
        _warn(kind, "the kernels cannot take", taken)
        return None
    return [tf.cast(found, result.dtype)]


def _calls_c_library(kind: str, inputs: Any) -> bool:
    if kind == "Pow":
        return not (inputs[0].dtype.is_integer or _constant(inputs[1]) in _PLAIN_POWERS)
    return bool(_IN_C_LIBRARY.fullmatch(kind)) or (kind == "Log" and inputs[0].dtype == tf.float64)


def _constant(x: Tensor) -> float:
    """NaN if it is none. The gradient of a power has a difference for its exponent."""
    if tf.is_symbolic_tensor(x) and x.op.type == "Sub":
        return _constant(x.op.inputs[0]) - _constant(x.op.inputs[1])
    value = tf.get_static_value(x)
    return math.nan if value is None or value.shape else float(value)


def _product(op: Any, a: Tensor, b: Tensor) -> Tensor | None:
    if "MatMul" in op.type:
        flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
        return products.matmul(a, b, *map(op.get_attr, flags))
    if op.type == "Einsum":
        equation = op.get_attr("equation").decode()
        return None if re.search(r"(\w)[\w.]*\1", equation) else products.einsum(equation, a, b)
    if not op.get_attr("data_format").endswith(b"C"):
        return None
    if "Backprop" not in op.type:
        return _convolution(op, a, b)
    # A convolution is linear, so its gradient is the same at zero as anywhere.
    zeros = tf.zeros(op.outputs[0].shape)
    with tf.GradientTape() as tape:
        tape.watch(zeros)
        found = _convolution(op, zeros, a) if "Input" in op.type else _convolution(op, a, zeros)
    return tape.gradient(found, zeros, b)


def _convolution(op: Any, images: Tensor, filters: Tensor) -> Tensor:
    strides, dilations = (op.get_attr(name)[1:-1] for name in ("strides", "dilations"))
    if op.type.startswith("Depthwise"):
        filters = tf.reshape(filters, [*filters.shape[:2], 1, -1])
    if (padding := op.get_attr("padding")) == b"EXPLICIT":
        images = tf.pad(images, tf.reshape(op.get_attr("explicit_paddings"), [-1, 2]))
    elif padding == b"SAME":
        axes = zip(images.shape[1:-1], filters.shape[:-2], strides, dilations, strict=True)
        extra = [max(0, (k - 1) * d - (size - 1) % stride) for size, k, stride, d in axes]
        images = tf.pad(images, [[0, 0], *([n // 2, n - n // 2] for n in extra), [0, 0]])
    return products.convolution(images, filters, strides, dilations)


@functools.cache
def _warn(kind: str, why: str, remedy: str) -> None:
    log.warning(
        "The job has a %s that %s, so its bytes repeat only on one model of processor. %s",
        *(kind, why, remedy),
    )
