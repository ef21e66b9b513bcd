"""A Python on an emulated processor, which runs functions that it is sent.

It lasts for many calls, since importing TensorFlow takes the emulator a minute.
"""

import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

X86, ARM = ("Haswell", "EPYC-Rome"), ("neoverse-n1", "neoverse-v1")  # the last has SVE
_ROOT = Path(__file__).parents[2]


def python_on(processor, cache):
    """Its command, and what that needs in the environment."""
    env = {"PYTHONPATH": f"{_ROOT / 'app'}:{_ROOT / 'tests'}", "TRAINSHED_CACHE_DIR": str(cache)}
    env |= {"XLA_FLAGS": "", "TF_XLA_FLAGS": "", "NUMBA_CACHE_DIR": f"{cache}-numba"}
    if processor in X86:
        return [os.environ.get("QEMU", "qemu-x86_64"), "-cpu", processor, sys.executable], env
    # A task starts its relay with sys.executable, which only the emulator could run.
    python = os.environ["ARM_PYTHON"]
    return [python], env | {"ARM_CPU": processor, "PYTHONEXECUTABLE": python}


class Emulated:
    def __init__(self, processor, cache):
        self.kernels = "avx2" if processor in X86 else "neon"
        self.python, self.env = python_on(processor, cache)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [*self.python, "-m", "support.emulated"]
        self._process = subprocess.Popen(command, env=os.environ | self.env, cwd=_ROOT, **pipes)

    def __call__(self, function, *arguments):
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        failure, found = pickle.load(self._process.stdout)
        assert not failure, failure
        return found

    def close(self):
        self._process.communicate()


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = None, function(*arguments)
        except Exception:
            answer = traceback.format_exc(), None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
