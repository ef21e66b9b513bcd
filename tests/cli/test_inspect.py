"""`inspect` reads what `train` would, and too much input is refused before it is held."""

import gzip
import json
import os
import resource
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

from support.commands import COMMAND, trainshed
from trainshed.api.inspection import inspect
from trainshed.errors import UsageError
from trainshed.jobs import NAMES, find_job

WITHOUT_TENSORFLOW = """
import json, sys
sys.modules["tensorflow"] = None
from trainshed.api.inspection import inspect
from trainshed.jobs import all_jobs
given = {"data": "example", "cache_dir": sys.argv[1]}
print(json.dumps({spec.name: inspect(spec, given).counts for spec in all_jobs()}))
"""


@pytest.mark.slow
def test_every_job_counts_its_example_without_tensorflow():
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, os.environ["TRAINSHED_CACHE_DIR"]]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert all(counts[name].get("nodes") or counts[name]["rows"] for name in NAMES)
    digits = {"nodes": 1797, "edges": 6309, "labelled": 1797, "classes": 10}
    assert (counts["deepwalk"], counts["gcn"]) == (digits, digits | {"features": 64})


def test_it_shows_rows_under_their_roles_and_what_it_left_out(tmp_path):
    (edges := tmp_path / "e.csv").write_bytes(",to,from,note\n0,b,é,x\n1,c,b,y\n".encode("cp1252"))
    assert "--encoding" in trainshed("inspect", "line", data=edges, code=2).stderr
    shown = trainshed("inspect", "line", data=edges, encoding="cp1252", out=tmp_path / "run").stdout
    assert [line.split() for line in shown.splitlines()[1:3]] == [
        ["source", "(from)", "target", "(to)"],
        ["é", "b"],
    ]
    found = json.loads(
        trainshed("inspect", "line", data=edges, encoding="cp1252", json=True).stdout
    )
    assert (found["nodes"], found["edges"]) == (3, 2)
    assert f"{edges}: left out the columns 1, note." in found["notes"]
    assert list(tmp_path.iterdir()) == [edges]


@pytest.mark.parametrize(
    ("line", "given", "classes"),
    [
        ("__label__{y} A cat, {n}.", {}, 2),
        ("__label__{y} __label__z{z} A cat {n}.", {}, 5),
        ("A cat {n}. __label__{y}", {}, 2),
        ("LOC:{y} Where is cat {n} ?", {}, 2),
        ("{y} A cat {n}.", {"task": "classify"}, 2),
        ("{y} A cat {n}.", {"task": "lm"}, None),
        ("x{n}\t{z}\tA cat {n}.\t{y}", {"columns": "3,2"}, 3),
    ],
)
def test_labelled_lines_are_a_table(line, given, classes, tmp_path):
    rows = (line.format(n=n, y=["pos", "neg"][n % 2], z=n % 3) for n in range(40))
    (data := tmp_path / "lines.txt").write_text("\n".join(rows))
    counts = inspect(find_job("gpt-finetune"), {"data": str(data), **given}).counts
    assert (counts["rows"], counts.get("classes")) == (40, classes)
    if "task" in given:
        with pytest.raises(UsageError, match="--task classify if they are, or --task lm"):
            inspect(find_job("gpt-finetune"), {"data": str(data)})


def capped(gigabytes, *arguments):
    """Past the cap an allocation fails, which is no clean refusal."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, [int(gigabytes * 1e9)] * 2)

    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    assert "Traceback" not in done.stderr, done.stderr
    assert len(done.stderr) < 10_000
    return done


def huge_matrix(path):
    with path.open("wb") as file:
        scipy.sparse.save_npz(file, scipy.sparse.coo_array(([1], ([0], [1])), (10**9, 10**9)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "write", "message"),
    [
        ("deepwalk", huge_matrix, "claims 1,000,000,000 nodes"),
        ("deepwalk", lambda p: p.write_bytes(gzip.compress(b"1 2\n" * 2**20) * 320), "over"),
        ("deepwalk", lambda p: p.write_bytes(b"a " + b"b" * 150_000_000), "line 1: it is longer"),
        (
            "deepwalk",
            lambda p: p.write_bytes(b"a c\na " + b"b" * 10**6),
            "line 2: a cell is longer",
        ),
        (
            "gpt-finetune",
            lambda p: p.write_text('{"text":' + "[" * 2000 + "]" * 2000 + "}"),
            "deep",
        ),
    ],
    ids=["shape", "gzip", "line", "id", "nesting"],
)
def test_too_much_is_refused_under_a_cap_on_memory(job, write, message, tmp_path):
    write(data := tmp_path / "data")
    done = capped(1.5, "inspect", job, "--data", data)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def words(count):
    letters = np.random.default_rng(0).choice(np.frombuffer(b"etaoin  ", np.uint8), count)
    return letters.tobytes().decode()


TINY = ["--steps=1", "--layers=1", "--width=8", "--heads=1", "--threads=2"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--layers=100000000"], "--layers cannot be"),
        (["--batch-size=1000000000", "--width=512", "--layers=2"], "activations need at least"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_under_a_cap(flags, message, tmp_path):
    done = capped(1.5, "train", "gpt-lm", "--data=example", "--out", tmp_path / "run", *flags)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.thorough
def test_a_huge_cell_trains_under_a_cap(tmp_path):
    rows = [f"{words(20_000_000 if n == 3 else 40 + n)}x\t{n % 2}" for n in range(40)]
    (data := tmp_path / "table.tsv").write_text("\n".join(["text\tlabel", *rows]))
    done = capped(2, "train", "gpt-finetune", "--data", data, "--out", tmp_path / "run", *TINY)
    assert done.returncode == 0, done.stderr


@pytest.mark.thorough
def test_a_huge_line_trains_under_a_cap(tmp_path):
    (data := tmp_path / "line.txt").write_text(words(50_000_000))
    (valid := tmp_path / "valid.txt").write_text(words(1000))
    flags = "--data", data, "--valid", valid, "--tokenizer=bpe", "--vocab-size=500"
    done = capped(2, "train", "gpt-lm", *flags, "--out", tmp_path / "run", *TINY)
    assert done.returncode == 0, done.stderr
