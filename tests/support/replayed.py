"""Runs calls to the kernels through tests/kernels/replay.c, on either architecture."""

import os
import platform
import struct
import subprocess
from pathlib import Path

import numpy as np

from trainshed.kernels import build, host

ADDRESS = 1 << 36
_CALL = struct.Struct("9q")
_ROOM_FOR_CALLS = 1 << 18
_CROSS_LIBC = "/usr/aarch64-linux-gnu"  # of Debian's libc6-arm64-cross


class Recording:
    """The memory that the calls will see, and where their results will be."""

    def __init__(self):
        self._calls, self._memory, self._results = b"", bytearray(_ROOM_FOR_CALLS), []

    def call(self, function, *arguments, results=(), label="", kernel=0):
        """Arrays and bytes are passed by address. `results` are those that it writes to."""
        words = [x if isinstance(x, int) else self._place(x) for x in arguments]
        placed = {id(x): word for x, word in zip(arguments, words, strict=True)}
        self._results += [(label, placed[id(x)], x) for x in results]
        padding = [0] * (7 - len(words))
        self._calls += _CALL.pack(self._place(function.encode()), *words, *padding, kernel)

    def kernel(self, name, inputs, outputs, in_place=0, **numbers):
        """As `calls.call`. An output is a shape, or an array of its type."""
        made = [np.zeros(x, np.float32) if isinstance(x, tuple) else x for x in outputs]
        arrays = [*map(np.asarray, inputs), *made]
        addresses = [self._place(x) for x in arrays]
        addresses[len(inputs) : len(inputs) + in_place] = addresses[:in_place]
        words = []
        for address, x in zip(addresses, arrays, strict=True):
            words += address, host.XLA_TYPES[x.dtype], x.ndim, *x.shape
        label = f"{name} of {[x.shape for x in arrays[: len(inputs)]]}"
        for address, x in zip(addresses[len(inputs) :], made, strict=True):
            self._results.append((label, address, x))
        self.call(
            *("trainshed_call", text := name.encode(), np.array(words), len(inputs), len(made)),
            *("\0".join(numbers).encode(), np.array([*numbers.values()], float), len(numbers)),
            kernel=self._place(text),
        )

    def _place(self, data):
        self._memory += bytes(64 - len(self._memory) % 64)  # which also ends a text
        address = ADDRESS + len(self._memory)
        self._memory += data if isinstance(data, bytes) else data.tobytes()
        return address

    def replay(self, target, folder):
        """Returns each result, with the label of its call."""
        program, image = folder / f"replay-{target}", folder / "calls"
        if not program.exists():
            source = Path(__file__).parents[1] / "kernels/replay.c"
            flags = ["-O1", f"-DADDRESS={ADDRESS}L", "-o", program]
            subprocess.run([*build.compiler("cc", target), *flags, source], check=True)
        image.write_bytes(self._calls + self._memory[len(self._calls) :] + bytes(1))
        libc = os.environ.get("QEMU_LD_PREFIX", _CROSS_LIBC)
        emulator = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", libc]
        command = [program, build.build(target)[0], image]
        subprocess.run(command if target == platform.machine() else emulator + command, check=True)
        after = image.read_bytes()
        return [
            (label, np.frombuffer(after, x.dtype, x.size, address - ADDRESS))
            for label, address, x in self._results
        ]
