"""A job's own `tf.matmul`, `tf.einsum` and convolutions reach the kernel, in both passes."""

import re

import numpy as np
import pytest
import tensorflow as tf

from support.twins import assert_like_twin, floats
from trainshed.contract.precision import products_in
from trainshed.engine.step.programs import compiled
from trainshed.nn.products import product


def in_a_loop(x, weight):
    body = lambda n, h: (n + 1, tf.tanh(h @ weight / 3))  # noqa: E731
    return tf.while_loop(lambda n, _: n < 3, body, (0, x), maximum_iterations=3)[1]


CASES = {
    "batched": (lambda a, b: tf.matmul(a, b, transpose_b=True), (3, 2, 5, 7), (3, 2, 4, 7)),
    "broadcast": (lambda a, b: tf.matmul(a, b, transpose_a=True), (3, 1, 7, 5), (2, 7, 4)),
    "by a matrix": (lambda a, b: a @ b, (3, 5, 7), (7, 4)),
    "tensordot": (lambda a, b: tf.tensordot(a, b, 2), (3, 5, 7), (5, 7, 2)),
    "einsum": (lambda a, b: tf.einsum("bthd,bshd->bhts", a, b), (2, 5, 3, 4), (2, 6, 3, 4)),
    "ellipsis": (lambda a, b: tf.einsum("...ux,xyz->...z", a, b), (2, 3, 4, 5), (5, 2, 6)),
    "loop": (in_a_loop, (5, 7), (7, 7)),
    "valid": (lambda x, f: tf.nn.conv2d(x, f, [2, 1], "VALID"), (2, 8, 7, 3), (3, 2, 3, 4)),
    "same": (lambda x, f: tf.nn.conv2d(x, f, [2, 3], "SAME"), (2, 8, 7, 3), (3, 2, 3, 4)),
    "dilated": (
        lambda x, f: tf.nn.conv2d(x, f, 1, [[0, 0], [1, 2], [0, 1], [0, 0]], dilations=[2, 1]),
        *((2, 8, 7, 3), (3, 2, 3, 4)),
    ),
    "one axis": (lambda x, f: tf.nn.conv1d(x, f, 1, "SAME"), (2, 9, 3), (4, 3, 5)),
    "three axes": (
        lambda x, f: tf.nn.conv3d(x, f, [1] * 5, "SAME"),
        *((1, 3, 4, 3, 2), (2, 1, 2, 2, 3)),
    ),
    "depthwise": (
        lambda x, f: tf.nn.depthwise_conv2d(x, f, [1] * 4, "SAME"),
        *((2, 5, 6, 3), (2, 2, 3, 2)),
    ),
    "transposed": (
        lambda x, f: tf.nn.conv2d_transpose(x, f, [2, 8, 6, 4], 2),
        *((2, 4, 3, 3), (3, 2, 4, 3)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_gives_tensorflows_values_and_leaves_xla_no_product(name, tmp_path, messages):
    function, *shapes = CASES[name]
    a, b = (floats(*shape) for shape in shapes)
    assert_like_twin(function, a, b, kernel="product", twin_needs_xla=name == "dilated")

    def gradients(a, b):
        with tf.GradientTape() as tape:
            tape.watch([a, b])
            total = tf.reduce_sum(function(a, b) ** 2)
        return tape.gradient(total, [a, b])

    program = tf.function(compiled(gradients), jit_compile=True, autograph=False)
    lowered = program.experimental_get_compiler_ir(*map(tf.constant, (a, b)))(
        "optimized_hlo", "/device:CPU:0"
    )
    assert not re.findall(r" (dot|convolution)\(", lowered)
    assert not messages.text


def test_what_cannot_be_rerouted_is_named(messages):
    doubles = floats(3, 3).astype(np.float64)
    np.testing.assert_allclose(compiled(lambda x: x @ x)(doubles), doubles @ doubles)
    assert "a MatMul that the kernels cannot take" in messages.text


def test_so_is_what_xla_leaves_to_the_c_library(messages):
    def traced(function):
        def gradient(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x)
            return tape.gradient(y, x)

        tf.function(compiled(gradient), autograph=False).get_concrete_function(tf.ones(3))
        return re.findall(r"a (\w+) that XLA leaves to the C library", messages.text)

    assert traced(lambda x: x**2 + x**3 + tf.exp(x) + tf.math.log(x)) == []
    assert traced(lambda x: x**1.5 + tf.sin(x)) == ["Pow", "Sin", "Cos"]


def test_bf16_still_rounds_the_factors():
    a, b = floats(9, 33), floats(33, 5)
    rounded = [x.astype(tf.bfloat16.as_numpy_dtype).astype(float) for x in (a, b)]
    found = compiled(products_in("bf16")(product))(a, b)
    np.testing.assert_allclose(found, rounded[0] @ rounded[1], atol=1e-5)


def in_a_loop_of_sums(x):
    body = lambda n, h: (n + 1, h - tf.reduce_mean(h * h, 0) / 9)  # noqa: E731
    return tf.while_loop(lambda n, _: n < 2, body, (0, x), maximum_iterations=2)[1]


def test_every_sum_keeps_its_order_and_tensorflows_values():
    labels = np.arange(32) % 8

    def sums(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            found = [
                tf.reduce_sum(x),
                tf.reduce_mean(tf.reshape(x, [4, 8, 8]), [0, -1], keepdims=True),
                tf.nn.l2_loss(tf.nn.bias_add(x, x[0])),
                tf.nn.log_softmax(x) * tf.nn.softmax(x),
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels, x),
                tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 8) / 2 + 1 / 16, x),
                in_a_loop_of_sums(x),
            ]
            total = sum(tf.reduce_sum(tf.tanh(own / 99)) for own in found)
        return [*found, tape.gradient(total, x)]

    x = tf.constant(floats(32, 8))
    found = compiled(sums)(x)
    for ours, plain in zip(found, sums(x), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=2e-5, atol=1e-5)
    assert found[0] == np.cumsum(x)[-1]
    program = tf.function(compiled(sums), jit_compile=True, autograph=False)
    lowered = program.experimental_get_compiler_ir(x)("optimized_hlo", "/device:CPU:0")
    steps = re.findall(r" reduce(?:-window)?\(.*to_apply=(%[\w.-]+)", lowered)
    bodies = [re.search(rf"^{re.escape(step)} .*?^}}", lowered, re.M | re.S)[0] for step in steps]
    assert any(" subtract(" in body for body in bodies)
    assert not any(re.search(r"f32\[\] add\(", body) for body in bodies)
