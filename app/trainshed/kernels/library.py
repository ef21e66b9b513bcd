"""Finds the compiled kernels that suit this processor, and makes them known to XLA."""

import ctypes
import functools
import os
import sys
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # from CPUID, so right under emulation

from trainshed.errors import TrainshedError, UsageError
from trainshed.kernels import build

VARIABLE = "TRAINSHED_KERNELS"
TWINS = "twins"
"""What is recorded in place of an instruction set, for a run in plain TensorFlow."""

_NEEDS = {"avx512": ("AVX512_SKX",), "avx2": ("AVX2", "FMA3"), "neon": ("ASIMD",)}
_GET_API = "_ZN3xla3ffi12GetXlaFfiApiEv"  # xla::ffi::GetXlaFfiApi()


def instruction_set() -> str:
    """The widest that is built and runs here, unless the variable names another; else TWINS."""
    usable, asked = _usable(), os.environ.get(VARIABLE) or "auto"
    if asked != "auto" and asked not in usable:
        raise UsageError(f"{VARIABLE} cannot be {asked!r} here. Use auto, {' or '.join(usable)}.")
    return usable[0] if asked == "auto" else asked


def is_available() -> bool:
    return instruction_set() != TWINS


def narrower_promise() -> str:
    return (
        f"This runs on plain TensorFlow, since {_why_twins()}. Its bytes repeat only on this model "
        "of processor, with the same --threads."
    )


def _why_twins() -> str:
    if len(_usable()) > 1:
        return f"{VARIABLE} is {TWINS}"
    if not could_run():
        return "the kernels need Linux with glibc, on 64-bit Arm or on x86-64 with AVX2 and FMA"
    return "the kernels are not built (scripts/run and pip install build them)"


def register(tensorflow_folder: Path) -> None:
    if is_available():
        _registered(_path(instruction_set()), tensorflow_folder)


def set_threads(count: int) -> None:
    if is_available():
        opened().trainshed_set_threads(count)


def seconds_by_kernel() -> dict[str, float]:
    """The processor time of each kernel on its calling thread, since this was first asked."""
    found: dict[str, float] = {}

    def note(name: bytes, nanoseconds: int) -> None:
        found[name.decode()] = nanoseconds / 1e9

    opened().trainshed_time_kernels(ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_long)(note))
    return found


def opened() -> ctypes.CDLL:
    return _opened(_path(instruction_set()))


def _path(name: str) -> Path:
    return build.LIBRARIES / f"{name}.so"


def could_run() -> bool:
    """Whether this machine can have kernels, once they are built."""
    return build.is_supported() and any(map(_runs_here, _NEEDS))


def _runs_here(name: str) -> bool:
    # A folder that Docker shares with a Mac holds libraries that only Linux can load.
    return sys.platform == "linux" and all(map(__cpu_features__.get, _NEEDS[name]))


@functools.cache
def _usable() -> list[str]:
    return [*(name for name in _NEEDS if _runs_here(name) and _path(name).exists()), TWINS]


@functools.cache
def _opened(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(str(path))


@functools.cache
def _registered(path: Path, tensorflow_folder: Path) -> None:
    get_api = getattr(ctypes.CDLL(str(tensorflow_folder / "libtensorflow_cc.so.2")), _GET_API, None)
    enrol = _opened(path).trainshed_register
    if get_api:
        get_api.restype, enrol.argtypes, enrol.restype = (
            ctypes.c_void_p,
            [ctypes.c_void_p],
            ctypes.c_bool,
        )
    if not (get_api and enrol(get_api())):
        raise TrainshedError(
            "This TensorFlow does not take Trainshed's kernels. Install the one in "
            f"requirements/, or set {VARIABLE}={TWINS}."
        )
