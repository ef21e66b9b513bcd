from collections import Counter, defaultdict

import numpy as np
import pytest

from support.commands import result, trainshed
from support.frequencies import assert_drawn_from
from support.jobs import build_job
from trainshed.data.epochs import PADDING
from trainshed.data.graphs.read.held_links import HeldLinks
from trainshed.errors import UsageError
from trainshed.formats.vectors import open_vectors
from trainshed.jobs.common.graph.link_scores import LinkScores

FILES = {"pa": "0 0 1\n0 1 3\n1 1 1\n2 2 1\n", "ps": "0 0\n1 0\n", "pp": "2 1\n"}
DATA = ["p:a=pa", "p:s=ps", "p:p=pp"]
ROOT = 3  # p:0, after the three authors


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def build(files=None, **options):
        for name, text in (FILES | (files or {})).items():
            (tmp_path / name).write_text(text)
        return build_job("hetero-walk", tmp_path, **{"data": DATA, "batch_size": 7} | options)

    return build


def around(job, root, count=30_000):
    return job._around(np.full(count, root), np.arange(count))["vectors"]


def spelled(job, walks):
    return {"".join(job.ids[node][0] for node in walk) for walk in walks}


def exact_visits(job):
    """Every sequence of visits from ROOT and its chance, hop by hop."""
    o, matrix = job.options, job.graph.matrix().toarray().astype(float)
    types = np.array([id_[0] for id_ in job.ids])
    found = {(): 1.0}
    for number in range(o.walks * o.hops):
        longer, hop = defaultdict(float), number % o.hops
        for visits, chance in found.items():
            history = Counter(
                types[list(visits[number - hop :] if o.history == "walk" else visits)]
            )
            goes_on = 1 - o.restart if hop and matrix[visits[-1]].any() else 0
            for node, share in [(ROOT, 1 - goes_on), *([(visits[-1], goes_on)] if goes_on else [])]:
                odds = {type_: 1 + history[type_] for type_ in types[matrix[node] > 0]}
                for other in np.flatnonzero(matrix[node]):
                    of_type = odds[types[other]] / sum(odds.values())
                    within = matrix[node, other] / matrix[node, types == types[other]].sum()
                    longer[*visits, other] += chance * share * of_type * within
        found = longer
    return found


@pytest.mark.parametrize(
    "options",
    [
        {"walks": 1, "hops": 4, "restart": 0.3},
        {"walks": 2, "hops": 2, "restart": 0.5, "history": "root"},
        {"walks": 2, "hops": 2, "restart": 0.5, "history": "walk"},
        {"walks": 1, "hops": 4, "restart": 0, "directed": True},  # every hop is a dead end
    ],
)
def test_visits_follow_the_exact_distribution(build, options):
    job = build(**options)
    assert_drawn_from(around(job, ROOT)[:, :4], exact_visits(job))


@pytest.mark.parametrize(
    ("options", "root", "expected"),
    [
        ({"metapaths": "p:a:p:s:p"}, ROOT, {"apspa"}),
        ({"metapath_file": "slots"}, ROOT, {"apspa"}),
        ({"metapaths": "p:a:p:s:p"}, 6, {"papsp"}),  # a subject joins the path midway
        ({"metapaths": "p:a"}, ROOT, {"aaaaa"}),  # at its end, back to the root
        ({"metapaths": "p:s:p:a:p,p:s:p:s:p"}, ROOT, {"spaps", "spsps"}),
        ({"metapath_file": "names"}, ROOT, {"spaps", "spsps"}),
        (
            {"metapaths": "p:a:p:s:p", "guidance": "metagraph"},
            ROOT,
            {f"{x}p{y}p{z}" for x in "as" for y in "as" for z in "as"},
        ),
    ],
)
def test_walks_keep_to_the_metapaths(build, options, root, expected):
    files = {
        "slots": "#0\tp\r\n#1\ta\r\n#2\tp\r\n#3\ts\r\n0\t1\t2\t3\t0\r\n",
        "names": "# two paths\np s p a p\n\np:s:p:s:p\n",
    }
    job = build(files, walks=1, hops=5, restart=0, **options)
    assert spelled(job, around(job, root, 2000)[:, :5]) == expected


def test_types_outside_the_metapaths_are_no_roots_and_are_reported(build, caplog):
    assert build(metapaths="p:s:p").epoch_size() == 3
    assert "mean nothing: 4, such as 'a:0'" in caplog.text


def test_negatives_are_of_a_type_that_was_met_and_avoid_the_visited(build):
    job = build(walks=1, hops=1, negatives=1, noise_exponent=0.5)
    drawn = around(job, ROOT)  # the visit, then a negative author, paper and subject
    noise = np.sqrt([1, 4, 1]) / 4
    expected = {(6, PADDING, PADDING, PADDING): 1 / 2}  # there is no other subject
    for author, chance in [(0, 1 / 8), (1, 3 / 8)]:
        all_tries_fail = noise[author] ** 5
        expected[author, PADDING, PADDING, PADDING] = chance * all_tries_fail
        for other in {0, 1, 2} - {author}:
            share = (1 - all_tries_fail) * noise[other] / (1 - noise[author])
            expected[author, other, PADDING, PADDING] = chance * share
    assert_drawn_from(drawn, expected)
    assert ROOT not in around(build(walks=1, hops=2), ROOT)[:, 2:]


@pytest.mark.usefixtures("placement")
def test_the_loss_is_a_mean_for_each_type_and_a_sum_of_negatives(build):
    job, random = build(dim=3, walks=2, hops=2, batch_size=4), np.random.default_rng(0)
    tables = {k: random.normal(size=p.shape).astype("f") for k, p in job.parameters().items()}
    batch = job.batch(1, 0)  # three roots, then padding
    terms = job.loss({name: table[batch[name]] for name, table in tables.items()}, batch, None)

    e, c, b = tables["vectors"], tables["contexts"], tables["biases"]
    contrast = penalty = 0
    for root, others in zip(batch["contexts"][:3], batch["vectors"], strict=False):
        for name in "aps":
            if own := [node for node in others[:4] if job.ids[node][0] == name]:
                contrast += np.logaddexp(0, -(e[own] @ c[root] + b[root])).mean()
                penalty += ((e[own] ** 2).sum(axis=1).mean() + c[root] @ c[root]) / 2
        negatives = [node for node in others[4:] if node != PADDING]
        contrast += np.logaddexp(0, e[negatives] @ c[root] + b[root]).sum()
    found = [terms["contrast"].total, terms["penalty"].total, terms["contrast"].weight]
    assert list(map(float, found)) == pytest.approx([contrast, penalty, 3], rel=1e-5)


def test_labels_and_non_edges_go_by_type(build):
    nodes = build({"labels": "2 x\n0 y\n"}, labels="p=labels")
    assert [nodes.ids[row] for row in nodes.labels.nodes] == ["p:0", "p:2"]
    edges = np.tile([[0, 3], [3, 6]], (50, 1))
    scores = LinkScores(HeldLinks(edges, edges), nodes.graph, nodes.schema, nodes.options)
    assert (nodes.types.of(scores.non_edges) == nodes.types.of(edges)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "pa"}, "say whose labels these are: --labels TYPE=pa"),
        ({"labels": "x=pa"}, "no node type 'x'; it has: a, p, s"),
        ({"metapaths": "a:s"}, "steps from a to s, and no edge does that"),
        ({"metapaths": "p"}, "two types or more"),
        ({"metapath_file": "paths"}, "paths, line 2: No line above declares the slot '1'"),
        ({"guidance": "metagraph"}, "--guidance needs --metapaths"),
        ({"features": "pa"}, "cannot use --features"),
    ],
)
def test_mistakes_are_explained(build, options, message):
    with pytest.raises(UsageError, match=message):
        build({"paths": "#0 p\n0 1 0\n"}, **options).epoch_size()


@pytest.mark.thorough
def test_a_run_exports_each_type_and_finds_typed_neighbours(tmp_path):
    run = tmp_path / "run"
    trainshed("train", "hetero-walk", data="example", out=run, steps=8, dim=4, hold_out=0.1)
    assert result(run)["metrics"].keys() == {
        "micro_f1",
        "macro_f1",
        "link_auc",
        "recall_20",
        "ndcg_20",
        "coverage_20",
    }
    assert "link_auc" in result(run)["baselines"]
    ids, vectors = open_vectors(run / "export")
    for name in ("image", "pixel"):
        own_ids, own = open_vectors(run / "export" / "types" / name)
        np.testing.assert_array_equal(own, vectors[[ids.index(f"{name}:{n}") for n in own_ids]])
    found = trainshed("neighbors", run, "pixel:20", top=3).stdout.splitlines()
    assert len({line.split("\t")[0] for line in found} & set(ids) - {"pixel:20"}) == 3
