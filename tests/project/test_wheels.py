"""The wheels of a release. Building them downloads the compiler."""

import zipfile

import pytest

from support.commands import ROOT
from support.containers import shell
from trainshed import __version__

ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
LIBRARIES = {"x86_64": ["avx2.so", "avx512.so"], "aarch64": ["neon.so"]}


@pytest.mark.thorough
def test_each_wheel_holds_its_own_kernels_and_no_others(tmp_path):
    shell(ROOT / "scripts/build-wheels", tmp_path)
    assert len([*tmp_path.iterdir()]) == len(ELF_MACHINES)
    for target, machine in ELF_MACHINES.items():
        name = f"trainshed-{__version__}-py3-none-manylinux_2_28_{target}.whl"
        with zipfile.ZipFile(tmp_path / name) as wheel:
            headers = {path: wheel.read(path)[:20] for path in wheel.namelist()}
        found = {path: header[18] for path, header in headers.items() if header[:4] == b"\x7fELF"}
        assert found == {f"trainshed/kernels/lib/{name}": machine for name in LIBRARIES[target]}
