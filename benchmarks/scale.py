"""Time and memory on generated data. It prints the figures in docs/reference/benchmarks.md.

python benchmarks/scale.py SCRATCH [graph] [corpus] [table] [tenfold] [search] [late]

SCRATCH needs room for 45 GB. Run it on an idle machine.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import TRAINSHED, Measured, logged, measure, print_row, print_table, train

from trainshed.data.graphs.read.graph_files import read_graph
from trainshed.data.readers.inputs import Input
from trainshed.jobs import NAMES

Rows = Iterator[list[str]]
_MILLION, _CLASSES = 10**6, 8


def write_edges(path: Path, edges: np.ndarray) -> Path:
    table = pa.table({"source": edges[0], "target": edges[1]})
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False))
    return path


def random_edges(nodes: int, edges: int, seed: int = 0) -> np.ndarray:
    """Every node has an edge, and a few have many. Edges stay within a class."""
    sources = np.arange(edges) % nodes
    skewed = nodes // _CLASSES * np.random.default_rng(seed).random(edges) ** 2
    return np.stack([sources, skewed.astype(np.int64) * _CLASSES + sources % _CLASSES])


def write_classes(scratch: Path, nodes: int) -> list[str]:
    """Labels for some nodes, and features so noisy that a class shows only among neighbours."""
    classes = np.arange(nodes) % _CLASSES
    noise = np.random.default_rng(0).standard_normal((nodes, _CLASSES), np.float32)
    np.save(features := scratch / "features.npy", np.eye(_CLASSES, dtype="f")[classes] + noise)
    labelled = np.arange(0, nodes, 49)
    labels = write_edges(scratch / "labels.csv", np.stack([labelled, classes[labelled]]))
    return [f"--features={features}", f"--labels={labels}"]


def write_text(path: Path, characters: int) -> Path:
    random, alphabet = np.random.default_rng(0), np.frombuffer(b"etaoinshrdlucmfw    \n", np.uint8)
    with path.open("wb") as text:
        for first in range(0, characters, 10**7):
            picks = random.integers(0, len(alphabet), min(10**7, characters - first), np.uint8)
            text.write(alphabet[picks].tobytes())
    return path


def fresh(job: str, scratch: Path, *arguments: object) -> Measured:
    shutil.rmtree(scratch / "run", ignore_errors=True)
    return train(job, scratch / "run", "--checkpoint-every=never", *arguments)


def cost(measured: Measured) -> str:
    return f"{measured.seconds:.0f} s, {measured.peak_gb:.2f} GB"


def graph(scratch: Path) -> Rows:
    edges = random_edges(_MILLION, 10 * _MILLION)
    plain = write_edges(scratch / "plain.csv", edges)
    edges[1, :100_000] = _MILLION - 1
    hub = write_edges(scratch / "hub.csv", edges)
    sage = [*write_classes(scratch, _MILLION), "--steps=300", "--log-every=1", "--dim=32"]
    began = time.perf_counter()
    read_graph([Input(plain)])
    yield ["1 million nodes, 10 million edges: reading", f"{time.perf_counter() - began:.1f} s"]
    for label, job, arguments in (
        ("deepwalk, 5,000 steps", "deepwalk", [plain, "--steps=5000"]),
        ("ten times the walks", "deepwalk", [plain, "--steps=50000", "--walks=400"]),
        ("node2vec, with a hub of 100,000", "deepwalk", [hub, "--steps=5000", "--p=.25", "--q=4"]),
        ("graphsage, 300 steps", "graphsage", [plain, *sage]),
    ):
        measured = fresh(job, scratch, "--data", *arguments)
        first, *_, last = (entry["loss"] for entry in logged(scratch / "run"))
        yield [label, f"{cost(measured)}; loss {first:.2f} to {last:.2f}"]


def corpus(scratch: Path) -> Rows:
    text, valid = write_text(scratch / "text.txt", 10**9), write_text(scratch / "valid.txt", 10**4)
    measured = fresh("gpt-lm", scratch, "--data", text, "--valid", valid, "--steps=50")
    yield ["gpt-lm, 1 GB of text: tokenizing and 50 steps", cost(measured)]


def table(scratch: Path) -> Rows:
    nodes = 1_100_000
    ring = write_edges(scratch / "ring.csv", np.stack([np.arange(nodes), np.arange(1, nodes + 1)]))
    spread = "--local-cluster=ps=2,worker=1", "--threads=1", "--peer-timeout=120"
    flags = "--data", ring, "--dim=512", *spread
    label = "Two tables of 2.25 GB on two ps tasks: the chief, from start to export"
    yield [label, cost(fresh("deepwalk", scratch, *flags, "--steps=20"))]
    yield [
        "restored, and on to export",
        cost(train("deepwalk", scratch / "run", *flags, "--steps=30")),
    ]


def inputs(job: str, scratch: Path, size: int) -> list[str]:
    """For an epoch that grows with `size`, on a model that is small where it can be."""
    if job in ("gpt-lm", "char-rnn"):
        text = write_text(scratch / "text.txt", 50_000 * size)
        return [f"--data={text}", "--layers=1", "--width=32"]
    if job in ("gpt-finetune", "seq2seq", "bert-finetune", "text-embed"):
        words = np.random.default_rng(0).integers(0, 100, (1000 * size, 6))
        seconds = (f"w{row[0] % 2}" + f" w{row[1]}" * (job == "seq2seq") for row in words)
        lines = (
            "w" + " w".join(map(str, row)) + f"\t{b}\n"
            for row, b in zip(words, seconds, strict=True)
        )
        (scratch / "rows.tsv").write_text("".join(lines))
        from_scratch = ["--init=none"] * (job in ("bert-finetune", "text-embed"))
        return [f"--data={scratch}/rows.tsv", "--tokenizer=word", "--width=32", *from_scratch]
    one, other = (
        write_edges(scratch / f"{n}.csv", random_edges(2000 * size, 10_000 * size, n))
        for n in (0, 1)
    )
    # A step that reached all of the smaller graph would cost less than one in the larger.
    short_reach = "--fanouts=2", "--batch-size=128", "--shared-negatives=32"
    own = {
        "deepwalk": [f"--data={one}", "--walks=4"],
        "hetero-walk": [f"--data=a:b={one}", "--batch-size=4"],
        "decgcn": [f"--data=sim={one}", f"--data=cor={other}", *short_reach],
        "graphsage": [f"--data={one}", *short_reach],
        "lightgcn": [f"--data=a:b={one}"],
        "sdne": [f"--data={one}", "--hidden=32", "--zeros=512"],
    }
    return [*own.get(job, [f"--data={one}"]), "--dim=16"]


def tenfold(scratch: Path) -> Rows:
    flags = "--epochs=3", "--log-every=1epochs", "--select-every=never"
    for job in NAMES:
        figures = []
        for size in (1, 10):
            measured = fresh(job, scratch, *inputs(job, scratch, size), *flags)
            first, _, last = (entry["time"] for entry in logged(scratch / "run")[-3:])
            figures.append(f"{cost(measured)}, an epoch {(last - first) / 2:.2f} s")
        yield [f"{job}: some data; ten times as much", "; ".join(figures)]


def search(scratch: Path) -> Rows:
    edges = write_edges(scratch / "edges.csv", random_edges(100_000, 1_000_000, 0))
    fresh("deepwalk", scratch, f"--data={edges}", "--preset=fast")
    for words in (["neighbors"], ["recommend"], ["recommend", "--approximate"]):
        (out := scratch / "top.tsv").unlink(missing_ok=True)
        measured = measure(*TRAINSHED, *words, scratch / "run", "--all", f"--out={out}")
        yield [f"`{' '.join(words)} --all`, 100,000 nodes", cost(measured)]


def late(scratch: Path) -> Rows:
    flags = "--data=example", "--log-every=1", "--dim=16"
    for step in (100, 100_000):
        fresh("deepwalk", scratch, *flags, f"--steps={step}", "--log-every=1024")
        resumed = train("deepwalk", scratch / "run", *flags, f"--steps={step + 1}")
        seconds = logged(scratch / "run")[-1]["time"] - resumed.began
        yield [f"deepwalk, resumed at step {step:,}: to its next step", f"{seconds:.1f} s"]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (graph, corpus, table, tenfold, search, late)}
    if len(sys.argv) < 2 or not parts.keys() >= set(sys.argv[2:]):
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TRAINSHED_CACHE_DIR"] = str(folder / "cache")
    print_table(["Work", "Whole process, and its peak memory"])
    for name in sys.argv[2:] or parts:
        for row in parts[name](folder):
            print_row(row)
