"""Other tests again, in a copy of the package whose kernels are compiled another way."""

import os
import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT
from trainshed.kernels import build

pytestmark = pytest.mark.thorough
KERNEL_TESTS = ["tests/kernels/test_against_twins.py", "tests/kernels/test_boundary.py"]


def passes_with(flags, tests, folder, **env):
    package = shutil.copytree(ROOT / "app/trainshed", folder / "trainshed")
    library = package / "kernels/lib/avx2.so"
    build.compile_library(library, "x86_64", [*build.INSTRUCTION_SETS["avx2"], *flags], [])
    (package / "kernels/lib/avx512.so").unlink()
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qxs",
        "--tb=short",
        f"--basetemp={folder / 'tests'}",
        *tests,
    ]
    env = os.environ | {"PYTHONPATH": str(folder)} | env
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[:4000]
    return library.read_bytes()


@pytest.mark.parametrize(
    ("sanitizer", "runtime", "settings", "check"),
    [
        (
            "address",
            "asan",
            "detect_leaks=0 new_delete_type_mismatch=0 alloc_dealloc_mismatch=0",
            b"__asan_report_store",
        ),
        ("thread", "tsan", "halt_on_error=1 ignore_noninstrumented_modules=1", b"__tsan_write"),
    ],
    ids=["address", "thread"],
)
def test_under_a_sanitizer(sanitizer, runtime, settings, check, tmp_path):
    """The compiler's package has no runtime for these, so the system's is loaded."""
    asked = ["clang-19", f"-print-file-name=libclang_rt.{runtime}-x86_64.so"]
    found = subprocess.check_output(asked, text=True).strip()
    env = {"LD_PRELOAD": found, f"{runtime.upper()}_OPTIONS": settings}
    tests = [*KERNEL_TESTS, "-k", "not declared_interface and not idle"]
    assert check in passes_with(["-Xclang", f"-fsanitize={sanitizer}"], tests, tmp_path, **env)


def test_the_tiles_of_avx512_give_the_same_bytes(tmp_path):
    """On any machine, since neither every host nor the emulator has those instructions."""
    promise = "tests/promise/test_committed_bytes.py::test_an_unbroken_run"
    passes_with(
        ["-DTILE_VECS=4"], [*KERNEL_TESTS, promise, "-k", "not threads1 and not threads3"], tmp_path
    )
