"""`recommend`, `neighbors --all`, `predict` for new nodes, and scoring by time."""

import csv
import io
import sys
from collections import Counter

import numpy as np
import pyarrow.parquet
import pytest

import trainshed as ts
from support import clicks
from support.commands import trainshed
from trainshed.errors import InputError, UsageError

PAIRS = clicks.clicks()


def train(name, path, out, **more):
    return ts.train(name.partition(":")[0], out=out, **clicks.options(name, path, **more))


def assert_products(run, rows, left_out):
    """The exported matrices alone give these best five items of each user, and their scores."""
    queries, candidates = (np.load(run.path / f"export/{n}.npy") for n in ("queries", "candidates"))
    scores = queries.astype(float) @ candidates.T
    for first in range(0, len(rows), 5):
        user, own = rows[first]["id"], rows[first : first + 5]
        products = {
            id_: score
            for id_, score in zip(run.ids, scores[run.ids.index(user)], strict=True)
            if id_.startswith("item:") and (int(user[5:]), int(id_[5:])) not in left_out
        }
        found = pytest.approx([row["score"] for row in own], abs=1e-5)
        assert [products[row["other"]] for row in own] == found
        assert sorted(products.values(), reverse=True)[:5] == found


@pytest.mark.parametrize("name", clicks.each_job("lightgcn"))
def test_a_disliked_item_is_never_offered_and_one_that_nobody_likes_comes_last(name, tmp_path):
    def rated(day, dislikes, **more):
        rows = [f"{u},{i},5\n" for u, i in PAIRS] + [f"{u},{i},1\n" for u, i in dislikes]
        (log := tmp_path / f"{day}.csv").write_text("".join(["user,item,rating\n", *rows]))
        run = train(name, log, tmp_path / day, **more)
        log.unlink()
        return run

    def offered(run, user, **more):
        return [int(id_[5:]) for id_, _ in run.recommend(f"user:{user}", 1000, **more)]

    likely = [(user, item) for user in (0, 2) for item in range(0, 20, 2)]
    dislikes = {*likely, (0, 99), (1, 99), (50, 3)} - {*PAIRS}  # user 50 likes nothing
    run = rated("first", dislikes, steps=40, epochs=None)
    update = rated("second", [(0, 99), (50, 3)], init=run.path, steps=2, epochs=None)
    counts = Counter(item for _, item in {*PAIRS})
    popular = sorted(counts, key=lambda item: (-counts[item], item))
    for own in (run, update):
        for user in (0, 1, 2):
            rated_by = {item for by, item in {*PAIRS} | dislikes if by == user}
            assert {*offered(own, user)} == {*counts, 99} - rated_by
        assert {offered(own, user)[-1] for user in (2, 3, 4)} == {99}
        assert offered(own, 50) == [item for item in (*popular, 99) if item != 3]
    assert_products(run, run.recommend_table(top=5).to_pylist(), {*PAIRS} | dislikes)

    (fresh := tmp_path / "fresh.csv").write_text("user,item,rating\n81,1,5\n81,3,1\n82,5,1\n")
    data = clicks.tagged(name, fresh)[-1]
    assert {*offered(run, 81, data=data)} == {*counts, 99} - {1, 3}
    assert offered(run, 82, data=data) == [item for item in (*popular, 99) if item != 5]


@pytest.mark.slow
@pytest.mark.slow
@pytest.mark.parametrize("name", ["line", pytest.param("decgcn", marks=pytest.mark.thorough)])
def test_a_dislike_outlasts_updates_that_lack_its_user_or_item(name, tmp_path):
    liked = "".join(f"{user},{item},5\n" for user, item in PAIRS)
    both, run = "70,1,5\n1,99,5\n", None
    for day, rows in enumerate([f"{both}70,2,1\n70,4,1\n0,99,1\n", "", "", f"{both}70,4,5\n"]):
        (log := tmp_path / f"{day}.csv").write_text(f"user,item,rating\n{liked}{rows}")
        run = train(name, log, tmp_path / f"{day}", init=run and run.path, steps=1, epochs=None)
        assert ("user:70" in run.ids) == bool(rows)
    items = {id_ for id_ in run.ids if id_.startswith("item:")}
    assert items - {*dict(run.recommend(70, 999))} == {"item:1", "item:2", "item:4"}
    assert "item:99" in {*dict(run.recommend(2, 999))} - {*dict(run.recommend(0, 999))}


@pytest.mark.thorough
@pytest.mark.parametrize("name", clicks.each_job("deepwalk", "decgcn"))
def test_a_run_by_time_knows_no_later_click_and_recommends_as_it_scores(name, tmp_path):
    later = [*PAIRS[452:], (77, 0), (0, 99)]  # with a new user and a new item
    log = clicks.write(tmp_path / "log.csv", PAIRS[:450] + later)
    run = train(name, log, tmp_path / "run", hold_out=0.1, by_time=True)
    earlier = clicks.write(tmp_path / "earlier.csv", PAIRS[:450])
    assert train(name, earlier, tmp_path / "earlier").fingerprint == run.fingerprint
    assert run.evaluate() == run.metrics
    log.unlink()

    relation = {"relation": "cor"} if name == "decgcn" else {}
    rows = run.recommend_table(top=20, **relation).to_pylist()
    given = {(int(row["id"][5:]), int(row["other"][5:])) for row in rows}
    assert {(row["id"][:4], row["other"][:4]) for row in rows} == {("user", "item")}
    assert len(given) == 20 * clicks.USERS
    assert not given & {*PAIRS[:450]}
    new = {*later} - {*PAIRS[:450]}
    given |= {(77, int(item[5:])) for item, _ in run.recommend("user:77", 20)}
    by_user = [[pair in given for pair in new if pair[0] == user] for user in dict(new)]
    tolerance = 0.05 if name == "decgcn" else 1e-9  # whose score is the mean of two relations
    assert run.metrics["recall_20"] == pytest.approx(
        np.mean([*map(np.mean, by_user)]), abs=tolerance
    )
    known, fresh = (run.metrics[f"{kind}_recall_20"] for kind in ("known", "new"))
    assert fresh == ((77, 0) in given)
    assert run.metrics["recall_20"] * len(by_user) == pytest.approx(
        known * (len(by_user) - 1) + fresh
    )
    assert_products(run, run.recommend_table(top=5).to_pylist(), {*PAIRS[:450]})
    assert np.mean([clicks.half(r["id"]) == clicks.half(r["other"]) for r in rows[::20]]) > 0.9

    newcomer = clicks.tagged(name, clicks.write(tmp_path / "new.csv", [(81, n) for n in (1, 3, 5)]))
    lines = dict(
        line.split("\t", 1) for line in run.predict(newcomer if name == "decgcn" else newcomer[0])
    )
    assert len(lines["user:81"].split("\t")) == run.vectors.shape[1]
    found = [other for other, _ in run.recommend("user:81", 5, data=newcomer[-1])]
    assert [*map(clicks.half, found)] == [1] * 5
    assert not {*found} & {"item:1", "item:3", "item:5"}
    assert {clicks.half(id_) for id_, _ in run.neighbors("user:81", 3, data=newcomer[-1])} == {1}


@pytest.fixture(scope="module")
def run(placement, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    pairs = [*PAIRS, (0, '"=A1, ""b"""')]
    return train(
        "deepwalk", clicks.write(folder / "log.csv", pairs), folder / "run", half_life="never"
    )


def test_skip_grams_links_count_contexts_and_degrees(run):
    contexts, row = np.load(run.path / "export/contexts.npy"), run.ids.index
    degrees = {"user": [u for u, _ in {*PAIRS}], "item": [i for _, i in {*PAIRS}]}
    for other, score in run.recommend("3"):  # a user's id needs no type
        logs = np.log([degrees["user"].count(3), degrees["item"].count(int(other[5:]))])
        product = run.parameter("vectors")[row("user:3")] @ contexts[row(other)]
        assert score == pytest.approx(product + logs @ [1, 0.75], abs=1e-5)


def test_a_new_node_near_no_known_one_gets_no_vector_and_what_is_popular(run, tmp_path):
    new = clicks.write(tmp_path / "new.csv", [(81, 1), (82, 500)])
    lines = dict(line.split("\t", 1) for line in run.predict(new))
    assert ({*lines["user:82"].split("\t")}, "nan" in lines["user:81"]) == ({"nan"}, False)
    assert {*run.neighbors_table(data=new)["id"].to_pylist()} == {"user:81", "item:1"}
    counts = Counter(f"item:{item}" for _, item in {*PAIRS})
    found = [counts[id_] for id_, _ in run.recommend("user:82", 5, data=new)]
    assert found == sorted(counts.values(), reverse=True)[:5]


def test_the_commands_write_the_same_table_as_text_and_as_parquet(run, tmp_path):
    printed = trainshed("neighbors", run.path, "--all", top=3, type="item").stdout
    trainshed(
        "neighbors", run.path, "--all", top=3, type="item", out=(out := tmp_path / "a.parquet")
    )
    header, *rows = csv.reader(io.StringIO(printed), delimiter="\t")
    table = pyarrow.parquet.read_table(out)
    assert header == table.column_names == ["id", "rank", "other", "score"]
    assert [row[0] for row in rows[::3]] == [id_ for id_ in run.ids if id_.startswith("item:")]
    assert [np.float32(row[3]) for row in rows] == table["score"].to_pylist()
    unit = run.vectors / np.linalg.norm(run.vectors, axis=1, keepdims=True)
    cosines = unit[: len(rows) // 3] @ unit[0]
    assert [row[2] for row in rows[:3]] == [run.ids[n] for n in np.argsort(-cosines)[1:4]]
    assert "exists" in trainshed("neighbors", run.path, "--all", out=out, code=2).stderr

    done = trainshed("recommend", run.path, "user:1", "2", "--approximate", top=2)
    assert "recall of 1.000" in done.stderr
    exact = run.recommend_table(["user:1", "user:2"], top=2)["other"].to_pylist()
    assert [line.split("\t")[2] for line in done.stdout.splitlines()] == ["other", *exact]


def test_without_faiss_only_the_approximate_search_is_refused(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    monkeypatch.delitem(sys.modules, "trainshed.scoring.approximate", raising=False)
    with pytest.raises(UsageError, match=r"--approximate needs Faiss.*pip install faiss-cpu"):
        run.recommend_table(["user:1"], approximate=True)
    assert len(run.recommend_table(["user:1"], top=2)) == 2


def test_types_turn_a_question_around_and_a_long_list_ends_with_the_candidates(run):
    table = run.recommend_table(type="user", top=10**9)
    assert {id_[:4] for id_ in table["id"].to_pylist()} == {"item"}
    assert len(table) == clicks.USERS * (clicks.ITEMS + 1) - len({*PAIRS}) - 1
    assert run.recommend_table(from_type="item", top=10**9) == table


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"type": "film"}, "no type 'film'"),
        ({"relation": "sim"}, "no relations"),
    ],
)
def test_a_bad_question_is_explained(asked, message, run):
    with pytest.raises(UsageError, match=message):
        run.recommend_table(**asked)


def test_eval_scores_later_links_and_never_ones_that_were_trained_on(run, tmp_path):
    later = clicks.clicks(100, seed=1)
    test, log = (
        clicks.write(tmp_path / "a", later),
        clicks.write(tmp_path / "b", PAIRS[:400] + later),
    )
    scores = run.evaluate(test=test)
    assert scores["recall_20"] > 0.8
    told = trainshed("eval", run.path, "--by-time", data=log, hold_out=0.2).stdout
    assert f"recall_20 {scores['recall_20']:.4f}" in " ".join(told.split())
    with pytest.raises(InputError, match="trains on every link in it"):
        run.evaluate(test=clicks.write(tmp_path / "c", PAIRS))
    with pytest.raises(UsageError, match="Score later links"):
        run.evaluate(hold_out=0.1)


@pytest.mark.parametrize("name", ["deepwalk", "decgcn"])
def test_a_time_column_is_never_ignored(name, tmp_path):
    (log := tmp_path / "log.csv").write_text("user,item,time\n1,2,soon\n")
    with pytest.raises(InputError, match="no column of times that can be read, for --time-column"):
        train(name, log, tmp_path / "run", time_column="time")
