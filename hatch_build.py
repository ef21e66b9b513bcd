"""Compiles the kernels into a wheel: this machine's, or those of $WHEEL_TARGET, such as aarch64.

Where they cannot run, the wheel is pure Python.
"""

import os
import platform
import runpy
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        kernels = runpy.run_path(str(Path(self.root, "app/trainshed/kernels/build.py")))
        target = os.environ.get("WHEEL_TARGET") or None
        if target not in (None, *kernels["TARGETS"]):
            known = " or ".join(kernels["TARGETS"])
            raise ValueError(f"WHEEL_TARGET cannot be {target!r}. Use {known}.")
        if libraries := kernels["build"](target):
            tag = f"py3-none-manylinux_2_28_{target or platform.machine()}"
            build_data.update(pure_python=False, tag=tag)
            build_data["artifacts"] += [f"/{path.relative_to(self.root)}" for path in libraries]
