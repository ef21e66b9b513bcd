"""Compiles src/ into lib/, once for each instruction set: python build.py [--target aarch64].

It needs only the `ziglang` package, which holds clang, and imports nothing of Trainshed, so that
a wheel's or an image's build can run it alone.
"""

import argparse
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES, LIBRARIES = Path(__file__).with_name("src"), Path(__file__).with_name("lib")
TARGETS = {"x86_64": ("avx2", "avx512"), "aarch64": ("neon",)}
"""Each architecture's instruction sets. Any machine can build for any of them."""
INSTRUCTION_SETS = {
    "avx2": ["-mcpu=x86_64_v3"],
    "avx512": ["-mcpu=x86_64_v4", "-mprefer-vector-width=512"],
    "neon": ["-mcpu=generic"],
}
FLAGS = [
    *("-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti"),
    "-ffp-contract=off",  # only the source decides where a multiply and an add are fused
    "-fno-math-errno",
    *("-Werror", "-Wall", "-Wextra", "-Wconversion", "-Wno-sign-conversion"),
    "-Wno-psabi",  # no vector crosses the library's boundary
]


def is_supported() -> bool:
    """Whether this machine is one of the targets."""
    return (sys.platform, platform.libc_ver()[0]) == ("linux", "glibc") and (
        platform.machine() in TARGETS
    )


def compiler(language: str, target: str) -> list[str]:
    """The command that compiles "cc" or "c++"."""
    return [sys.executable, "-m", "ziglang", language, "-target", f"{target}-linux-gnu.2.28"]


def compile_library(
    library: Path, target: str, flags: Sequence[str], link_flags: Sequence[str] = ("-s",)
) -> None:
    """It is linked as C, so that it needs no C++ runtime: glibc alone."""
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:

        def zig(language: str, *words: str) -> None:
            subprocess.run([*compiler(language, target), *words], cwd=SOURCES, check=True)

        def compile_object(source: Path) -> str:
            zig(
                "c++", *FLAGS, *flags, "-c", source.name, "-o", made := f"{scratch}/{source.stem}.o"
            )
            return made

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            objects = list(threads.map(compile_object, sorted(SOURCES.glob("*.cc"))))
        linked = Path(scratch, library.name)
        zig("cc", "-shared", "-O2", *link_flags, *objects, "-o", str(linked))
        linked.replace(library)  # a process that has the old one loaded keeps it


def build(target: str | None = None) -> list[Path]:
    """Brings the libraries of `target` up to date, and returns them.

    By default they are this machine's, and there are none where the kernels cannot run.
    """
    if target is None:
        return build(platform.machine()) if is_supported() else []
    read = [Path(__file__), *sorted(SOURCES.iterdir())]
    wanted = hashlib.sha256(b"".join(path.read_bytes() for path in read)).hexdigest()
    stamp = LIBRARIES / f"{target}.sha256"
    libraries = [LIBRARIES / f"{name}.so" for name in TARGETS[target]]
    if not (all(map(Path.exists, [stamp, *libraries])) and stamp.read_text() == wanted):
        print(f"Compiling the kernels for {target}.", file=sys.stderr)
        LIBRARIES.mkdir(exist_ok=True)
        for library in libraries:
            compile_library(library, target, [*INSTRUCTION_SETS[library.stem], "-g0"])
        stamp.write_text(wanted)
    return libraries


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compiles Trainshed's kernels.")
    parser.add_argument("--target", choices=TARGETS, help="by default, this machine's")
    build(parser.parse_args().target)
