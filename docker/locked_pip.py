"""Runs pip on a lock for either architecture, whichever this machine has.

    locked_pip.py packages|compiler amd64|arm64 LOCK PIP_ARGUMENTS...

pip judges a lock's markers for the machine that it runs on, whatever --platform says, so they are
judged here. This needs only pip.
"""

import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from pip._vendor.packaging.markers import Marker

MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_COMPILER = "ziglang=="


class Image(NamedTuple):
    architecture: str  # as Docker names it
    python: str
    glibc: str


def requirements(part: str, lock: str, image: Image) -> list[str]:
    """Those that apply in the image, with their hashes and without their markers."""
    if part == "packages" and "\nnvidia-" in lock and image.architecture != "amd64":
        sys.exit("The CUDA image is only for amd64. Pass --platform linux/amd64.")
    facts = {
        "python_version": image.python,
        "python_full_version": f"{image.python}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "platform_machine": MACHINES[image.architecture],
        "platform_system": "Linux",
        "sys_platform": "linux",
        "os_name": "posix",
    }
    found = re.findall(r"^(\w\S+)(?: ;(.*?))?( --hash.*)", re.sub(r"\\\n *", "", lock), re.M)
    return [
        pin + hashes
        for pin, when, hashes in found
        if pin.startswith(_COMPILER) == (part == "compiler")
        and (not when or Marker(when).evaluate(facts))
    ]


def pip(part: str, lock: str, image: Image, *arguments: str) -> None:
    lines = requirements(part, Path(lock).read_text(), image)
    newest = int(image.glibc.split(".")[1])
    tags = [*(f"manylinux_2_{minor}" for minor in range(newest, 4, -1)), "manylinux2014"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as wanted:
        print(*lines, sep="\n", file=wanted, flush=True)
        command = [sys.executable, "-m", "pip", *arguments, "--quiet", "--require-hashes"]
        command += ["--only-binary=:all:", "--no-deps", f"--python-version={image.python}"]
        command += [f"--platform={tag}_{MACHINES[image.architecture]}" for tag in tags]
        if code := subprocess.call([*command, "-r", wanted.name]):
            sys.exit(code)


if __name__ == "__main__":
    part, architecture, lock, *arguments = sys.argv[1:]
    # This runs in the base image, whose architectures have one Python and one glibc.
    python, glibc = ".".join(platform.python_version_tuple()[:2]), platform.libc_ver()[1]
    pip(part, lock, Image(architecture, python, glibc), *arguments)
