import numpy as np
import pytest
import scipy.sparse
import scipy.special

import trainshed as ts
from support import clicks
from support.jobs import build_job, initialised
from trainshed.errors import InputError, UsageError
from trainshed.jobs.common.graph.added_rules import graph_filter
from trainshed.jobs.lightgcn.temperature import log_communities
from trainshed.scoring.low_rank import ridge


def propagated(graph, embeddings, layers):
    linked = graph.matrix().toarray()
    scale = np.maximum(1, linked.sum(0)) ** -0.5
    step = scale[:, None] * linked * scale
    return np.mean([np.linalg.matrix_power(step, n) @ embeddings for n in range(layers + 1)], 0)


@pytest.mark.parametrize("loss", ["softmax", "pairwise"])
def test_the_loss_is_its_numpy_statement_and_sees_no_held_pair(loss, placement, tmp_path):
    sizes = {"layers": 3, "dim": 5, "negatives": 7, "batch_size": 9000, "group_size": 2500}
    job = build_job("lightgcn", tmp_path, loss=loss, **sizes)
    embeddings = np.random.default_rng(0).normal(size=(len(job.ids), 5)).astype("f")
    batch = job.batch(0, 0)
    users, items, noise = batch["users"], batch["candidates"][:-21], batch["candidates"][-21:]
    weights = job._graph.matrix()[users, items]
    assert len({*weights}) > 1
    groups = [n for n, own in enumerate(np.array_split(users, 3)) for _ in own]
    held = {frozenset(pair) for pairs in job.held.values() for pair in pairs}
    assert len(held) + len(users) == 8573
    assert not held & set(map(frozenset, zip(users, items, strict=True)))
    assert {job.ids[row][:4] for row in batch["candidates"]} == {"item"}

    vectors = propagated(job._graph, embeddings, 3)
    if loss == "softmax":
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) * job.options.temperature**0.5
    positive = (vectors[users] * vectors[items]).sum(1, keepdims=True)
    margins = (
        np.einsum("pd,pnd->pn", vectors[users], vectors[noise.reshape(3, 7)[groups]]) - positive
    )
    squares = (embeddings**2).sum(1) / 2
    expected = {
        "softmax": {"loss": np.average(scipy.special.logsumexp(margins, 1), 0, weights)},
        "pairwise": {
            "loss": np.average(np.logaddexp(0, margins).mean(1), 0, weights),
            "penalty": np.average(
                squares[users] + squares[items] + squares[noise].mean(), 0, weights
            ),
        },
    }
    terms = job.loss({"embeddings": embeddings, **job.constants()}, batch, None)
    found = {name: float(term.total / term.weight) for name, term in terms.items()}
    assert found == pytest.approx(expected[loss], rel=1e-4)


def test_the_vectors_have_the_validation_pairs_back_and_not_the_test_pairs(placement, tmp_path):
    job = build_job("lightgcn", tmp_path, loss="pairwise", dim=4)
    model = initialised(job, placement)[1]
    assert job.graph.edges == 8573 - len(job.held["test"]) > job._graph.edges
    expected = propagated(job.graph, model.read("embeddings"), job.options.layers)
    np.testing.assert_allclose(next(job.vectors(model)), expected, atol=1e-6)


@pytest.mark.parametrize("data", ["a:a=edges", ["u:i=edges", "u:c=edges"], "nodes=edges"])
def test_it_needs_one_relation_between_two_types(data, tmp_path):
    with pytest.raises(UsageError, match="as in user:item=FILE"):
        build_job("lightgcn", tmp_path, data=data)


def test_an_epoch_has_as_many_steps_on_ten_times_the_pairs(tmp_path):
    for users in (200, 2000):
        (log := tmp_path / f"{users}.txt").write_text(
            "".join(f"{user} {(user + n) % 99}\n" for user in range(users) for n in range(60))
        )
        job = build_job("lightgcn", tmp_path / f"{users}", data=str(log), negatives=5)
        assert job._epochs.steps == 20
    assert len(job.batch(0, 0)["candidates"]) == 5700 + 3 * 5


@pytest.mark.parametrize(
    ("islands", "size", "given", "temperature"),
    [
        (1, 12, {}, 0.22),
        (10, 12, {}, 0.12),
        (10, 3, {}, 0.22),
        (10, 12, {"temperature": 0.22}, 0.22),
    ],
)
def test_the_softmax_is_sharper_for_many_communities_that_are_well_linked(
    islands, size, given, temperature, tmp_path
):
    (log := tmp_path / "log.txt").write_text(
        "".join(f"u{n}-{user} i{n}-{item}\n" for n, user, item in np.ndindex(islands, size, size))
    )
    job = build_job("lightgcn", tmp_path, data=str(log), valid_share=0, **given)
    found = log_communities(job.graph, job._pairs[0][:, 0], seed=0)
    assert found == pytest.approx(np.log(islands), abs=1e-5)
    assert job.options.temperature == temperature


LOG = """user,item,event,time
a,x,view,2026-01-31
a,x,view,2026-01-11
a,y,Purchase,2026-01-21
b,x,add_to_cart,2026-01-31
b,y,remove_from_cart,2020-01-01
b,z,dislike,2026-01-31
"""


@pytest.mark.parametrize(
    ("options", "counts", "fading"),
    [
        ({}, [2, 4, 2, 1], 1),
        ({"event_weights": "view=3,Remove From Cart=0"}, [6, 4, 2, 0], 1),
        ({"half_life": "10d"}, [2, 4, 2, 1], [(1 + 1 / 4) / 2, 1 / 2, 1, 1 / 64]),
        ({"half_life": "240h"}, [2, 4, 2, 1], [(1 + 1 / 4) / 2, 1 / 2, 1, 1 / 64]),
        ({"counts": False}, [1, 1, 1, 1], 1),
    ],
)
def test_a_pair_weighs_by_its_rows_their_events_and_their_age(options, counts, fading, tmp_path):
    (log := tmp_path / "log.csv").write_text(LOG)
    job = build_job("lightgcn", tmp_path, data=str(log), valid_share=0, **options)
    assert job.ids == ["item:x", "item:y", "item:z", "user:a", "user:b"]
    found = job.graph.matrix().toarray()[3:, :2].ravel()
    assert found == pytest.approx(np.log2(np.add(1, counts)) * fading)
    assert job.graph.disliked.tolist() == [[4, 2]]


def test_a_split_by_time_does_not_say_that_the_events_are_left_out(tmp_path, messages):
    rows = (f"{n % 7},{n % 11},view,{1767225600 + n}\n" for n in range(70))
    (log := tmp_path / "log.csv").write_text(f"user,item,event,time\n{''.join(rows)}")
    build_job("lightgcn", tmp_path, data=str(log), hold_out=0.1, by_time=True)
    assert "its events weigh" in messages.text
    assert "left out the column" not in messages.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_life": "1mo"}, "expected a time such as"),
        ({"half_life": "30"}, "no column of times that can be read, for --half-life"),
        ({"event_weights": "buy"}, "such as view=1,buy=5"),
        ({"event_weights": "buy=2"}, "no column of events"),
        ({"hold_out_items": 0.1}, "needs attributes"),
    ],
)
def test_an_option_that_the_log_cannot_serve_is_refused(options, message, tmp_path):
    with pytest.raises((UsageError, InputError), match=message):
        build_job("lightgcn", tmp_path, **options)


def test_the_filter_and_the_fit_are_their_closed_forms():
    random = np.random.default_rng(0)
    tastes = random.integers(3, size=(60, 1)) == random.integers(3, size=40)
    links = (random.random((60, 40)) < 0.02 + 0.8 * tastes).astype("f")
    damping = links.sum(0) ** 0.25
    _, values, basis = np.linalg.svd(links / links.sum(1)[:, None] ** 0.5 / damping)
    gains = values[:3] ** 2 / (values[:3] ** 2 + np.mean(values[:3] ** 2))
    expected = (basis[:3] / damping).T * gains @ (basis[:3] * damping)
    queries, candidates = graph_filter(scipy.sparse.csr_array(links), 3, seed=0)
    found = queries @ candidates.T
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=1e-3)

    targets = random.normal(size=(60, 2)).astype("f")
    expected = np.linalg.solve(links.T @ links + 9 * np.eye(40), links.T @ targets)
    np.testing.assert_allclose(ridge(links, targets, 9), expected, atol=1e-4)


def test_validation_leans_on_the_rule_where_the_model_has_learnt_nothing(placement, tmp_path):
    job = build_job("lightgcn", tmp_path, dim=12)
    model = initialised(job, placement)[1]
    scores = job.evaluate(model)
    assert min(job._chosen.values()) >= 2
    assert scores["recall_20"] > job.baselines()["recall_20"].others["popularity"] * 3


CATALOGUE = range(clicks.ITEMS + 4)  # the last four have no click
ATTRIBUTES = {
    "table": "item_id,title,tags\n"
    + "".join(f"{n},Film {n},t{n % 2}|s{n % 7}\n" for n in CATALOGUE),
    "numbers": "item,x,y\n" + "".join(f"{n},{n % 2 + 0.5},{n % 7}.5\n" for n in CATALOGUE),
    "svmlight": "".join(f"0 {n % 2}:1 {2 + n % 7}:1\n" for n in CATALOGUE),
    "relation": "tag,item\n" + "".join(f"t{n % 2},{n}\ns{n % 7},{n}\n" for n in CATALOGUE),
}


def described(layout, folder, **more):
    (path := folder / "items").write_text(ATTRIBUTES[layout])
    options = clicks.options("lightgcn", clicks.write(folder / "log.csv", clicks.clicks()), **more)
    if layout == "relation":
        return options | {"data": [*options["data"], f"tag:item={path}"]}
    return options | {"features": str(path)}


@pytest.mark.parametrize("layout", ATTRIBUTES)
def test_an_item_with_no_click_is_placed_by_its_attributes(layout, tmp_path):
    job = build_job("lightgcn", tmp_path, **described(layout, tmp_path))
    cold = [job.ids[row] for row in np.flatnonzero(job._cold.is_cold)]
    assert cold == [f"item:{n}" for n in CATALOGUE[-4:]]
    halves = np.array([[clicks.half(id_)] for id_ in job.ids], "f")
    placed = job._placed(np.where(job._cold.is_cold[:, None], 7, halves))
    np.testing.assert_allclose(placed, halves, atol=0.2)
    assert job.batch(0, 0)["candidates"].max() < clicks.ITEMS


def test_items_that_are_held_out_whole_are_scored(tmp_path):
    options = described("relation", tmp_path, hold_out_items=0.7)
    run = ts.train("lightgcn", out=tmp_path / "run", **options)
    job = run._trained.job
    assert not job.graph.degrees[job.held["test"][:, 1]].any()
    baseline = job.baselines()["cold_recall_20"]
    assert (baseline.name, *baseline.others) == ("attribute cosine", "popularity")
    assert baseline.value > baseline.others["popularity"]
    # The cosine cannot tell which tag matters, so it must be given little weight.
    assert run.metrics["cold_recall_20"] > baseline.value + 0.1
    assert run.evaluate() == run.metrics


def test_the_cosine_takes_over_where_the_fit_knows_nothing(tmp_path):
    job = build_job("lightgcn", tmp_path, **described("relation", tmp_path))
    noise = np.random.default_rng(0).normal(size=(2, len(job.ids), 8)).astype("f")
    assert job._cold._cosine_share(*noise, job._cold._directions(8, 0), job.options) >= 0.75


def test_of_the_items_with_no_click_a_user_is_offered_their_own_kind_first(tmp_path):
    run = ts.train("lightgcn", out=tmp_path / "run", **described("relation", tmp_path))
    lists = [run.recommend(user, only=CATALOGUE[-4:]) for user in range(clicks.USERS)]
    assert set(map(len, lists)) == {4}
    assert np.mean([clicks.half(own[0][0]) == user % 2 for user, own in enumerate(lists)]) > 0.9
