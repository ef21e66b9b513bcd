"""What the benchmarks share: running Trainshed, and the environment of its peers."""

import json
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Case:
    """One line of the quality table. In `arguments`, {data} is the folder of data sets."""

    job: str
    label: str
    arguments: Sequence[str]
    metrics: Sequence[str]
    target: str = ""
    published: str = ""
    seeds: int = 1
    more: Callable[[Path, Path], Mapping[str, float]] | None = None  # of the run and data folders
    prepare: Callable[[Path, Path], None] | None = None  # fills {scratch} from data


def train(job: str, out: Path, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "trainshed", "train", job, "--out", str(out), *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)
    result: dict[str, Any] = json.loads((out / "result.json").read_text())
    return result


def peer_python(*packages: str) -> Path:
    """The Python of the peers' own environment, with these packages installed."""
    python = HERE / ".peers" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python
