"""What the tests run both here and on an emulated processor. Each returns what must be equal."""

import hashlib
import io
import json
import logging
from pathlib import Path

import numpy as np

import trainshed
from support import recorded
from trainshed.contract import Options
from trainshed.contract.architecture import Llama, RopeScaling
from trainshed.data import portable
from trainshed.data.randomness import generator, key, streams
from trainshed.engine.devices import runtime

MILLION = 10**6


def digests(named):
    return {name: hashlib.sha256(np.asarray(x).tobytes()).hexdigest() for name, x in named.items()}


def trained(name, options):
    """The run's bytes. It must not have been warned that they might differ."""
    log, told = logging.getLogger("trainshed"), io.StringIO()
    log.addHandler(handler := logging.StreamHandler(told))
    try:
        trainshed.train(recorded.job_of(name), **options)
    finally:
        log.removeHandler(handler)
    assert "exactness" not in told.getvalue()
    assert "model of processor" not in told.getvalue()
    return recorded.bytes_of(json.loads(Path(options["out"], "result.json").read_text()))


def replies(run, prompts):
    model = trainshed.load(run, device="cpu")
    how = [{"temperature": 0}, {"temperature": 0.9, "top_p": 0.95, "seed": 3}]
    return [model.predict(prompts, length=12, **own) for own in how]


def functions():
    uniform = generator(0, "functions").random(MILLION)
    x = {"exp": 1400 * uniform - 700, "log": 1e4 * uniform, "sin": 3e6 * uniform}
    x |= {"expm1": -9 * uniform, "log1p": 9 * uniform - 1, "cos": np.pi * uniform}
    found = {name: getattr(portable, name)(values) for name, values in x.items()}
    return digests(found | {"log_softmax": portable.log_softmax(30 * uniform.reshape(-1, 50))})


def initial_values():
    from trainshed.nn.initializers import glorot, normal

    shapes = {"normal": (normal(0.02), (20, MILLION)), "glorot": (glorot, (3, MILLION))}
    return digests({n: init(generator(0, n), shape) for n, (init, shape) in shapes.items()})


def rotary_angles():
    from trainshed.nn.turns import turn_tables

    llama = Llama(1, 128, 1, 2**15, rope_base=5e5, rope_scaling=RopeScaling(8, 1, 4, 8192))
    return digests({"turns": turn_tables(llama, 2**15)})


def schedules():
    _start()
    from trainshed.engine.step.optimizers import GroupOptimizer
    from trainshed.engine.timeline import learning_rate

    settings = {"data": "-", "optimizer": "adamw", "weight_decay": 0.1, "schedule": "cosine"}
    o, steps = Options.parse(settings | {"decay_every": 7, "decay_rate": 0.9999}), 20_000
    rates = [learning_rate(o, done, steps, 1) for done in range(steps)]
    scalars = [GroupOptimizer(o).scalars(rate, n) for n, rate in enumerate(rates, 1)]
    powers = portable.power([[0.9], [0.999], [0.99999]], np.arange(MILLION))
    return digests({"scalars": scalars, "powers": powers})


def samplers():
    from trainshed.data.alias import AliasSampler
    from trainshed.data.graphs.graph import Graph, from_neighbors
    from trainshed.data.graphs.sample.walks import random_walks

    random, nodes = generator(0, "samplers"), 5000
    sources, targets = random.integers(nodes, size=(2, 6 * nodes))
    weights = random.random(6 * nodes, np.float32)
    graph = Graph.from_edges(list(map(str, range(nodes))), sources, targets, weights, False)
    noise = AliasSampler(table := portable.power(random.integers(1, 10**5, MILLION), 0.75))
    keys, starts = streams(key(0), np.arange(10 * nodes)), np.arange(10 * nodes) % nodes
    rows = np.where(np.arange(nodes) < 50, np.arange(nodes), -1)
    return digests(
        {
            "noise table": [table, noise._accept],
            "negatives": noise.draw(keys, 40),
            "walks": random_walks(graph, starts, keys, 40, p=0.3, q=1.7),
            "new nodes": from_neighbors(graph, rows, 50).data,
        }
    )


def _start():
    runtime.start(threads=2, device="cpu", devices=1, gpu_memory=0)
    return runtime.load()


def xla_operations():
    """Those that XLA computes itself, between the kernels."""
    tf = _start()
    from trainshed.engine.step.programs import compiled

    def operations(x, y):
        of_any = [tf.exp, tf.tanh, tf.sigmoid, tf.nn.softplus, tf.math.erf, tf.math.expm1]
        of_any += [tf.nn.softmax, tf.nn.log_softmax, tf.nn.relu, tf.reduce_sum, tf.reduce_max]
        of_positive = [tf.math.log, tf.math.log1p, tf.sqrt, tf.math.rsqrt]
        found = {f.__name__: f(x) for f in of_any} | {f.__name__: f(abs(x)) for f in of_positive}
        found |= {"x * y + x": x * y + x, "x / y": x / y, "x ** 2": x**2, "cumsum": tf.cumsum(y[0])}
        for shape in ((40, 7), (40, 32), (8, 8), (64, 16)):
            terms = tf.nn.softplus(tf.reshape(tf.reshape(y, [-1])[: np.prod(shape)], shape) * 9)
            found |= {f"sum of {shape}, {n}": tf.reduce_sum(terms, n) for n in (0, 1, None)}
            found[f"softmax of {shape}"] = tf.nn.softmax(terms)
            found[f"log_softmax of {shape}"] = tf.nn.log_softmax(terms)
        return found

    x, y = (generator(0, name).random((1024, 1000), np.float32) - 0.5 for name in "xy")
    return digests(compiled(operations)(x * y * y * 1000, y))


def optimizers_near_the_smallest_normal_number():
    """Every product in a step is aimed there, and everything decays through there."""
    tf = _start()
    from trainshed.engine.step.optimizers import OPTIMIZERS, GroupOptimizer, Scalars
    from trainshed.engine.step.programs import compiled

    # With these, a float times the factor can land just under it, as the last result shows.
    beta, decay, smallest = 0.78, 0.34, 2.0**-126
    aims = [smallest / beta, smallest / (1 - beta), smallest / decay, 2.0**-63 / (1 - beta) ** 0.5]
    bits = np.float32(aims).view(np.int32)[:, None] + np.arange(-32, 32, dtype=np.int32)
    near, zeros = bits.view(np.float32), np.zeros(bits.shape, np.float32)
    settings = {"data": "-", "beta1": beta, "beta2": beta, "weight_decay": decay}

    def steps(gradient, slot, value):
        found = {}
        for name in OPTIMIZERS:
            optimizer = GroupOptimizer(Options.parse(settings | {"optimizer": name}))
            slots = dict.fromkeys(optimizer.rule.init(), slot)
            change, slots = optimizer.change(gradient, slots, value, Scalars(1.0, 1e-8, decay))
            found[name] = tf.stack([change, *slots.values()])
        return found

    program = compiled(steps)
    found = [program(*np.roll([near, zeros, zeros], n, 0)) for n in range(3)]
    plain = compiled(lambda x: tf.stack([beta * x, (1 - beta) * x, decay * x]))(near)
    return digests({name: [own[name] for own in found] for name in OPTIMIZERS}), plain.numpy()
