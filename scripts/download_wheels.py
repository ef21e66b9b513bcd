"""Downloads the wheels that an image's build installs, on any machine. It needs only pip."""

import argparse
import importlib
import platform
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "docker"))
locked_pip = importlib.import_module("locked_pip")

PYTHON, GLIBC = "3.11", "2.36"  # of the Dockerfiles' base image


def main() -> None:
    here = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "amd64"
    architecture = {"choices": locked_pip.MACHINES, "default": here}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lock")
    parser.add_argument("folder")
    parser.add_argument("--target", **architecture, help="the image's architecture")
    parser.add_argument("--builder", **architecture, help="Docker's, on which the compiler runs")
    given = parser.parse_args()
    for part, runs_on in (("packages", given.target), ("compiler", given.builder)):
        image = locked_pip.Image(runs_on, PYTHON, GLIBC)
        locked_pip.pip(part, given.lock, image, "download", "--dest", given.folder)


if __name__ == "__main__":
    main()
