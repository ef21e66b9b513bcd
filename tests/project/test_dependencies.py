"""pyproject.toml against the locks, and the locks against the images."""

import re
import runpy
import tomllib

import pytest
from packaging.requirements import Requirement

from support.commands import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = [
    Requirement(line)
    for lines in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values())
    for line in lines
]
LOCKED_PIP = runpy.run_path(str(ROOT / "docker/locked_pip.py"))
DECIDE_BYTES = {"tensorflow", "llvmlite", "numba", "numpy", "scipy", "tokenizers"}


def lock(kind):
    return (ROOT / f"requirements/{kind}.txt").read_text()


def locked(kind):
    return [Requirement(line) for line in re.findall(r"^(\w.*) \\$", lock(kind), re.M)]


def applying(requirements, python, machine):
    where = {"python_version": python, "python_full_version": f"{python}.0"}
    where |= {"platform_machine": machine, "sys_platform": "linux"}
    return {
        each.name.removesuffix("-cpu"): each.specifier
        for each in requirements
        if not each.marker or each.marker.evaluate(where)
    }


@pytest.mark.parametrize(
    ("kind", "python", "machine"),
    [
        *(("cpu", p, m) for p in ("3.11", "3.12", "3.13") for m in ("x86_64", "aarch64")),
        ("gpu", "3.11", "x86_64"),
    ],
)
def test_pip_installs_the_locked_version_of_what_decides_bytes(kind, python, machine):
    declared, exact = (applying(some, python, machine) for some in (DECLARED, locked(kind)))
    assert {name: declared[name] for name in DECIDE_BYTES} == {n: exact[n] for n in DECIDE_BYTES}
    for name, allowed in declared.items():
        [pin] = exact[name]
        assert pin.version in allowed, name
        assert {"==", ">="} & {bound.operator for bound in allowed}, f"{name} has no floor"


def test_the_locked_cudnn_runs_on_pascal_and_volta():
    [[pin]] = [each.specifier for each in locked("gpu") if each.name == "nvidia-cudnn-cu12"]
    assert pin.version in Requirement("cudnn<9.11").specifier


def test_offline_builds_download_for_the_base_image():
    python = runpy.run_path(str(ROOT / "scripts/download_wheels.py"))["PYTHON"]
    for kind in ("cpu", "gpu"):
        assert f"=python:{python}-slim-bookworm" in (ROOT / f"Dockerfile.{kind}").read_text()


@pytest.mark.parametrize(("architecture", "machine"), [("amd64", "x86_64"), ("arm64", "aarch64")])
def test_a_build_takes_the_images_wheels_on_any_host(architecture, machine, monkeypatch):
    monkeypatch.setattr("platform.python_version", lambda: "3.12.3")
    monkeypatch.setattr("platform.python_version_tuple", lambda: ("3", "12", "3"))
    monkeypatch.setattr("sys.platform", "darwin")
    image = LOCKED_PIP["Image"](architecture, "3.11", "2.36")
    packages, [compiler] = (
        LOCKED_PIP["requirements"](part, lock("cpu"), image) for part in ("packages", "compiler")
    )
    assert compiler.startswith("ziglang==")
    assert all(re.fullmatch(r"\S+==\S+( +--hash=\S+)+", line) for line in (*packages, compiler))
    taken = [Requirement(line.split()[0]) for line in (*packages, compiler)]
    expected = applying(locked("cpu"), "3.11", machine)
    assert (len(taken), applying(taken, "3.11", machine)) == (len(expected), expected)
    assert ("tensorflow-cpu" in {each.name for each in taken}) == (architecture == "amd64")


def test_an_arm_machine_can_build_the_cuda_image_but_only_for_amd64():
    arm = LOCKED_PIP["Image"]("arm64", "3.11", "2.36")
    assert len(LOCKED_PIP["requirements"]("compiler", lock("gpu"), arm)) == 1
    with pytest.raises(SystemExit, match="only for amd64"):
        LOCKED_PIP["requirements"]("packages", lock("gpu"), arm)
