"""Each kernel's values and gradients, at shapes that fill no vector, tile or block."""

import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

from support.twins import KEY, assert_like_twin, floats, integers, on_any_threads
from trainshed.contract import Options
from trainshed.engine.step.optimizers import GroupOptimizer
from trainshed.engine.step.programs import compiled
from trainshed.kernels import calls, host, library, rows
from trainshed.kernels.frozen import widened
from trainshed.kernels.segments import sorting_order
from trainshed.nn import layers, skipgram, softmax
from trainshed.nn.attention import attend, attend_both_ways
from trainshed.nn.decoding.on_host import Panels
from trainshed.nn.dropout import dropout
from trainshed.nn.llama import rotate
from trainshed.nn.lora import adapted_dense
from trainshed.nn.products import product
from trainshed.nn.recurrent import CELLS, Stack
from trainshed.nn.sparse import Sparse, entries, lookup

TURNS = list(itertools.product((False, True), repeat=2))


def factors(m, k, n, turn_a, turn_b):
    return floats(*((k, m) if turn_a else (m, k))), floats(*((n, k) if turn_b else (k, n)), scale=2)


@pytest.mark.parametrize(("turn_a", "turn_b"), TURNS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 3, 17), (103, 531, 275)])
def test_products(shape, turn_a, turn_b):
    assert_like_twin(
        lambda a, b, bias: product(a, b, bias, transpose_a=turn_a, transpose_b=turn_b),
        *factors(*shape, turn_a, turn_b),
        floats(shape[2]),
        kernel="product",
    )


def test_a_product_is_one_chain_of_fused_multiply_adds_at_every_size():
    """Factors of twelve bits have exact products, so NumPy's additions round as a chain does."""
    sizes = [(m, 2 * m + 1, 5 * m + 2) for m in range(1, 15)] + [(50, 600, 70), (400, 9, 129)]
    cases = [(size, turn) for n, size in enumerate(sizes) for turn in (TURNS[n % 4], TURNS[~n % 4])]
    given = [[np.round(x * 256) / 256 for x in factors(*size, *turn)] for size, turn in cases]
    program = compiled(
        lambda all_: [tf.matmul(*x, *t) for x, (_, t) in zip(all_, cases, strict=True)]
    )
    found = on_any_threads(lambda: program(given))
    for ours, (a, b), (_, (turn_a, turn_b)) in zip(found, given, cases, strict=True):
        terms = (a.T if turn_a else a)[:, :, None] * (b.T if turn_b else b)
        np.testing.assert_array_equal(ours, terms.cumsum(axis=1)[:, -1])


@pytest.mark.parametrize("shape", [(1, 1), (3, 70, 211)])
def test_gelu_and_dropout(shape):
    assert_like_twin(layers.gelu, floats(*shape, scale=4), kernel="gelu")
    assert_like_twin(layers.exact_gelu, floats(*shape, scale=4), kernel="exact_gelu")
    assert_like_twin(lambda x: dropout(x, 0.3, KEY, "a"), floats(*shape), kernel="dropout")


@pytest.mark.parametrize("shape", [(1, 5), (3, 70, 211)])
def test_layer_norm(shape):
    assert_like_twin(
        lambda x, gain, bias: layers.layer_norm({"n.weight": gain, "n.bias": bias}, "n", x),
        floats(*shape, scale=3) + 2,
        floats(shape[-1]),
        floats(shape[-1], scale=0.5),
        kernel="layer_norm",
    )


@pytest.mark.parametrize(
    ("batch", "time", "heads", "size", "key"),
    [(1, 1, 1, 1, None), (3, 75, 3, 21, KEY), (2, 33, 2, 80, None)],
)
def test_attention(batch, time, heads, size, key):
    joined = floats(batch, time, 3 * heads * size)
    assert_like_twin(lambda x: attend(x, heads, 0.2, key, "a"), joined, kernel="attention")


def test_attention_in_groups_over_packed_examples():
    reach = np.minimum(np.arange(75) % np.array([[75], [31]]), 50).astype(np.int32)
    joined = floats(2, 75, (6 + 2 * 2) * 21)
    assert_like_twin(lambda x: attend(x, 6, 0.2, KEY, "a", 2, reach), joined, kernel="attention")


@pytest.mark.parametrize("lengths", [[1], [70], [3, 40, 1, 1, 37, 18, 40, 9]])
def test_attention_both_ways_over_packed_texts(lengths):
    reach = np.concatenate([np.arange(n, dtype=np.int32) for n in lengths])
    ahead = np.repeat(lengths, lengths).astype(np.int32) - 1 - reach
    reach, ahead = np.stack([reach, ahead[::-1]]), np.stack([ahead, reach[::-1]])
    assert_like_twin(
        lambda x: attend_both_ways(x, 3, 0.2, KEY, "a", reach, ahead, max(lengths)),
        floats(2, sum(lengths), 3 * 3 * 21),
        kernel="attention_both_ways",
    )


@pytest.mark.parametrize("shape", [(1, 1, 10), (3, 70, 230)])
def test_llamas_layers(shape):
    x, other, angles = floats(*shape, scale=3), floats(*shape), floats(*shape[:2], shape[2] // 10)
    assert_like_twin(layers.swiglu, x, other, kernel="swiglu")
    assert_like_twin(lambda x: rotate(x, (np.cos(angles), np.sin(angles)), 4), x, kernel="rotary")
    assert_like_twin(
        lambda x, gain: layers.rms_norm({"n.weight": gain}, "n", x, 0.1),
        *(x, other[0, 0]),
        kernel="rms_norm",
    )


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
@pytest.mark.parametrize("count", [1, 103])
def test_frozen_weights_are_read_as_they_are_stored(count, dtype):
    stored, x = tf.cast(floats(131, 275), dtype), floats(count, 131)
    targets, weights = integers(0, 131, count), np.abs(floats(count))

    def adapted(x, a, b):
        params = {"n.weight": widened(stored), "n.lora_A.weight": a, "n.lora_B.weight": b}
        return adapted_dense(params, "n", x, 1.5)

    def loss(x):
        y = product(x, widened(stored)) / 99
        return softmax.output_loss(y, widened(stored), targets, weights, transposed=True)

    assert_like_twin(adapted, x, floats(131, 3), floats(3, 275), kernel="adapted")
    assert_like_twin(loss, x, kernel="cross_entropy")


@pytest.mark.parametrize(
    ("places", "classes", "share", "transposed"),
    [((5, 7), 3, 0, False), ((9, 13), 301, 0.6, True), ((300,), 17001, 1, False)],
)
def test_cross_entropy(places, classes, share, transposed):
    weights = np.abs(floats(*places)) * (integers(0, 100, *places) < 100 * share)
    targets = integers(0, classes, *places)
    assert_like_twin(
        lambda x, table: softmax.output_loss(x, table, targets, weights, transposed=transposed),
        floats(*places, 19),
        floats(*((classes, 19) if transposed else (19, classes))),
        kernel="cross_entropy",
    )


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(("time", "length", "batch", "width"), [(1, 1, 1, 1), (7, 5, 23, 75)])
def test_recurrent_cells(cell, time, length, batch, width):
    stack = Stack("s", CELLS[cell], 1, width)
    shapes = {name: param.shape for name, param in stack.parameters(None).items()}
    assert_like_twin(
        lambda x, *values: stack.run(dict(zip(shapes, values, strict=True)), x, None, length),
        floats(time, batch, width),
        *(floats(*shape, scale=0.15 + n / 100) for n, shape in enumerate(shapes.values())),
        kernel=cell,
    )


@pytest.mark.parametrize(("height", "depth", "width"), [(1, 1, 1), (211, 97, 75)])
def test_sparse_products(height, depth, width):
    matrix = scipy.sparse.random_array((height, depth), density=0.6, rng=0)
    sparse = Sparse.of(entries("m", matrix, matrix.nnz + 9), "m", height)
    dense, ids = floats(depth, width), integers(0, depth, 5, height)
    assert_like_twin(lambda x: sparse @ x, dense, kernel="sparse_product")
    assert_like_twin(lambda x: lookup(x, ids), dense, kernel="sparse_product")


@pytest.mark.parametrize(
    ("walks", "length", "shared", "window", "dim"),
    [(1, 2, 1, 5, 1), (9, 40, 24, 10, 75), (5, 83, 7, 3, 20)],
)
def test_walks(walks, length, shared, window, dim):
    lengths = np.array([length, length, 0, 1, length - 3] * 2)[:walks]
    is_node = np.arange(length) < lengths[:, None]
    assert_like_twin(
        lambda centres, contexts: skipgram.walk_loss(centres, contexts, is_node, window, 5).total,
        floats(walks, length, dim, scale=0.6),
        floats(walks, length + shared, dim, scale=0.6),
        kernel="walk_loss",
    )


@pytest.mark.parametrize(("count", "each", "positives", "dim"), [(1, 2, 1, 1), (29, 37, 20, 75)])
def test_sampled_pairs(count, each, positives, dim):
    weights = np.maximum(0, floats(count, each))
    assert_like_twin(
        lambda *x: skipgram.sampled_loss(*x, weights, positives),
        floats(count, dim),
        floats(count, each, dim),
        floats(count, 1),
        kernel="sampled_loss",
    )


@pytest.mark.parametrize("limit", [0, 1.5])
@pytest.mark.parametrize("row", [(), (75,), (2, 3)])
def test_row_updates(row, limit):
    ids, changes, start = integers(-1, 200, 901), floats(901, *row), floats(203, *row, scale=2)
    totals, order = np.zeros((204, *row)), sorting_order(ids)  # the last row takes the padding
    np.add.at(totals, ids, -0.5 * changes)
    lengths = np.linalg.norm(totals[:-1].reshape(203, -1), axis=1)
    shortened = np.minimum(lengths, limit or np.inf)
    expected = start + (totals[:-1].T * shortened / np.maximum(lengths, 1e-30)).T

    def added(add):
        table = tf.Variable(start)
        squares = add(table, tf.constant(ids), tf.constant(changes), order, -0.5, limit)
        return table.numpy(), squares

    twin = tf.function(rows.add, jit_compile=True)
    add, merge = compiled(rows.add), compiled(rows.merge)
    for table, squares in (added(twin), ours := on_any_threads(lambda: added(add))):
        np.testing.assert_allclose(table, expected, atol=1e-5)
        assert np.sum(squares) == pytest.approx(np.sum(shortened**2), rel=1e-5)
    firsts, merged, _ = on_any_threads(lambda: merge(ids, changes, None, -0.5, limit))
    np.testing.assert_array_equal(*map(np.sort, (firsts, rows.merge(ids, changes, order, 1, 0)[0])))
    start[firsts[firsts >= 0]] += merged[firsts >= 0]  # as on ps tasks that share a table
    assert start.tobytes() == ours[0].tobytes()
    assert not merged[firsts < 0].any()


@pytest.mark.parametrize("name", ["adam", "adamw", "gpt-adam"])
def test_adam_and_the_sum_of_squares(name):
    optimizer = GroupOptimizer(Options(data=["none"], optimizer=name, weight_decay=0.1))
    value, mean, squares, gradient = (floats(211, 97, scale=n) for n in (1, 2, 3, 4))
    scalars, slots = optimizer.scalars(0.1, 3), {"mean": mean, "squares": squares**2}
    change, slots = optimizer.change(0.5 * gradient, slots, value, scalars)
    expected = [value + change, *slots.values(), np.sum(change**2), np.sum(gradient**2)]

    @compiled
    def step(state, gradient):
        held = {"mean": state[1], "squares": state[2]}
        square = optimizer.apply_kernel(state[0], held, gradient, 0.5, True, scalars)
        return [*map(tf.identity, state), square, *calls.call("sum_of_squares", [gradient], [()])]

    found = on_any_threads(
        lambda: step(list(map(tf.Variable, (value, mean, squares**2))), gradient)
    )
    for ours, twin in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, twin, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("width", [1, 17, 64, 150])
def test_products_of_numpy_arrays(width):
    matrix = scipy.sparse.random_array((700, 300), density=0.2, format="csr", dtype="f", rng=0)
    dense, found = floats(300, width), []
    for threads in (1, 5, 2):
        library.set_threads(threads)
        found.append(
            [host.sparse_product(matrix, dense), host.product(dense, dense, transpose_a=True)]
        )
    for once, *again, expected in zip(*found, [matrix @ dense, dense.T @ dense], strict=True):
        np.testing.assert_allclose(once, expected, atol=1e-3)
        assert {values.tobytes() for values in again} == {once.tobytes()}


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("count", [1, 7, 103])
def test_a_packed_product_is_the_plain_one_for_each_row_alone(count, dtype):
    weight, x, bias = floats(531, 275).astype(dtype), floats(count, 531), floats(275)
    a, b, panels, call = floats(531, 3), floats(3, 275), Panels(weight).values, host.Kernels()

    def packed(x, *more):
        return call("packed_product", [x, panels, *more], (len(x), 275), scale=1.5)

    plain, adapted = on_any_threads(lambda: [packed(x, 0 * bias), packed(x, bias, a, b)])
    np.testing.assert_array_equal(plain, host.product(x, weight))
    np.testing.assert_allclose(adapted, bias + x @ (weight + 1.5 * a @ b), atol=1e-3)
    np.testing.assert_array_equal(adapted[-1:], packed(x[-1:], bias, a, b))


@pytest.mark.parametrize("size", [6, 85])
def test_attention_to_scattered_rows_of_a_cache(size):
    queries, cache, rows = floats(19, 6, size), floats(90, 2, 2, size), integers(0, 90, 70)
    lasts = 37 + np.arange(19, dtype=np.int32)
    inputs, call = [queries, cache, rows, np.maximum(0, lasts - 45), lasts], host.Kernels()
    [found] = on_any_threads(lambda: [call("cached_attention", inputs, queries.shape)])
    for (token, head), _ in np.ndenumerate(found[..., 0]):
        seen = cache[rows[inputs[3][token] : lasts[token] + 1], head // 3].astype(float)
        odds = np.exp(seen[:, 0] @ queries[token, head] / np.sqrt(size))
        np.testing.assert_allclose(found[token, head], odds @ seen[:, 1] / odds.sum(), atol=1e-5)
    with pytest.raises(ValueError, match="an index is out of range"):
        call("cached_attention", [queries, cache[:9], *inputs[2:]], queries.shape)


def test_normal_numbers_are_numpys_but_for_the_last_bit_of_a_few_in_the_tails():
    ours, twin = np.random.default_rng(0), np.random.default_rng(0)
    found, expected = (
        host.standard_normal(ours, (999, 1001)),
        twin.standard_normal((999, 1001), "f"),
    )
    np.testing.assert_array_max_ulp(found, expected, 1)
    assert (np.abs(found[found != expected]) > 3.65).all()
    assert np.abs(found).max() > 4
    assert ours.random() == twin.random()
