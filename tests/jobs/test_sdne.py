import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from support.jobs import build_job, initialised
from trainshed.data.epochs import Epochs
from trainshed.errors import UsageError
from trainshed.jobs import find_job
from trainshed.jobs.sdne import network

NODES = 14
KEY = np.array([3, 4], np.int32)
ACTIVATIONS = {
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.2 * x),
}


def build(folder, **options):
    """The job, random parameters for it, and the weights of its graph's edges."""
    random = np.random.default_rng(0)
    upper = np.triu(
        random.integers(1, 4, (NODES, NODES)) * (random.random((NODES, NODES)) < 0.3), 1
    )
    edges = [f"{a} {b} {upper[a, b]}" for a, b in zip(*upper.nonzero(), strict=True)]
    (folder / "edges").write_text("\n".join([*edges, *map(str, range(NODES))]))
    job = build_job("sdne", folder, data=str(folder / "edges"), hidden="6", dim=3, **options)
    params = {k: random.standard_normal(p.shape, np.float32) for k, p in job.parameters().items()}
    return job, params, upper + upper.T


def tensors(arrays):
    return {name: tf.constant(values) for name, values in arrays.items()}


def through(layers, x, params, activate):
    for name in layers:
        x = activate(x @ params[f"{name}.weight"] + params[f"{name}.bias"])
    return x


@pytest.mark.parametrize(
    ("activation", "shards"), list(zip(ACTIVATIONS, (1, 3, 4, 2), strict=True))
)
def test_the_loss_is_the_papers_for_any_number_of_shards(tmp_path, placement, activation, shards):
    weighing = {"alpha": 7, "beta": 3, "gamma": 2, "reg": 5}
    job, params, edges = build(
        tmp_path, activation=activation, batch_size=10, shards=shards, **weighing
    )
    nodes = Epochs(NODES, job.options.replace(shards=1)).examples(0, 0)
    rows, activate = (edges[nodes] > 0) * 1.0, ACTIVATIONS[activation]
    codes = through(["encoder0", "encoder1"], rows, params, activate)
    decoded = through(["decoder1", "decoder0"], codes, params, activate)
    distances = ((codes[:, None] - codes) ** 2).sum(axis=-1)
    expected = {
        "second_order": 2 * (((decoded - rows) * np.where(rows, 3, 1)) ** 2).sum(),
        "first_order": 7 * (edges[nodes][:, nodes] / edges[edges > 0].mean() * distances).sum(),
        "penalty": 5 * sum((values**2).sum() for values in params.values()) / 2,
    }
    found = [job.loss(tensors(params), tensors(job.batch(0, n)), KEY) for n in range(shards)]
    for name, total in expected.items():
        terms = [each[name] for each in found]
        mean = sum(float(t.total) for t in terms) / sum(float(t.weight) for t in terms)
        assert terms[0].scale * mean == pytest.approx(total / 10, 1e-4)


@pytest.mark.parametrize("layer", [0, 1])
def test_an_rbms_gradient_is_cd1_and_touches_only_its_layer(
    tmp_path, placement, monkeypatch, layer
):
    job, params, edges = build(tmp_path, pretrain_epochs=1, pretrain_batch_size=10)
    drawn, sample = {}, network.sample

    def recording(logits, key, name):
        drawn[name] = logits.numpy(), (states := sample(logits, key, name)).numpy()
        return states

    monkeypatch.setattr(network, "sample", recording)
    phase, watched = job.pretraining()[layer], tensors(params)
    with tf.GradientTape() as tape:
        tape.watch(watched)
        term = phase.loss(watched, tensors(phase.batch(1, 0)), KEY)["free_energy_gap"]
        loss = term.total / term.weight
    found = {
        k: tf.convert_to_tensor(g) for k, g in tape.gradient(loss, watched).items() if g is not None
    }

    real = slice(NODES - 10)  # the epoch's last batch is short
    nodes = Epochs(NODES, phase.options, phase.name).examples(1, 0)[real]
    data = drawn["below0"][1][real] if layer else (edges[nodes] > 0) * 1.0
    hidden, echo = drawn["hidden"][1][real], drawn["visible"][1][real]
    names = [f"encoder{layer}.weight", f"encoder{layer}.bias", f"decoder{layer}.bias"]
    weight, bias, visible_bias = (params[name] for name in names)
    np.testing.assert_allclose(drawn["hidden"][0][real], data @ weight + bias, atol=1e-5)
    np.testing.assert_allclose(
        drawn["visible"][0][real], hidden @ weight.T + visible_bias, atol=1e-5
    )
    up, echo_up = expit(data @ weight + bias), expit(echo @ weight + bias)
    moves = [data.T @ up - echo.T @ echo_up, (up - echo_up).sum(0), (data - echo).sum(0)]
    assert found.keys() == set(names)
    for name, move in zip(names, moves, strict=True):
        np.testing.assert_allclose(-found[name], move / len(nodes), atol=1e-5)


def test_states_are_on_as_often_as_their_sigmoid(placement):
    logits = np.array([-30, -2, 0, 1, 30], np.float32)
    states = network.sample(tf.constant(np.tile(logits, (40_000, 1))), KEY, "hidden")
    np.testing.assert_allclose(states.numpy().mean(axis=0), expit(logits), atol=0.01)


def test_pretraining_unrolls_into_the_decoder_and_vectors_are_codes(tmp_path, placement):
    job, params, edges = build(tmp_path, pretrain_epochs=1)
    placed, model = initialised(job, placement)
    placed.assign(params.items())
    for phase in job.pretraining():
        placed.assign(phase.finish(model).items())
    for n in (0, 1):
        np.testing.assert_array_equal(
            model.read(f"decoder{n}.weight"), params[f"encoder{n}.weight"].T
        )
    job.export(model, tmp_path / "export")
    codes = through(["encoder0", "encoder1"], edges > 0, params, expit)
    np.testing.assert_allclose(np.load(tmp_path / "export/vectors.npy"), codes, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pretrain_epochs": 1, "activation": "relu"}, "needs --activation sigmoid"),
        ({"features": "x"}, "cannot use --features"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        find_job("sdne").resolve({"data": "edges.txt"} | options)


@pytest.mark.thorough
@pytest.mark.parametrize("shards", [1, 2])
def test_the_sampled_loss_has_the_whole_one_as_its_mean(shards, tmp_path, placement):
    (tmp_path / "sampled").mkdir()
    shared = {"batch_size": 7, "shards": shards}
    whole, params, _ = build(tmp_path, **shared)
    sampled, *_ = build(tmp_path / "sampled", zeros=7, **shared)
    tables = params | {"decoder0.table": params["decoder0.weight"].T}

    def means(job, values):
        totals = []
        for step, shard in np.ndindex(60, shards):
            batch = job.batch(step, shard)
            own = {k: v[batch[k]] if k in batch else v for k, v in values.items()}
            terms = job.loss(tensors(own), tensors(batch), KEY).values()
            totals.append([float(term.total) for term in terms])
        return np.mean(totals, axis=0)

    np.testing.assert_allclose(means(sampled, tables), means(whole, params), rtol=0.02)
