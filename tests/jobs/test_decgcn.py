import json

import numpy as np
import pytest
import tensorflow as tf

import trainshed as ts
from support.commands import logged, result, trainshed
from support.jobs import build_job, initialised
from trainshed.errors import UsageError
from trainshed.jobs.decgcn import shared_neighbors
from trainshed.jobs.decgcn.example import generated_shop
from trainshed.jobs.decgcn.job import transfer, transfer_parameters
from trainshed.jobs.decgcn.options import SPEC

TINY = {"dim": 6, "fanouts": "2", "batch_size": 40, "shared_negatives": 8}


def pair_set(*arrays):
    return {frozenset(pair) for pairs in arrays for pair in pairs.tolist()}


def edges_of(graph):
    return np.column_stack([graph.sources(), graph.neighbors])


def asked(job, part, relation):
    ranking = job.rankings[part, relation]
    return np.column_stack([ranking.queries, ranking.answers])


def test_the_transfer_follows_its_formula(placement):
    random = np.random.default_rng(0)
    w = {name: random.standard_normal(p.shape) for name, p in transfer_parameters(4).items()}
    sim, cor = random.standard_normal((2, 3, 4))

    def two_layers(name):
        first = lambda x: np.maximum(x @ w[f"{name}.0.weight"] + w[f"{name}.0.bias"], 0)  # noqa: E731
        return lambda x: np.maximum(first(x) @ w[f"{name}.1.weight"] + w[f"{name}.1.bias"], 0)

    f, g = two_layers("to_sim"), two_layers("to_cor")
    expected = sim + f(cor) + f(g(sim) + cor), cor + g(sim) + g(f(cor) + sim)
    np.testing.assert_allclose(transfer(w, sim, cor), expected)


def test_held_out_pairs_leave_both_relations_in_both_directions(tmp_path):
    same = generated_shop(tmp_path)["data"][0].removeprefix("sim=")
    job = build_job("decgcn", tmp_path, data=[f"sim={same}", f"cor={same}"], **TINY)
    test, val = (pair_set(asked(job, p, "sim"), asked(job, p, "cor")) for p in ("test", "val"))
    trained = pair_set(*map(edges_of, job.training["sim"].graphs))
    whole = job.whole["sim"].graphs[0]
    assert len(asked(job, "test", "sim")) == 2 * round(whole.edges / 10)
    assert val
    assert len(test | val | trained) == len(test) + len(val) + len(trained) == whole.edges


def test_both_relations_have_the_same_roots_and_no_step_sees_its_answers(tmp_path):
    job = build_job("decgcn", tmp_path, **TINY | {"fanouts": "20"})
    batch, roots, answers, followed = job.batch(0, 0), [], set(), set()
    for name in ("sim", "cor"):
        nodes, own = batch[f"{name}.ids"], batch[f"{name}.layer0.own"]
        roots.append(nodes[own[batch[f"{name}.roots"][:40]]])
        pairs = np.column_stack([roots[-1], batch[f"{name}.candidates"][:40]])
        pairs = pairs[pairs[:, 1] >= 0]
        assert pair_set(pairs) <= pair_set(edges_of(job.training[name].graphs[0]))
        answers |= pair_set(pairs)
        for places in batch[f"{name}.layer0.neighbors"]:
            rows, columns = np.nonzero(places >= 0)
            followed |= pair_set(np.column_stack([nodes[own[rows]], nodes[places[rows, columns]]]))
    assert roots[0].tolist() == roots[1].tolist()
    assert followed
    assert not followed & answers


@pytest.mark.parametrize(
    ("options", "reads_other_graph", "uses_other_encoder"),
    [({}, True, True), ({"transfer": False}, True, False), ({"co_attention": False}, False, True)],
)
def test_each_ablation_cuts_one_way_between_the_relations(
    options, reads_other_graph, uses_other_encoder, placement, tmp_path
):
    job = build_job("decgcn", tmp_path, **TINY, **options)
    placed, model = initialised(job, placement)
    batch = job.batch(0, 0)
    params = {name: model.read(name) for name in placed.declared}
    params = {n: tf.Variable(v[batch[n]] if n in batch else v) for n, v in params.items()}
    with tf.GradientTape() as tape:
        loss = job.loss(params, batch, None)["sim_loss"].total
    gradients = tape.gradient(loss, params)
    assert (gradients["cor.ids"] is not None) == uses_other_encoder
    assert len(batch["sim.layer0.neighbors"]) == 1 + reads_other_graph


def test_categories_take_the_place_of_ids(placement, tmp_path):
    files = generated_shop(tmp_path)
    (tmp_path / "kinds.tsv").write_text("ink-0\tOffice\tAcme\nink-1\tOffice\t\ntea-0\tFood\tBolt\n")
    job = build_job("decgcn", tmp_path / "a", **files, features=str(tmp_path / "kinds.tsv"), **TINY)
    params = job.parameters()
    assert (params["sim.field0"].shape, params["cor.field1"].shape) == ((2, 16), (2, 16))
    assert not any(param.table for param in params.values())
    assert 0 < job.evaluate(initialised(job, placement)[1])["sim_mrr"] < 1
    assert build_job("decgcn", tmp_path / "b", **files).parameters()["sim.ids"].table


def test_an_euler_graph_brings_its_categories_and_its_test_edges(tmp_path):
    nodes = [
        {
            "node_id": n,
            "neighbor": {"0": {(n + 1) % 9: 1}, "1": {(n + 3) % 9: 1}},
            "uint64_feature": {"0": [n % 2], "2": [n % 3]},
        }
        for n in range(9)
    ]
    nodes[0]["neighbor"] |= {"2": {"1": 1}, "3": {"5": 1}}  # the first is a training edge too
    (tmp_path / "graph.json").write_text("".join(json.dumps(node) + "\n" for node in nodes))
    job = build_job("decgcn", tmp_path, data=str(tmp_path / "graph.json"), **TINY)
    assert [field.shape[1] for field in job.inputs.fields] == [2, 3]
    assert [asked(job, "test", name).tolist() for name in ("sim", "cor")] == [[[0, 1]], [[0, 5]]]
    assert [graph.edges for graph in job.training["sim"].graphs] == [8, 9]


def test_given_test_pairs_replace_the_random_ones(tmp_path, caplog):
    (tmp_path / "pairs.txt").write_text("ink-0 ink-1\nink-0 nothing\n")
    job = build_job("decgcn", tmp_path, test=f"sim={tmp_path / 'pairs.txt'}", **TINY)
    assert {job.ids[n] for n in asked(job, "test", "sim").ravel()} == {"ink-0", "ink-1"}
    assert ("test", "cor") not in job.rankings
    assert "left out 1 pairs with an unknown item" in caplog.text


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (["sim="], "needs both relations"),
        (["sim=", "view="], "names no relation"),
        ([""], "sim=FILE"),
    ],
)
def test_the_relations_must_be_named(tags, message, tmp_path):
    (tmp_path / "pairs.txt").write_text("a b\n")
    with pytest.raises(UsageError, match=message):
        build_job("decgcn", tmp_path, data=[f"{tag}{tmp_path / 'pairs.txt'}" for tag in tags])


@pytest.mark.thorough
def test_neighbors_lists_substitutes_and_complements(tmp_path):
    run, options = (
        tmp_path / "run",
        SPEC.trials[0].options | {"epochs": 20, "dim": 32, "id_dim": 32, "fanouts": 6},
    )
    trainshed("train", "decgcn", data="example", out=run, threads=1, **options)
    assert {"sim_loss", "cor_loss", "sim_mrr", "cor_mrr"} <= logged(run)[-1].keys()
    assert min(result(run)["metrics"][name] for name in ("sim_mrr", "cor_mrr")) > 0.8
    for relation, kind in (("sim", "printer"), ("cor", "ink")):
        lines = trainshed("neighbors", run, "printer-3", relation=relation).stdout.splitlines()
        assert sum(line.startswith(kind) for line in lines) >= 7
    with pytest.raises(UsageError, match="no relation 'buy'; it has: cor, sim"):
        ts.load(run).neighbors("printer-3", relation="buy")


def resource_allocation(graphs):
    links = sum(graph.matrix().toarray() > 0 for graph in graphs)
    return links / np.maximum(1, links.sum(axis=0)) @ links.T


def test_the_rule_lifts_an_untrained_model_and_sees_no_held_out_pair(placement, tmp_path):
    job = build_job("decgcn", tmp_path, **TINY)
    model = initialised(job, placement)[1]
    scores, own = job.evaluate(model), job.selection().scores(model)
    baseline = job.baselines()["sim_mrr_100"]
    assert baseline.name == "Adamic-Adar"
    assert scores["sim_mrr_100"] > 0.8 * baseline.value > own["sim_mrr_100"]

    ranking = job.rankings["test", "sim"]
    found = job._scorers(model, "sim", ranking)[1](ranking.queries, ranking.answers)
    expected = resource_allocation(job.training["sim"].graphs)
    np.testing.assert_allclose(found, expected[np.ix_(ranking.queries, ranking.answers)], atol=1e-4)

    job.export(model, export := tmp_path / "export")
    queries, candidates = (np.load(export / f"sim_{side}.npy") for side in ("embedding", "weight"))
    added = queries[:, TINY["dim"] :] @ candidates[:, TINY["dim"] :].T
    weight = job._rule_weights(model)["sim"]
    np.testing.assert_allclose(
        added, weight * resource_allocation(job.whole["sim"].graphs), atol=1e-3
    )
    [asking] = job.asking(model, None, for_links=True, names=["sim"])[1]
    np.testing.assert_array_equal(asking, queries)


def test_a_large_graphs_rule_is_its_best_approximation_of_that_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(shared_neighbors, "_RANK", 40)
    around = build_job("decgcn", tmp_path, **TINY).whole["sim"]
    rows = shared_neighbors.SharedNeighbors(around.graphs, 0).rows(around, around.inputs.id_rows)
    exact = resource_allocation(around.graphs)
    least_error = np.linalg.norm(np.linalg.eigvalsh(exact)[:-40])
    assert rows.shape[1] == 40
    assert np.linalg.norm(rows @ rows.T - exact) < 1.05 * least_error
