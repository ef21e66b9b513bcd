"""Peak memory on generated data that is too large to hold twice.

python benchmarks/memory.py corpus SCRATCH   gpt-lm on 1 GB of text
python benchmarks/memory.py table SCRATCH    deepwalk with 2.25 GB tables on two ps tasks

SCRATCH is an empty folder with room for 30 GB.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np


def peak_gb(*arguments: object) -> float:
    """Of the process itself, as the kernel saw it; the servers that it starts are not counted."""
    command = [sys.executable, "-m", "trainshed", *map(str, arguments)]
    peak = 0.0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while True:
            try:
                if process.wait(0.2):
                    sys.exit(f"{command} failed")
                return peak
            except subprocess.TimeoutExpired:
                for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                    if line.startswith("VmHWM"):
                        peak = max(peak, int(line.split()[1]) * 1024 / 1e9)


def corpus(scratch: Path) -> None:
    random = np.random.default_rng(0)
    alphabet = np.frombuffer(b"etaoinshrdlucmfwyp     \n", np.uint8)
    with (scratch / "text.txt").open("wb") as text:
        for _ in range(100):
            text.write(alphabet[random.integers(0, len(alphabet), 10**7, np.uint8)].tobytes())
    (scratch / "valid.txt").write_bytes(random.choice(alphabet, 10**4).tobytes())
    inputs = ("--data", scratch / "text.txt", "--valid", scratch / "valid.txt")
    peak = peak_gb("train", "gpt-lm", *inputs, "--steps=200", "--out", scratch / "corpus")
    print(f"gpt-lm, 1 GB of text, tokenizing and 200 steps: {peak:.2f} GB")


def table(scratch: Path) -> None:
    nodes, run = 1_100_000, scratch / "table"
    ring = np.stack([np.arange(nodes), np.roll(np.arange(nodes), 1)], axis=1)
    np.savetxt(scratch / "ring.txt", ring, "%d")
    spread = "--local-cluster=ps=2,worker=1", "--threads=1", "--peer-timeout=120"
    train = "train", "deepwalk", "--data", scratch / "ring.txt", "--dim=512", "--out", run, *spread
    for steps, what in (
        (20, "initialised, trained, saved and exported"),
        (30, "restored, and so on"),
    ):
        peak = peak_gb(*train, f"--steps={steps}", "--checkpoint-every=never")
        print(
            f"deepwalk, two tables of {nodes * 512 * 4 / 1e9:.2f} GB, {what}: chief {peak:.2f} GB"
        )


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("corpus", "table"):
        sys.exit(__doc__)
    os.environ["TRAINSHED_CACHE_DIR"] = str(Path(sys.argv[2], "cache"))
    {"corpus": corpus, "table": table}[sys.argv[1]](Path(sys.argv[2]))
