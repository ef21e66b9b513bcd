"""Prints tests/fixtures/fingerprints.json. Rewrite that only on purpose, and say why."""

import argparse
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


def check(names: list[str]) -> None:
    committed, differing = recorded.committed("fingerprints.json"), []
    for name in names:
        found, wanted = bytes_of(name), committed.get(name)
        print(name, "is as committed" if found == wanted else f"gave {found}, not {wanted}")
        differing += [name] * (found != wanted)
    if differing:
        sys.exit(f"These differ from tests/fixtures/fingerprints.json: {', '.join(differing)}")


def main() -> None:
    every = [*recorded.OPTIONS, *recorded.OWN_JOBS, *recorded.VARIANTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", nargs="*", choices=every, metavar="NAME", help="compare these, or all, with it"
    )
    checked = parser.parse_args().check
    if checked is None:
        print(json.dumps({name: bytes_of(name) for name in every}, indent=1))
    else:
        check(checked or every)


if __name__ == "__main__":
    main()
