import json

import numpy as np
import pytest

from support.commands import result, trainshed
from support.jobs import build_job, initialised
from trainshed.data.examples import digit_graph
from trainshed.data.nodes.node_examples import digits_with_features
from trainshed.errors import UsageError
from trainshed.jobs.graphsage.options import SagePredictOptions

RING = [(n, (n + 1) % 12) for n in range(12)]


def write(path, rows):
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return str(path)


def ring_job(folder, features=None, **options):
    """A fan-out of six draws each of a node's one, two or three neighbours equally often."""
    folder.mkdir(exist_ok=True)
    if features is not None:
        np.save(folder / "features.npy", features)
        options["features"] = str(folder / "features.npy")
    data = write(folder / "ring.txt", RING)
    return build_job("graphsage", folder, data=data, fanouts="6,6", dim=6, **options)


def predicted(job, model, **request):
    lines = job.predict(model, SagePredictOptions(**request))
    return {line.split("\t")[0]: np.array(line.split("\t")[1:], float) for line in lines}


def plain_pass(model, edges, states):
    """The mean aggregator on a whole graph."""
    adjacency = np.zeros((len(states),) * 2)
    for a, b in edges:
        adjacency[a, b] = adjacency[b, a] = 1
    adjacency /= adjacency.sum(axis=1, keepdims=True)
    for layer in ("encoder.layer0", "encoder.layer1"):
        own, others = (model.read(f"{layer}.{part}.weight") for part in ("own", "neighbors"))
        vectors = np.hstack([states @ own, adjacency @ states @ others])
        states = np.maximum(vectors, 0)
    return vectors


@pytest.mark.parametrize("sparse", [False, True])
def test_a_new_node_is_embedded_as_in_a_plain_pass_over_the_joined_graph(
    sparse, placement, tmp_path
):
    features = np.eye(13, 30) * 2 if sparse else np.random.default_rng(0).random((13, 30))
    job = ring_job(tmp_path, features[:12], id_dim=3)
    _, model = initialised(job, placement)
    # The new id sorts before 10, whose row moves.
    new = write(tmp_path / "new.txt", [("x", 3), ("x", 10)])
    given = write(tmp_path / "new-features.txt", [("x", *features[12])])
    found = predicted(job, model, data=new, features=given)

    inputs = features @ model.read("encoder.field0") if sparse else features
    ids = np.vstack([model.read("encoder.ids"), np.zeros(3)])
    expected = plain_pass(model, [*RING, (12, 3), (12, 10)], np.hstack([inputs, ids]))
    assert list(found) == ["x", "3", "10"]
    np.testing.assert_allclose(list(found.values()), expected[[12, 3, 10]], atol=1e-5)

    with pytest.raises(UsageError, match="'x' is new, and the run needs its features"):
        predicted(job, model, data=new)


def test_another_graph_with_the_same_ids_can_be_kept_apart(placement, tmp_path):
    job = ring_job(tmp_path, np.ones((12, 2)))
    _, model = initialised(job, placement)
    path, features = [(0, 1), (1, 2)], np.array([[0.5, 1], [2, 0.5], [0.5, 3]])
    np.save(tmp_path / "other.npy", features)
    other = {"data": write(tmp_path / "other.txt", path), "features": str(tmp_path / "other.npy")}
    found = predicted(job, model, **other, alone=True)
    np.testing.assert_allclose(list(found.values()), plain_pass(model, path, features), atol=1e-5)


def test_the_supervised_loss_is_the_cross_entropy_of_a_plain_pass(placement, tmp_path):
    features = np.random.default_rng(0).random((12, 4))
    labels = write(tmp_path / "labels.txt", [(n, "abc"[n % 3]) for n in range(12)])
    split = write(tmp_path / "split.txt", [(n, "train") for n in range(5)])
    job = ring_job(tmp_path, features, labels=labels, split=split, dropout=0, shards=2)
    placed, model = initialised(job, placement)
    params = {name: model.read(name) for name in placed.declared}
    terms = [job.loss(params, job.batch(0, shard), None)["loss"] for shard in (0, 1)]

    logits = plain_pass(model, RING, features) @ params["classes.weight"]
    each = np.log(np.exp(logits).sum(axis=1)) - logits[range(12), np.arange(12) % 3]
    assert sum(float(term.total) for term in terms) == pytest.approx(each[:5].sum(), rel=1e-5)
    assert sum(float(term.weight) for term in terms) == 5


def euler_file(path, labels=lambda n: [n % 2, 1]):
    """Nodes 0 to 7 are of type 0, and an edge that leaves them is of type 1."""
    nodes = [
        {
            "node_id": n,
            "node_type": max(0, n // 2 - 3),
            "neighbor": {"0": {}, "1": {}},
            "float_feature": {"0": labels(n), "1": [n, 0.5]},
        }
        for n in range(12)
    ]
    for a, b in [*RING, *(edge[::-1] for edge in RING)]:
        nodes[a]["neighbor"][str(int(max(a, b) > 7))][str(b)] = 1
    path.write_text("".join(json.dumps(node) + "\n" for node in nodes))
    return str(path)


TYPED = {"feature_slot": 1, "label_slot": 0, "node_types": "0", "edge_types": "0"}


@pytest.mark.parametrize("mode", [{"valid_types": "1"}, {"unsupervised": True}])
def test_training_keeps_to_the_types_and_scoring_does_not(mode, placement, tmp_path):
    data = euler_file(tmp_path / "graph.json")
    job = build_job("graphsage", tmp_path, data=data, dim=4, fanouts="2", **TYPED, **mode)
    batches = [job.batch(step, 0) for step in range(16)]
    assert {n for batch in batches for n in batch["encoder.ids"] if n >= 0} == set(range(8))
    _, model = initialised(job, placement)
    if "valid_types" in mode:
        assert [part.tolist() for part in job.targets.split[1:]] == [[8, 9], [10, 11]]
        assert "test_f1" in job.evaluate(model)
    else:
        assert {"mrr", "link_auc", "micro_f1"} <= job.evaluate(model).keys()
    lines = job.predict(model, SagePredictOptions(data=data))
    assert [line.split("\t")[0] for line in lines] == list(map(str, range(12)))


def test_a_slot_of_one_number_is_a_class_and_one_of_fractions_is_refused(tmp_path):
    data = euler_file(tmp_path / "classes.json", lambda n: [n % 3])
    job = build_job("graphsage", tmp_path / "a", data=data, **TYPED)
    assert (job.targets.names, job.targets.is_multilabel) == (["0", "1", "2"], False)
    with pytest.raises(UsageError, match="node 0 has no label in float slot 1"):
        build_job("graphsage", tmp_path / "b", data=data, label_slot=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_slot": 0}, "--feature-slot is for Euler's JSON graph"),
        ({"split": "split.txt"}, "--split and --valid-types are for training on --labels"),
        ({"labels": "labels.txt", "hold_out": 0.1}, "--hold-out .* Add --unsupervised"),
        ({"unsupervised": False}, "needs --labels"),
    ],
)
def test_options_that_would_be_ignored_are_refused(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        ring_job(tmp_path, **options)


@pytest.mark.thorough
def test_predict_labels_digits_that_training_never_saw(tmp_path):
    files = digit_graph(tmp_path) | digits_with_features(tmp_path)
    edges = [line.split() for line in (tmp_path / "digit-edges.txt").read_text().splitlines()]
    is_new = {id_: id_.endswith("7") for edge in edges for id_ in edge}
    files["data"] = write(tmp_path / "old.txt", [e for e in edges if not any(map(is_new.get, e))])
    new = write(tmp_path / "new.txt", [edge for edge in edges if is_new[edge[0]]])
    run = tmp_path / "run"
    trainshed("train", "graphsage", out=run, **files, steps=60, fanouts=3, dim=32, threads=1)
    assert result(run)["metrics"]["test_accuracy"] > 0.85

    lines = trainshed("predict", run, data=new, features=files["features"]).stdout.splitlines()
    right = [id_[5] == label for id_, label, _ in map(str.split, lines) if is_new[id_]]
    assert len(right) == sum(is_new.values())
    assert np.mean(right) > 0.85
