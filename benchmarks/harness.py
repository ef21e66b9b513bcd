"""What the benchmarks share: running and measuring processes, and the peers' environment."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from trainshed.runs.journal import read_metrics

HERE = Path(__file__).parent
TRAINSHED = [sys.executable, "-m", "trainshed"]
_HOLD_BLAS_BACK = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


@dataclass(frozen=True)
class Case:
    """One line of the quality table. In `arguments`, {data} is the folder of data sets."""

    job: str
    label: str
    arguments: Sequence[str]
    metrics: Sequence[str]
    published: str = ""
    seeds: int = 1
    more: Callable[[Path, Path], Mapping[str, float]] | None = None  # of the run and data folders
    prepare: Callable[[Path, Path], None] | None = None  # fills {scratch} from data

    def and_plain(self) -> tuple["Case", "Case"]:
        """It, and the same with the model as its paper has it."""
        label, arguments = f"{self.label}, `--preset plain`", [*self.arguments, "--preset=plain"]
        return self, replace(self, label=label, arguments=arguments)


@dataclass(frozen=True)
class Measured:
    began: float
    seconds: float
    peak_gb: float  # of the process itself; the servers that it starts are not counted
    output: str


def measure(
    *command: object, watch: Callable[[int], None] | None = None, code: int = 0
) -> Measured:
    """`watch` is called with the process's id, twenty times a second."""
    env = {name: value for name, value in os.environ.items() if name not in _HOLD_BLAS_BACK}
    began, peak = time.time(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=env)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = max(peak, int(status.split()[0]) if status else 0)
            if watch and status:
                watch(process.pid)
            time.sleep(0.05)
        if process.returncode != code:
            sys.exit(f"{process.args} failed")
        output.seek(0)
        return Measured(began, time.time() - began, peak * 1024 / 1e9, output.read())


def train(job: str, out: Path, *arguments: object) -> Measured:
    return measure(*TRAINSHED, "train", job, "--out", out, *arguments)


def result(run: Path) -> dict[str, Any]:
    return json.loads((run / "result.json").read_text())


def recorded(run: Path) -> dict[str, Any]:
    return tomllib.loads((run / "run.toml").read_text())


def logged(run: Path) -> list[dict[str, Any]]:
    return [entry for entry in read_metrics(run / "metrics.jsonl") if entry["kind"] == "train"]


def steps_a_second(run: Path) -> float:
    """By the clock, so with all that the engine does between steps. The median skips compiling."""
    windows = pairwise(logged(run))
    return statistics.median((b["step"] - a["step"]) / (b["time"] - a["time"]) for a, b in windows)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]] = ()) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print_row(row)


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


@functools.cache
def peer_python() -> Path:
    python = HERE / ".peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    install = [python, "-m", "pip", "install", "--quiet", "-r", HERE / "peers/requirements.txt"]
    subprocess.run(install, check=True)
    return python


def peer(script: str, *arguments: object) -> None:
    command = [peer_python(), HERE / "peers" / script, *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr)
