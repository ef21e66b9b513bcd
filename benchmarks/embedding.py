"""Times `predict` beside sentence-transformers' `encode`, each as a whole process.

python benchmarks/embedding.py DATA RUN SCRATCH

RUN is a run of text-embed. Both sides embed Banking77's training texts with its model.
"""

import csv
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np


def main(data: Path, run: Path, scratch: Path) -> None:
    with (data / "banking77/train.csv").open(newline="") as file:
        texts = [" ".join(row["text"].split()) for row in csv.DictReader(file)]
    harness.measure(*harness.TRAINSHED, "export", run, "--format=transformers", "--out", scratch)
    (lines := scratch / "texts.txt").write_text("".join(f"{text}\n" for text in texts))
    ours, theirs, model = scratch / "ours.npy", scratch / "theirs.npy", scratch / "transformers"
    flags = f"--data={lines}", f"--out={ours}", f"--cache-dir={scratch}/cache", "--threads=2"
    peer = harness.peer_python(), harness.HERE / "peers/encoder.py"
    sides = {
        "`predict`": [*harness.TRAINSHED, "predict", run, *flags],
        "`encode`": [*peer, "encode", model, lines, theirs],
    }
    harness.print_table([f"{len(texts):,} texts", "Whole process, s", "Peak memory, GB"])
    for side, command in sides.items():
        done = harness.measure(*command)
        harness.print_row([side, f"{done.seconds:.1f}", f"{done.peak_gb:.2f}"])
    print(f"The vectors differ by {abs(np.load(ours) - np.load(theirs)).max():.1e} at most.")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    Path(sys.argv[3]).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=sys.argv[3]) as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
