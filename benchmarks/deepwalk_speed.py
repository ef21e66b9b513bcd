"""deepwalk beside gensim on BlogCatalog: 40 walks of 40, window 10, two threads each.

python benchmarks/deepwalk_speed.py DATA [ROUNDS]

Run it on an idle machine. Trainshed's training time includes sampling its walks, and compiling
in the first round; gensim's includes neither its walks nor its vocabulary.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import HERE, peer_python, train

from trainshed import host
from trainshed.data.graph import Graph
from trainshed.data.graph_files import read_graph
from trainshed.data.labels import read_labels
from trainshed.data.randomness import key, streams
from trainshed.data.walks import random_walks
from trainshed.scoring.probe import probe

WALKS, LENGTH, WINDOW = 40, 40, 10


def write_walks(graph: Graph, path: Path) -> None:
    starts = np.random.default_rng(0).permutation(np.tile(np.arange(graph.nodes), WALKS))
    walks = random_walks(graph, starts, streams(key(0), np.arange(len(starts))), LENGTH)
    np.savetxt(path, walks, "%d")


def time_trainshed(edges: Path, run: Path) -> tuple[float, float]:
    """Seconds from the run's creation to its last step, and of the whole process."""
    shape = [f"--walks={WALKS}", f"--walk-length={LENGTH}", f"--window={WINDOW}"]
    began = time.time()
    train("deepwalk", run, f"--data={edges}", *shape, "--threads=2", f"--cache-dir={run.parent}")
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    return last["time"] - (run / "run.toml").stat().st_mtime, time.time() - began


def time_gensim(walks: Path, vectors: Path) -> float:
    # These two would hold gensim's BLAS to older kernels.
    env = {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    command = [peer_python("gensim==4.4.0"), HERE / "gensim_peer.py", walks, str(WINDOW), vectors]
    return float(subprocess.check_output(command, env=env))


def main(data: str, rounds: str = "3") -> None:
    edges = Path(data, "blogcatalog/edges.txt")
    graph = read_graph([str(edges)])
    labels = read_labels(edges.with_name("bc_labels.txt"), graph.ids)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        write_walks(graph, scratch / "walks.txt")
        times = [
            (
                *time_trainshed(edges, scratch / f"run-{number}"),
                time_gensim(scratch / "walks.txt", scratch / "gensim.npy"),
            )
            for number in range(int(rounds))
        ]
        ours, theirs = (
            probe(np.load(scratch / path)[labels.nodes], labels.members)["micro_f1"]
            for path in ("run-0/export/vectors.npy", "gensim.npy")
        )
    training, whole, gensim = map(statistics.median, zip(*times, strict=True))
    print(f"{host.processor()}, medians of {rounds}: {times}")
    print(f"Trainshed: training {training:.1f} s, whole process {whole:.1f} s, micro_f1 {ours:.3f}")
    print(f"gensim:    training {gensim:.1f} s, micro_f1 {theirs:.3f}")
    print(f"ratio of training times: {gensim / training:.1f}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
