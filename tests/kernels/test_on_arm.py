"""Every kernel gives an emulated Arm the bytes that it gives x86-64. It needs no TensorFlow."""

import itertools
import platform
import re
import subprocess

import numpy as np
import pytest
import scipy.sparse

from support.replayed import Recording
from trainshed.kernels import build

pytestmark = [
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it compares with this machine"),
    pytest.mark.arm,
    pytest.mark.xdist_group("arm"),
]
KEY, ONE = np.array([12345, -678], np.int32), np.float32(1)
SMALLEST = np.finfo(np.float32).smallest_normal
ADAM = {"beta1": 0.9, "beta2": 0.999, "l2": 0.0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("replays")


class EveryKernel(Recording):
    """At shapes that fill no vector, tile or block."""

    def __init__(self, spoil):
        super().__init__()
        self._random, self._spoil, self.names = np.random.default_rng(0), spoil, set()
        self.call("trainshed_set_threads", 3)
        for part in (self.products, self.layers, self.attention, self.cells, self.tables):
            part()

    def floats(self, *shape):
        return self._spoil(self._random.standard_normal(shape, "f"), self._random)

    def halves(self, *shape):
        return (self.floats(*shape).view(np.uint32) >> 16).astype(np.uint16)

    def integers(self, low, high, *shape):
        return self._random.integers(low, high, shape, np.int32)

    def kernel(self, name, inputs, outputs, **numbers):
        self.names.add(name)
        super().kernel(name, inputs, outputs, **numbers)

    def both_passes(self, name, inputs, outputs, variables, saved=(), **numbers):
        self.kernel(name, inputs, [*outputs, *saved], **numbers)
        known = [*outputs, *saved] if saved else []
        upstream = [self.floats(*shape) for shape in (*known, *outputs)]
        self.kernel(f"{name}_gradient", [*inputs, *upstream], variables, **numbers)

    def products(self):
        floats, turns = self.floats, itertools.cycle(itertools.product((0, 1), repeat=2))
        sizes = [(m, 2 * m + 1, 5 * m + 2) for m in range(1, 15)] + [(53, 270, 35)] * 4
        for (m, k, n), (turn_a, turn_b) in zip(sizes, turns, strict=False):
            for weights in (floats, self.halves):
                a = floats(1, k, m) if turn_a else floats(1, m, k)
                b = weights(1, n, k) if turn_b else weights(1, k, n)
                turned = {"transpose_a": turn_a, "transpose_b": turn_b}
                self.kernel("product", [a, b, floats(n)], [(1, m, n)], **turned)
        m, k, n, r = 45, 70, 83, 3
        x, w, marks = floats(m, k), floats(k, n), self.integers(0, 2, m)
        a, b, d_y = floats(k, r), floats(r, n), np.where(marks[:, None], floats(m, n), 0)
        self.kernel("marked_product", [marks, x, w, floats(n)], [(m, n)])
        self.kernel("input_gradient", [d_y, w], [(m, k)])
        self.kernel("weight_gradient", [x, d_y], [(k, n)])
        self.kernel("adapted", [x, w, a, b, marks], [(m, n), (m, r)], scale=1.5)
        gradients = [(m, k), (k, r), (r, n)]
        self.kernel("adapted_gradient", [x, w, a, b, floats(m, r), d_y], gradients, scale=1.5)
        for rows, weights in itertools.product(range(1, 8), (floats, self.halves)):
            given = [x[:rows], weights(8, k, 16), floats(n), a, b]
            self.kernel("packed_product", given[: 3 + rows % 2 * 2], [(rows, n)], scale=1.5)
        given = [x, w, self.integers(0, n, m), np.float32(0.7 * marks)]
        self.kernel("cross_entropy", given, [(m,), (m, k), (k, n)], transposed=0)
        self.kernel("column_sums", [x], [(k,)])
        self.kernel("sum_of_squares", [floats(20_001)], [()])
        y = np.zeros((m, n), np.float32)
        self.call("trainshed_product", x, w, y, m, k, n, 0, results=[y], label="host product")
        sparse = scipy.sparse.random_array((m, k), density=0.3, format="csr", dtype="f", rng=0)
        parts = sparse.indptr.astype(np.int64), sparse.indices, sparse.data
        self.call("trainshed_csr_product", *parts, w, y, m, n, results=[y], label="CSR product")

    def layers(self):
        floats, (rows, width) = self.floats, (shape := (70, 53))
        x, gain = 4 * floats(*shape), floats(width)
        for name in ("gelu", "exact_gelu"):
            self.both_passes(name, [x], [shape], [shape])
        self.both_passes("swiglu", [x, floats(*shape)], [shape], [shape] * 2)
        self.both_passes("rms_norm", [x, gain], [shape], [shape, (width,)], epsilon=1e-5)
        gradients = [shape, (width,), (width,)]
        self.both_passes("layer_norm", [x, gain, floats(width)], [shape], gradients, epsilon=1e-5)
        self.kernel("dropout", [x, KEY], [shape], rate=0.9)
        self.kernel("exponential", [10 * x], [shape])
        self.kernel("rotary", [x, floats(rows, 7), floats(rows, 7)], [shape], heads=3, direction=-1)
        given = [x, floats(*shape), abs(floats(*shape)), floats(*shape), *[ONE / 9] * 4]
        self.kernel("adam", given, [*[shape] * 3, ()], in_place=3, **ADAM | {"l2": 0.01})

    def attention(self):
        joined, reach = self.floats(2, 41, 8 * 21), self.integers(0, 50, 2, 41)
        numbers, mixed = {"heads": 4, "kv_heads": 2, "rate": 0.2}, (2, 41, 4 * 21)
        for name, more in (("attention", []), ("attention_both_ways", [reach[::-1]])):
            self.both_passes(name, [joined, KEY, reach, *more], [mixed], [joined.shape], **numbers)
        lasts = 37 + np.arange(9, dtype=np.int32)
        given = [self.floats(9, 6, 85), self.floats(90, 2, 2, 85), self.integers(0, 90, 70)]
        self.kernel("cached_attention", [*given, lasts - 35, lasts], [(9, 6, 85)])

    def cells(self):
        floats, (time, batch, w) = self.floats, (states := (5, 7, 21))
        for name, gates, weights, outputs in (
            ("gru", (time, batch, 3 * w), [(w, 2 * w), (w, w)], [states]),
            ("lstm", (time, batch, 4 * w), [(w, 4 * w)], [states] * 2),
        ):
            given = [floats(*gates), *(floats(*shape) / 4 for shape in weights), np.int32(4)]
            self.both_passes(name, given, outputs, [gates, *weights], saved=[gates])

    def tables(self):
        floats, integers, table = self.floats, self.integers, self.floats(60, 37)
        given = [integers(0, 9, 200), integers(0, 60, 200), floats(200), table]
        self.kernel("sparse_product", given, [(9, 37)])
        is_node = (np.arange(21) < np.array([[21], [0], [18]])).astype(np.float32)
        given = [table, integers(0, 60, 3, 21), table, integers(-1, 60, 3, 30), is_node]
        gradients = [(3, 21, 37), (3, 30, 37)]
        self.both_passes("walk_loss", given, [(3,)], gradients, window=4, negatives=5)
        given = [table, integers(0, 60, 9), table, integers(0, 60, 9, 19), *floats(2, 9, 19)]
        gradients = [(9, 37), (9, 19, 37), (9, 19)]
        self.both_passes("sampled_loss", given, [(9,), (9,)], gradients, positives=3)
        changes = [ids := integers(-1, 60, 150), floats(150, 37), ONE / 3]
        self.kernel("merge_rows", changes, [0 * ids, (150, 37), (150,)], limit=2.5)
        self.kernel("add_rows", [table, *changes], [table.shape, (150,)], in_place=1, limit=2.5)


def with_a_few(*values):
    def spoil(x, random):
        return np.where(random.random(x.shape) < 0.002, random.choice(values, x.shape), x)

    return lambda x, random: spoil(x, random).astype(np.float32)


SPOILERS = {
    "usual": lambda x, _: x,
    "saturating": lambda x, _: 30 * x,
    "with signed zeros": lambda x, _: x * (abs(x) > 1),
    "subnormal": with_a_few(SMALLEST / 3, -SMALLEST / 1000),
    "not finite": with_a_few(np.nan, np.inf, -np.inf, 3e37),
}


@pytest.mark.parametrize("values", SPOILERS)
def test_every_kernel(values, folder):
    calls = EveryKernel(SPOILERS[values])
    sources = "".join(path.read_text() for path in build.SOURCES.glob("*.cc"))
    assert calls.names == set(re.findall(r'\bk[A-Z]\w+\("(\w+)",', sources))
    here, there = (calls.replay(target, folder) for target in build.TARGETS)
    assert sum(bool(x.any()) for _, x in here) > 0.9 * len(here)
    for (label, x), (_, y) in zip(here, there, strict=True):
        # The two differ in the sign of a NaN that they make, which ends a run either way.
        assert np.where(x == x, x, 7).tobytes() == np.where(y == y, y, 7).tobytes(), label


def around(value, count=2048):
    """The floats on both sides of it."""
    return (np.float32(value).view(np.int32) + np.arange(-count, count, dtype="i")).view("f")


def test_a_product_just_under_the_smallest_normal_number_is_where_they_differ(folder):
    """If this failed, the next test would show nothing."""
    calls, a, b = Recording(), around(SMALLEST / 0.75, 64), around(0.75, 64)
    given = [a[None, :, None], b[None, None]]
    calls.kernel("product", given, [(1, 128, 128)], transpose_a=0, transpose_b=0)
    [(_, here)], [(_, there)] = (calls.replay(target, folder) for target in build.TARGETS)
    assert {*zip(here[here != there], there[here != there], strict=True)} == {(SMALLEST, 0)}


def test_adam_keeps_away_from_there(folder):
    """Each of its products in turn is aimed at that number, with several rates of decay."""
    calls = Recording()
    for beta in np.linspace(0.6, 0.999, 12):
        rest, edge, zeros = 1 - beta, float(SMALLEST), 0 * around(1)
        for value, mean, squares, gradient, l2 in (
            (zeros, around(edge / beta), zeros, zeros, 0),
            (zeros, zeros, around(edge / beta), zeros, 0),
            (zeros, zeros, zeros, around(edge / rest), 0),
            (zeros, zeros, around(9 * edge), around(np.sqrt(edge / rest)), 0),
            (around(edge / rest), zeros, zeros, zeros, rest),
        ):
            given = [value, mean, squares, gradient, np.float32(rest), ONE, ONE / 1e8, ONE]
            outputs = [*[zeros.shape] * 3, ()]
            calls.kernel("adam", given, outputs, in_place=3, beta1=beta, beta2=beta, l2=l2)
    here, there = (calls.replay(target, folder) for target in build.TARGETS)
    assert [x.tobytes() for _, x in here] == [x.tobytes() for _, x in there]


def test_the_library_takes_no_arithmetic_from_the_c_library():
    for target in build.TARGETS:
        for library in build.build(target):
            listed = subprocess.check_output(["readelf", "-W", "--dyn-syms", library], text=True)
            imported = set(re.findall(r" UND (\w+)", listed))
            assert "memcpy" in imported
            inexact = r"(a?(sin|cos|tan)h?|sincos|exp(2|m1)?|log(2|10|1p)?|pow|erfc?|cbrt|hypot)f?"
            assert not [name for name in imported if re.fullmatch(inexact, name)]


@pytest.mark.parametrize("source", ["matrix.cc", "decoding.cc"])
def test_the_products_inner_loops_spill_nothing(source, folder):
    flags = [
        *build.FLAGS,
        *build.INSTRUCTION_SETS["neon"],
        "-g0",
        "-S",
        "-Wno-unused-command-line-argument",
    ]
    command = [*build.compiler("c++", "aarch64"), *flags, source, "-o", folder / "listing.s"]
    subprocess.run(command, cwd=build.SOURCES, check=True)
    blocks = re.findall(
        r"^(\.LBB\w+):(.*?)(?=^\.LBB|\Z)", (folder / "listing.s").read_text(), re.M | re.S
    )
    loops = [m[0] for label, text in blocks if (m := re.match(rf".*\s{label}\n", text, re.S))]
    sums = {loop: set(re.findall(r"fmla\s+(v\d+)\.4s", loop)) for loop in loops}
    tiles = [loop for loop in loops if len(sums[loop]) >= 24]
    assert len(tiles) >= 2
    assert not [loop for loop in tiles if re.search(r"\bst[rpu]|\[(sp|x29)\b", loop)]
