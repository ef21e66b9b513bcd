"""In a real S3 server, a run deletes and replaces only its own, even by a late request."""

import json
import os
import stat
from pathlib import Path

import pytest

import trainshed as python
from support import small
from support.commands import result
from trainshed.api import places, run_status
from trainshed.cache import cache_folder
from trainshed.errors import BucketDownError, Interrupted, UsageError
from trainshed.runs.lease import LEASE
from trainshed.storage.transfers import Access
from trainshed.storage.urls import place

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("buckets")]
LOOKALIKES = (
    *("run.toml", "run-old/manifest.json", "run/notes.txt", "run/assets/logo.txt"),
    *("run/export/notes.txt", "run/export/gguf/mine.gguf", "run/set-aside/mine.txt"),
    "run/summaries/events.out.tfevents.mine.trainshed",
    "run/checkpoints/step-000003/0000.safetensors",
    "run/checkpoints/step-000004/manifest.json",
    "run/checkpoints/step-000010/0007.safetensors",
    "run/checkpoints/step-000010/notes.txt",
)


def steps(folder, run=""):
    manifests = (name for name in folder.tags() if name.endswith("/0000.safetensors"))
    return {int(n.split("/")[-2][5:]) for n in manifests if n.startswith(f"{run}checkpoints/step")}


def test_a_users_objects_in_and_beside_a_run_survive(folder, graph, unbroken, new_disk):
    url = f"{folder.url}/run"
    with pytest.raises(Interrupted):
        small.train(url, graph, small.At(stop=15))
    for name in LOOKALIKES:
        folder.put(name, name.encode())
    new_disk()
    in_the_way = small.At({16: lambda: folder.put("run/export/vectors.txt", b"mine")})
    assert small.train(url, graph, in_the_way).fingerprint == result(unbroken)["fingerprint"]
    assert [name for name in LOOKALIKES if folder.get(name) != name.encode()] == []
    assert steps(folder, "run/") == {3, 40, 50, 60}
    assert folder.get("run/export/vectors.txt") == (unbroken / "export/vectors.txt").read_bytes()
    [aside] = [name for name in folder.tags() if "set-aside" in name and "vectors.txt" in name]
    assert folder.get(aside) == b"mine"


def test_a_run_that_was_copied_up_is_pruned_by_its_records(folder, graph, unbroken):
    """Its objects bear no mark, like those of a run that an earlier release wrote."""
    for path in filter(Path.is_file, unbroken.rglob("[!.]*")):
        folder.put(path.relative_to(unbroken).as_posix(), path.read_bytes())
    small.resume(folder.url, steps=80)
    assert steps(folder) == {60, 70, 80}
    assert len([name for name in folder.tags() if "tfevents" in name]) == 1
    assert [name for name in folder.tags() if "set-aside" in name] == []
    assert b"  step: 80\n" in folder.get("export/README.md")
    assert "files match the card" in python.verify(f"{folder.url}/export", data=graph["data"])[0]


def test_only_its_own_half_made_run_is_cleared(folder, proxy, graph, new_disk):
    proxy.rule = lambda request: setattr(request, "is_dropped", request.matches("PUT .*/manifest"))
    with pytest.raises(BucketDownError):
        small.train(folder.url, graph, wait=0.01, peer_timeout=1, steps=2)
    proxy.rule = lambda request: None
    assert {LEASE, "run.toml"} < folder.tags().keys()
    for name in ("assets/logo.txt", "changes.jsonl"):
        folder.put(name, b"mine")
        with pytest.raises(UsageError, match=f"already holds {name}"):
            small.train(folder.url, graph, steps=2)
        assert folder.get(name) == b"mine"
        folder.delete(name)
    new_disk()
    assert small.train(folder.url, graph, steps=2, dim=4).step == 2
    assert run_status.verify(places.open_run(folder.url))[1] == []


def test_an_object_that_appears_at_out_is_not_replaced(folder, tmp_path):
    access, out = Access(str(tmp_path)), place(f"{folder.url}/top.tsv")

    def write_beside_a_user():
        with access.written(out) as path:
            path.write_text("ours")
            folder.put("top.tsv", b"")

    for says in ("Something else has written", "exists"):
        with pytest.raises(UsageError, match=says):
            write_beside_a_user()
    assert folder.get("top.tsv") == b""


@pytest.mark.thorough
def test_the_earlier_models_exports_leave_the_bucket(folder, tmp_path, new_disk):
    small.train(folder.url, small.small_text(tmp_path), job="gpt-lm", steps=2)
    before = folder.tags().keys()
    python.load(folder.url).export(format="transformers")
    exported = folder.tags().keys() - before
    assert exported
    folder.put("export/transformers/notes.txt", b"mine")
    new_disk()
    small.resume(folder.url, steps=4)
    assert exported & folder.tags().keys() == set()
    assert folder.get("export/transformers/notes.txt") == b"mine"


def test_a_delete_that_lands_after_a_takeover_hits_nothing_needed(folder, proxy, graph, new_disk):
    """The first writer goes back, and its delete of the last checkpoint hangs on the way."""
    finished = small.train(folder.url, graph)
    proxy.at(r"\?delete", lambda request: proxy.down_for(1000) or proxy.rule(request))
    with pytest.raises(BucketDownError):
        small.resume(folder.url, from_step=50, wait=0.01, peer_timeout=1)
    late = [request for request in proxy.seen if request.matches(r"\?delete")][-1]
    assert b"step-000060/manifest.json" in late.body
    proxy.down_for(0)
    new_disk()
    assert small.resume(folder.url) == finished

    # However many of its deletes were on their way, they all land now.
    for name in ("manifest.json", "0000.safetensors"):
        folder.delete(f"checkpoints/step-000060/{name}")
    new_disk()
    assert run_status.verify(places.open_run(folder.url)) == (3, [])
    new_disk()
    small.resume(folder.url, steps=90)
    assert json.loads(folder.get("manifest.json"))["restarts"][-1]["from_step"] == 60
    assert [name for name in folder.tags() if "checkpoints/step-000060" in name] == []


def test_local_copies_are_private_and_touch_nothing_around_them(folder, graph, tmp_path):
    cache = cache_folder(os.environ["TRAINSHED_CACHE_DIR"])
    theirs = [cache.parent / "buckets/0123456789abcdef/files/a", cache / "buckets/edges.txt"]
    for path in theirs:
        path.parent.mkdir(0o700, parents=True)
        path.write_text("mine")
    data = folder.put("data/deep/edges.txt", Path(graph["data"]).read_bytes())
    umask = os.umask(0)
    try:
        Access(str(cache)).local(f"{folder.url}/data")
        small.train(f"{folder.url}/run", graph, data=data, steps=2)
        run_status.verify(places.open_run(f"{folder.url}/run"))
    finally:
        os.umask(umask)
    copies = [p for p in (cache / "buckets").rglob("*") if p not in theirs and p.name[0] != "."]
    assert {"deep", "edges.txt", "0000.safetensors", "vectors.txt"} < {p.name for p in copies}
    assert [p for p in copies if stat.S_IMODE(p.stat().st_mode) & 0o077] == []
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
