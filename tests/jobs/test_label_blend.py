"""The blend of a model with nearby labels, and regression, in gcn and graphsage."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import tensorflow as tf
from sklearn.linear_model import Ridge

import trainshed as ts
from support.jobs import build_job, initialised
from trainshed.contract.file_options import NodePredictOptions
from trainshed.data import portable
from trainshed.data.graphs.graph import Graph
from trainshed.errors import InputError, UsageError
from trainshed.jobs.common.graph.label_blend import Known, LabelBlend, fit_weights, linear_outputs
from trainshed.jobs.common.graph.likelihoods import OneClass, OneNumber, SeveralClasses
from trainshed.jobs.graphsage.options import SagePredictOptions

NODES = 120
PARTS = np.array(["train", "val", "train", "test"])[np.arange(NODES) % 4]
GROUPS = np.arange(NODES) // 40
HEIGHTS = 5000 + 300 * np.sin(np.arange(NODES) * 2 * np.pi / NODES)
SMALL = {"gcn": {"hidden": "none"}, "graphsage": {"fanouts": "2", "id_dim": 2}}
BOTH = pytest.mark.parametrize("name", SMALL)


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return str(path)


def ring_job(name, folder, labels, **options):
    edges = [(n, (n + hop) % NODES) for n in range(NODES) for hop in (1, 2)]
    files = {"data": edges, "labels": enumerate(labels), "split": enumerate(PARTS)}
    paths = {option: write(folder / option, rows) for option, rows in files.items()}
    return build_job(name, folder, dim=2, **paths | SMALL[name] | options)


def predicted(job, model, folder, rows=None, **request):
    kind = SagePredictOptions if hasattr(job, "encoder") else NodePredictOptions
    asked = write(folder / "asked", rows or [[n] for n in range(NODES)])
    return [line.split("\t") for line in job.predict(model, kind(data=asked, **request))]


@pytest.mark.parametrize(
    ("likelihood", "loss"),
    [
        (OneClass(), lambda z, y: -scipy.special.log_softmax(z, axis=1) * y),
        (SeveralClasses(), lambda z, y: -scipy.special.log_expit(np.where(y, z, -z))),
        (OneNumber(), lambda z, y: (z - y) ** 2 / 2),
    ],
)
def test_the_weights_are_those_that_scipy_finds(likelihood, loss):
    random = np.random.default_rng(0)
    targets = np.eye(4)[random.integers(4, size=80)]
    noise = random.normal(size=(3, 80, 4))
    sources = [30 * (targets + noise[0]), targets + noise[1], noise[2]]  # the first is too sure

    def cost(weights):
        outputs = np.tensordot(weights, sources, 1)
        return loss(outputs, targets).sum() + ((weights - [1, 0, 0]) ** 2).sum() / 2

    expected = scipy.optimize.minimize(cost, np.zeros(3)).x
    np.testing.assert_allclose(fit_weights(sources, targets, likelihood), expected, atol=1e-4)


@pytest.mark.parametrize("stored", [np.asarray, scipy.sparse.csr_array])
def test_the_linear_model_is_ridge_regression(stored):
    random = np.random.default_rng(0)
    rows, targets = random.normal(size=(50, 8)).astype("f"), random.normal(size=(30, 3)) * [1, 1, 0]
    ridge = Ridge((rows[:30] ** 2).sum(1).mean() / 2, fit_intercept=False)
    expected = ridge.fit(rows[:30], targets - targets.mean(0)).predict(rows)
    found = linear_outputs(stored(rows), np.arange(30), targets)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    square = rows.T.astype(float) @ rows
    np.testing.assert_allclose(portable.solve(square, np.eye(8)), np.linalg.inv(square))


@BOTH
def test_even_an_untrained_model_is_as_good_as_propagation_and_reads_no_test_label(
    name, placement, tmp_path
):
    job = ring_job(name, tmp_path / "a", GROUPS)
    model = initialised(job, placement)[1]
    assert job.evaluate(model)["test_accuracy"] >= job.baselines()["test_accuracy"].value > 0.85
    assert job.selection().scores(model)["val_accuracy"] < 0.7

    lied_to = ring_job(name, tmp_path / "b", (GROUPS + (PARTS == "test")) % 3)
    assert predicted(lied_to, model, tmp_path) == predicted(job, model, tmp_path)


def test_self_training_learns_the_features_that_no_labelled_node_has():
    """Nodes 2 to 39 hang on a labelled node. The rest have no edge, and share a word with them."""
    classes, nodes = np.arange(NODES) % 2, np.arange(NODES)
    graph = Graph.from_edges(list(map(str, nodes)), nodes[2:40], classes[2:40], None, False)
    words = scipy.sparse.csr_array(
        np.eye(22, dtype="f")[np.where(nodes < 2, nodes, 2 + nodes % 20)]
    )
    train, val = (Known(own, np.eye(2)[classes[own]]) for own in (nodes[:2], nodes[30:50]))
    answers = LabelBlend(graph, train, val, OneClass(), words).of_all(np.zeros((NODES, 2), "f"))
    assert (answers(nodes[50:]).argmax(axis=1) == classes[50:]).all()


@BOTH
@pytest.mark.parametrize("labels", [GROUPS, HEIGHTS.round(2)], ids=["classes", "numbers"])
def test_the_labels_are_read_once_and_a_tie_of_classes_goes_to_the_later_step(
    name, labels, tmp_path, messages
):
    rows = [(n, n % 7 + 0.5, n % 5 + 0.5) for n in range(NODES)]
    job = ring_job(name, tmp_path, labels, features=write(tmp_path / "features", rows))
    assert messages.text.count(f"Read {tmp_path / 'labels'}:") == 1
    assert job.selection().later_wins_ties == (labels is GROUPS)


def test_validation_labels_are_not_spread(placement, tmp_path):
    """Only training nodes have the right labels here, so nothing else can tell the others."""
    random = np.random.default_rng(0).integers(3, size=NODES)
    job = ring_job("gcn", tmp_path, np.where(PARTS == "train", GROUPS, random))
    assert job.evaluate(initialised(job, placement)[1])["val_accuracy"] < 0.65


def test_new_nodes_are_blended_with_the_labels_near_them(placement, tmp_path):
    job = ring_job("graphsage", tmp_path, GROUPS)
    joined = [
        (f"-{near}", near + hop) for near in (20, 60, 100) for hop in (0, 2)
    ]  # they sort first
    lines = predicted(job, initialised(job, placement)[1], tmp_path, joined)
    assert [label for id_, label, _ in lines if id_[0] == "-"] == ["0", "1", "2"]


@BOTH
def test_measurements_are_learnt_as_a_number_in_their_own_unit(name, placement, tmp_path):
    job = ring_job(name, tmp_path, HEIGHTS.round(2))
    assert (job.options.task, job.selection().metric) == ("regression", "val_rmse")
    model = initialised(job, placement)[1]
    values = np.array(predicted(job, model, tmp_path), float)[:, 1]
    errors, scores = (values - HEIGHTS)[PARTS == "test"], job.evaluate(model)
    assert scores["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=0.01)
    assert scores["test_r2"] > 0.98
    baseline = job.baselines()["test_rmse"]
    assert "linear model" in {baseline.name, *baseline.others}
    with pytest.raises(UsageError, match="learnt a number"):
        predicted(job, model, tmp_path, probabilities=True)


def test_the_loss_of_a_number_is_its_standardised_squared_error(placement, tmp_path):
    job = ring_job("graphsage", tmp_path, GROUPS * 10, task="regression", dropout=0, blend=False)
    placed, model = initialised(job, placement)
    params = {name: model.read(name) for name in placed.declared}
    params |= {"classes.weight": np.zeros((2, 1), "f"), "classes.bias": np.full(1, 2, "f")}
    batch = job.batch(0, 0)
    params["encoder.ids"] = params["encoder.ids"][batch["encoder.ids"]]
    term = job.loss(params, batch, None)["loss"]
    assert float(term.total / term.weight) == pytest.approx(1 + 2**2)

    job.conversions()["savedmodel"](model, tmp_path)
    served = tf.saved_model.load(tmp_path / "savedmodel").serve(ids=tf.constant(["0", "1"]))
    expected = np.array(predicted(job, model, tmp_path), float)[:2, 1]
    np.testing.assert_allclose(served["values"], expected, rtol=1e-6)


@BOTH
def test_a_feature_that_is_the_number_is_refused(name, tmp_path):
    rows = [(n, 0.5, n % 7 + 0.5, height / 1000 - 2) for n, height in enumerate(HEIGHTS)]
    with pytest.raises(InputError, match="feature 3 is the number to learn"):
        ring_job(name, tmp_path, HEIGHTS, features=write(tmp_path / "features", rows))


def test_other_labels_are_all_tested_on_whatever_the_split_left_out(placement, tmp_path):
    ring_job("gcn", tmp_path, GROUPS)
    files = {name: str(tmp_path / name) for name in ("data", "labels")}
    split = write(tmp_path / "split", [(n, part) for n, part in enumerate(PARTS) if n % 8 != 3])
    run = ts.train(
        "gcn", **files, split=split, out=tmp_path / "run", steps=1, dim=2, **SMALL["gcn"]
    )
    assert run.evaluate(labels=files["labels"]) == run.metrics

    withheld = [(n, (GROUPS[n] + (n == 19)) % 3) for n in (0, 1, 11, 19, 59, 99)]
    scores = run.evaluate(labels=write(tmp_path / "withheld", withheld))
    assert scores["test_accuracy"] == 3 / 4
