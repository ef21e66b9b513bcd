"""What a live recommender needs: limits, unknown users, fresh clicks, baskets and other stores."""

import shutil
import subprocess
import sys
from collections import Counter

import pytest

import trainshed as ts
from support import clicks
from support.commands import trainshed
from support.manual import DOCS, blocks
from trainshed.errors import InputError, UsageError
from trainshed.formats.link_files import LINK_FILES

PAIRS = clicks.clicks()


def trained(name, folder):
    (log := folder / "log.csv").write_text("".join(f"{user},{item}\n" for user, item in PAIRS))
    return ts.train(name.partition(":")[0], out=folder / "run", **clicks.options(name, log))


@pytest.fixture(scope="module")
def run(placement, tmp_path_factory):
    return trained("deepwalk", tmp_path_factory.mktemp("live"))


def lists(run, users=None, top=5, **more):
    found = {}
    for row in run.recommend_table(users, top=top, **more).to_pylist():
        found.setdefault(row["id"].removeprefix("user:"), []).append(int(row["other"][5:]))
    return found


def filtered(run, keeps, users=None):
    """The whole rankings, filtered afterwards."""
    return {u: [n for n in own if keeps(u, n)][:5] for u, own in lists(run, users, 999).items()}


@pytest.mark.parametrize("name", clicks.each_job("lightgcn"))
def test_the_exports_answer_as_the_model_does_and_every_job_goes_live(name, tmp_path):
    run = trained(name, tmp_path)
    old = ts.load(shutil.copytree(run.path, tmp_path / "old"))
    for file in LINK_FILES:  # as 0.2.0 left it
        for path in list((old.path / "export").rglob(file)):
            path.unlink()
    for more in [{}, *[{"relation": "cor"}] * (name == "decgcn")]:
        for asked in ({}, {"ids": ["3", "999"]}, {"basket": [1, 3]}):
            assert run.recommend_table(**asked, **more) == old.recommend_table(**asked, **more)
    assert "_trained" in vars(old).keys() - vars(run).keys()

    assert lists(run, only=range(30), exclude={0: [2, 4]}) == filtered(
        run, lambda user, n: n < 30 and (user, n) not in [("0", 2), ("0", 4)]
    )

    odd = range(1, 40, 2)  # user 0 has chosen only even items
    fresh = clicks.tagged(name, clicks.write(tmp_path / "fresh.csv", [(0, n) for n in odd]))
    before, after = (
        lists(run, ["0"], 999, exclude=odd)["0"],
        lists(run, ["0"], 999, data=fresh)["0"],
    )
    assert sorted(before) == sorted(after)
    places = [sum(place for place, n in enumerate(own) if n % 2) for own in (before, after)]
    assert places[1] < places[0]

    for basket in ([1, 3, 5], [0, 2, 4]):
        [found] = lists(run, basket=basket).values()
        halves = [n % 2 for n in found if n not in basket]
        if name == "line" and len(halves) == 5 and halves != [basket[0]] * 5:
            pytest.xfail("line never trains an item against another, so its baskets are rough")
        assert halves == [basket[0]] * 5


def test_one_id_is_answered_without_tensorflow(run, tmp_path):
    (only := tmp_path / "only.txt").write_text("1\n3\n5\n7\n")
    script = "import sys; sys.modules['tensorflow'] = None; import trainshed.__main__"

    def others(*words):
        done = subprocess.run(
            [sys.executable, "-c", script, *words], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return [line.split("\t")[-2] for line in done.stdout.splitlines()][-2:]

    expected = run.recommend(basket=[1, 9], top=2, only=only)
    asked = "--basket", "1", "9", "--top=2", f"--only={only}"
    assert others("recommend", run.path, *asked) == [id_ for id_, _ in expected]
    assert others("neighbors", run.path, "item:1") == [i for i, _ in run.neighbors("item:1")[-2:]]


@pytest.mark.parametrize(
    "text",
    [
        "1\n2\n3\n",
        "\ufeffitem:1\r\n\r\nitem:2\r\n3\r\n",
        "item_id\n1.0\n2.0\n3.0\n",
        "title,price,product_id\nA hat,9,1\nA cap,8,2\nA fez,7,3\n",
        "item_id,title,price\n1,A hat,\n2,A cap,8\n3,A fez,7\n",
        '{"item": 1}\n{"item": 2}\n{"item": 3}\n',
    ],
)
def test_a_list_of_items_limits_everyone(text, run, tmp_path):
    (path := tmp_path / "items").write_text(text, newline="")
    assert lists(run, exclude=path) == filtered(run, lambda _, n: n > 3 or n == 0)
    assert lists(run, only=path) == {
        user: own for user, own in filtered(run, lambda _, n: n in (1, 2, 3)).items() if own
    }


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("", "{0}\t{1}\n"),
        ("", "user:{0} item:{1}\n"),
        ("sku,when,customer\n", "{1},today,{0}\n"),
        ("id\trank\tother\tscore\n", "user:{0}\t1\titem:{1}\t0.5\n"),
    ],
)
def test_pairs_limit_each_user_by_themselves(header, line, run, tmp_path, messages):
    pairs = {(str(user), n) for user in (0, 1, 999) for n in range(user % 7, 60, 3)}
    (path := tmp_path / "pairs").write_text(
        header + "".join(line.format(*p) for p in sorted(pairs))
    )
    users = ["1", "0", "2", "999"]
    for more in ({}, {"approximate": True}):
        assert lists(run, users, exclude=path, **more) == filtered(
            run, lambda *pair: pair not in pairs, users
        )
    assert lists(run, users, only=path) == filtered(
        run, lambda *pair: pair in pairs or pair[0] == "2", users
    )
    assert "--only lists no items for 1 of 4 ids, such as 'user:2'" in messages.text


def test_limits_combine_and_a_list_with_nothing_known_offers_nothing(run, tmp_path, messages):
    (path := tmp_path / "only").write_text("1\n3\n5\n0,7\n0,9\n0,777\n")
    assert {*lists(run, ["0"], only=path, exclude=[1, 9])["0"]} == {3, 5, 7}
    assert {*lists(run, ["2"], only=path)["2"]} == {1, 3, 5}
    assert "1 items, such as '777', are unknown" in messages.text
    assert lists(run, ["0", "2", "4"], only={0: [1], 2: [777], 4: []}) == {"0": [1]}
    path.write_text("")
    assert lists(run, exclude=path) == lists(run)
    with pytest.raises(InputError, match="names no item that the run knows"):
        lists(run, only=path)
    path.write_text("1,hat\n2,cap\n")
    with pytest.raises(InputError, match="second column holds no item"):
        lists(run, exclude=path)


def test_an_unknown_user_gets_what_is_popular_and_is_counted(run):
    counts = Counter(item for _, item in {*PAIRS})
    popular = sorted(counts, key=lambda n: (-counts[n], n))
    done = trainshed("recommend", run.path, "3", "guest", "user:999", top=2)
    assert "2 of 3 ids, such as 'user:999', are unknown" in done.stderr
    rows = [line.split("\t") for line in done.stdout.splitlines()[3:]]
    assert [(row[0], row[2]) for row in rows] == [
        (user, f"item:{n}") for user in ("user:guest", "user:999") for n in popular[:2]
    ]
    assert lists(run, basket=["nothing"]) == {"basket": popular[:5]}
    with pytest.raises(UsageError, match=r"no node 'user:333'\. Did you mean user:33"):
        run.neighbors("user:333")


def test_a_basket_gets_what_a_new_user_would_and_old_clicks_are_not_fresh(run, tmp_path):
    new = clicks.write(tmp_path / "new.csv", [(81, n) for n in (1, 3, 4)])
    assert lists(run, basket=[4, 1, 3, 3, 777])["basket"] == lists(run, ["81"], data=new)["81"]
    assert lists(run, data=clicks.write(tmp_path / "old.csv", PAIRS)) == lists(run)
    with pytest.raises(UsageError, match="neither --all nor --data"):
        run.recommend(basket=[1], data=new)


def test_the_manuals_listing_serves_the_same_lists_from_faiss(run):
    [listing] = [text for text in blocks(DOCS / "guides/exporting.md", "python") if "faiss" in text]
    exec(listing.replace("runs/store", str(run.path)), names := {})
    for user in range(clicks.USERS):
        assert names["recommend"](f"user:{user}") == [item for item, _ in run.recommend(user)]
