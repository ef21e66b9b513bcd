"""--local-cluster: real ps and worker processes on this machine."""

import fcntl
import logging
import os
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainshed.contract import Options
from trainshed.contract.options import as_flags
from trainshed.engine.cluster.topology import Task, Topology, free_port
from trainshed.errors import UsageError

log = logging.getLogger(__name__)
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def parse_counts(text: str) -> dict[str, int]:
    matches = [re.fullmatch(r"(ps|worker)s?=(\d{1,2})", part.strip()) for part in text.split(",")]
    counts = {match[1]: int(match[2]) for match in matches if match}
    if len(counts) != len(matches) or not any(counts.values()):
        raise UsageError(f"--local-cluster cannot be {text!r}: write it like ps=1,worker=2.")
    return counts


def has_private_network() -> bool:
    """Whether this process has a network namespace with nothing in it but the loopback."""
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def private_network_command() -> list[str] | None:
    """What to put before a command to give it a network of its own, if this user may."""
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    command = ["unshare", *as_user, "--net"]
    with suppress(OSError):
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return None


@contextmanager
def local_servers(options: Options) -> Iterator[Topology]:
    counts = parse_counts(options.local_cluster or "")
    if has_private_network():
        with socket.socket() as handle, suppress(PermissionError):  # it is up already, then
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", _UP_LOOPBACK_RUNNING))
    else:
        log.warning(
            "The local cluster has no private network here. Its ports are open, and whoever "
            "reaches them can run code as you."
        )
    roles = [("chief", 0), *((role, n) for role in sorted(counts) for n in range(counts[role]))]
    ports: set[int] = set()
    while len(ports) < len(roles):
        ports.add(free_port())
    leader, *tasks = (Task(*role, f"127.0.0.1:{ports.pop()}") for role in roles)
    servers = [_start(task, options) for task in tasks]
    try:
        yield Topology(leader, tuple(tasks))
    finally:
        for server in servers:
            server.kill()
            server.wait()


def _start(task: Task, options: Options) -> "subprocess.Popen[bytes]":
    flags = {
        "role": task.role,
        "index": task.index,
        "port": task.address.rpartition(":")[2],
        **{name: getattr(options, name) for name in ("threads", "device", "devices", "gpu_memory")},
    }
    flags |= {"cache_dir": options.cache_dir} if options.cache_dir else {}
    command = [sys.executable, "-m", "trainshed", "serve", "--attached", "--stay", *as_flags(flags)]
    # Its standard input closes when this process dies, however it dies. Its own session keeps
    # Ctrl-C from killing it before the chief has saved.
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
