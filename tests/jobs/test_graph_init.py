"""`--init` for the graph jobs, and the spectral start."""

import shutil

import numpy as np
import pytest

import trainshed as ts
from support import clicks
from support.commands import trainshed
from support.jobs import build_job, initialised
from trainshed.data.graphs.graph import Graph
from trainshed.errors import InputError, UsageError
from trainshed.jobs.common.graph.propagation import smoothed, spectral_guess

YESTERDAY = clicks.clicks()
TODAY = [pair for pair in YESTERDAY if pair[0] != 0] + [(41, 1), (41, 3), (43, 101), (43, 1)]


def train(name, folder, day, pairs, **more):
    given = clicks.options(name, clicks.write(folder / f"{day}.csv", pairs), **more)
    return ts.train(name.partition(":")[0], out=folder / day, **given)


@pytest.mark.slow
@pytest.mark.parametrize("name", clicks.each_job("lightgcn"))
def test_an_update_stays_near_its_parent_and_repeats_without_it(name, tmp_path):
    parent = train(name, tmp_path, "first", YESTERDAY)
    length = {"steps": 10, "lr": 0.01}
    run = train(name, tmp_path, "second", TODAY, init=parent.path, dim=None, **length)
    shared = [id_ for id_ in run.ids if id_ in parent.ids]
    old, new = (r.vectors[[r.ids.index(id_) for id_ in shared]] for r in (parent, run))
    cosines = (old * new).sum(1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1)
    assert run.metrics["init_cosine"] == pytest.approx(cosines.mean(), abs=1e-5)
    assert cosines.mean() > 0.9
    told = (run.path / "showcase.json").read_text()
    assert f"3 new, {len(parent.ids) - len(shared)} gone" in told
    assert {clicks.half(id_) for id_, _ in run.neighbors("user:41", 3)} == {1}
    shutil.rmtree(parent.path)
    assert "The bytes are equal" in trainshed("verify", run.path, "--replay").stdout


@pytest.fixture(scope="module")
def parent(placement, tmp_path_factory):
    return train(
        "deepwalk", tmp_path_factory.mktemp("parent"), "run", YESTERDAY, hold_out=0.1, refine=0
    )


def test_new_ids_start_from_their_neighbours_and_the_length_fits_the_change(parent, tmp_path):
    run = train("deepwalk", tmp_path, "a", TODAY, init=parent.path, hold_out=0.1)
    change = len({*TODAY} ^ {*YESTERDAY}) / len({*TODAY})
    assert run.status()["step"] / parent.status()["step"] == pytest.approx(3 * change, rel=0.2)
    before, now = (
        {frozenset(r.ids[n] for n in pair) for pair in r._trained.job.held["test"]}
        for r in (parent, run)
    )
    assert now == {pair for pair in before if "user:0" not in pair}

    still = train("deepwalk", tmp_path, "b", TODAY, init=parent.path, lr=0)
    old, new = (dict(zip(r.ids, r.vectors, strict=True)) for r in (parent, still))
    np.testing.assert_array_equal(new["user:7"], old["user:7"])
    np.testing.assert_allclose(new["user:41"], (old["item:1"] + old["item:3"]) / 2, atol=1e-7)
    np.testing.assert_array_equal(new["item:101"], old["item:1"])  # by way of user 43


@pytest.mark.thorough
def test_an_update_of_graphsage_slows_down_as_much_as_it_shortens(tmp_path):
    first = train("graphsage", tmp_path, "a", YESTERDAY, steps=1)
    update = train("graphsage", tmp_path, "b", YESTERDAY, steps=1, init=first.path)
    assert update._trained.job.options.lr == pytest.approx(0.05 * first._trained.job.options.lr)


def test_the_parent_is_known_by_its_fingerprint_and_not_its_path(parent, tmp_path):
    def update(day, init, **more):
        return train("deepwalk", tmp_path, day, TODAY, init=init, **more)

    copy = shutil.copytree(parent.path, tmp_path / "copy")
    run = update("a", parent.path)
    assert update("a", copy).fingerprint == update("b", copy).fingerprint == run.fingerprint
    again = ts.train("deepwalk", config=run.path / "run.toml", out=tmp_path / "c")
    assert again.fingerprint == run.fingerprint
    shutil.rmtree(copy)
    assert update("b", copy).fingerprint == run.fingerprint
    shutil.copytree(run.path, copy)
    with pytest.raises(UsageError, match=f"--init-fingerprint is '{run.fingerprint}'"):
        update("b", copy)
    with pytest.raises(InputError, match="and not --init-fingerprint"):
        update("d", copy, init_fingerprint=parent.fingerprint)


def test_a_parent_that_does_not_fit_is_refused(parent, tmp_path):
    with pytest.raises(UsageError, match=r"--dim is 9, and .* has 8"):
        train("deepwalk", tmp_path, "a", TODAY, init=parent.path, dim=9)
    with pytest.raises(InputError, match="it is a deepwalk run"):
        train("line", tmp_path, "a", TODAY, init=parent.path)
    with pytest.raises(InputError, match="none of its ids"):
        train("deepwalk", tmp_path, "a", [(500, 500), (501, 500)], init=parent.path)
    assert not (tmp_path / "a").exists()


@pytest.mark.thorough
def test_decgcns_categories_keep_their_rows_by_name(placement, tmp_path):
    def kinds(name, *known):
        lines = (f"item:{n}\t{known[n % len(known)]}\n" for n in range(clicks.ITEMS))
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    more = {"steps": 1, "lr": 0, "transfer": False}
    parent = train("decgcn", tmp_path, "a", YESTERDAY, features=kinds("old", "b", "c"), **more)
    more |= {"init": parent.path, "features": kinds("new", "a", "b", "c")}
    run = train("decgcn", tmp_path, "b", TODAY, **more)
    np.testing.assert_array_equal(run.parameter("sim.field0")[1:], parent.parameter("sim.field0"))

    (tmp_path / "theirs").write_text("item:200\tc\nitem:201\tb\nitem:202\tc\n")
    edges = clicks.write(tmp_path / "more", [(1, 200), (1, 201), (1, 202)])
    lines = run.predict(f"sim={edges}", features=tmp_path / "theirs")
    first, second, third = (line.partition("\t")[2] for line in lines[:3])
    assert first == third != second


def two_rings(size=30):
    nodes = np.arange(2 * size)
    sources, targets = np.tile(nodes, 2), np.r_[nodes + 2, nodes + 4] % (2 * size)
    return Graph.from_edges(list(map(str, nodes)), sources, targets, None, directed=False)


def test_the_spectral_guess_spans_the_leading_eigenvectors():
    graph = two_rings()
    guess = spectral_guess(graph, 5, rounds=200, seed=0)
    leading = np.linalg.eigh(graph.matrix().toarray())[1][:, -6:]
    np.testing.assert_allclose(leading @ leading.T @ guess, guess, atol=0.15)
    assert np.linalg.svd(guess)[1].min() > 0.8 * np.linalg.svd(guess)[1].max()
    assert np.isfinite(spectral_guess(graph, 200, rounds=3, seed=0)).all()  # more than its nodes


def test_smoothing_is_its_numpy_statement_and_reaches_the_export(placement, tmp_path):
    def unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    job = build_job("deepwalk", tmp_path, dim=70, spectral=2, smooth=0.5)
    model, edges = initialised(job, placement)[1], job.graph.matrix().toarray()
    own = unit(model.read("vectors") - model.read("vectors").mean(0))
    [found] = job.vectors(model)
    np.testing.assert_allclose(found, 2 * unit(own + 0.5 * unit(edges @ own)), atol=1e-5)
    assert not np.isnan(smoothed(np.ones((60, 3), "f"), two_rings(), 1)).any()
