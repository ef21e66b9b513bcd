"""Prints tests/fixtures/fingerprints.json. Rewrite that only on purpose, and say why."""

import importlib
import json
import sys
import tempfile
from pathlib import Path

import trainshed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
recorded = importlib.import_module("support.recorded")


def bytes_of(name: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        options, run = recorded.options(name, Path(scratch)), Path(scratch, "run")
        trainshed.train(recorded.job_of(name), out=run, device="cpu", threads=2, **options)
        return recorded.bytes_of(json.loads((run / "result.json").read_text()))


if __name__ == "__main__":
    names = [*recorded.OPTIONS, *recorded.OWN_JOBS, *recorded.VARIANTS]
    print(json.dumps({name: bytes_of(name) for name in names}, indent=1))
