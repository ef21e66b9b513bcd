"""`serve`: being a ps or worker task, and telling such tasks that a run is over."""

import logging
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from trainshed import host
from trainshed.contract import Declared, Options, Role, option
from trainshed.engine import code_cache, runtime
from trainshed.engine.cluster import topology
from trainshed.engine.cluster.topology import PORT, Task
from trainshed.errors import UsageError

log = logging.getLogger(__name__)
_DISMISS_SECONDS = 20
_PLACE = Role.PLACE


class ServeOptions(Declared):
    role: Literal["ps", "worker"] | None = option(None, "Default: from TF_CONFIG.", _PLACE)
    index: int | None = option(None, "Default: the number that ends the host name.", _PLACE, ge=0)
    port: int | None = option(None, f"Default: from TF_CONFIG, or {PORT}.", _PLACE, ge=1, le=65535)
    stay: bool = option(False, "After a run, wait for the next one.", _PLACE)
    attached: bool = option(False, "Exit when standard input closes.", _PLACE)
    threads: int = Options.model_fields["threads"]  # type: ignore[assignment]
    device: Literal["auto", "cpu", "gpu"] = Options.model_fields["device"]  # type: ignore[assignment]
    devices: int = Options.model_fields["devices"]  # type: ignore[assignment]
    cache_dir: str | None = Options.model_fields["cache_dir"]  # type: ignore[assignment]
    gpu_memory: int = Options.model_fields["gpu_memory"]  # type: ignore[assignment]


def assigned_task() -> Task | None:
    """The task that TF_CONFIG makes this process, unless it is to lead."""
    configured = topology.from_tf_config()
    return configured[1] if configured and configured[1] != configured[0].leader else None


def serve(options: ServeOptions) -> bool:
    """Returns whether a fresh process should take this one's place."""
    if options.role:
        ordinal = re.search(r"-(\d+)$", socket.gethostname().partition(".")[0])
        index = options.index if options.index is not None else int(ordinal[1]) if ordinal else 0
        task = Task(options.role, index, f":{options.port or PORT}")
    elif assigned := assigned_task():
        task = Task(
            assigned.role, assigned.index, f":{options.port}" if options.port else assigned.address
        )
    else:
        raise UsageError(
            "Pass --role ps or --role worker, or set TF_CONFIG. The leader runs `train`."
        )
    if task.role == "evaluator":
        log.info("The chief evaluates, on the workers; an evaluator task has nothing to do.")
        return False
    runtime.load(code_cache.activate(host.cache_folder(options.cache_dir), "server"))
    code_cache.keep_sealing()
    from trainshed.engine.cluster import server

    threads = options.threads or host.cpu_allowance()
    return server.serve(
        task, threads, options.device, options.devices, options.gpu_memory, options.stay
    )


def dismiss_servers(given: Mapping[str, Any]) -> None:
    """`given` is not validated, since bad options are one way for a run to end."""
    with suppress(UsageError):
        ps, workers = (str(given.get(name) or "") for name in ("ps", "workers"))
        cluster = None if given.get("local_cluster") else topology.find(ps, workers, None)
        if cluster:
            runtime.load()
            from trainshed.engine.cluster.chief import dismiss

            dismiss(cluster, _DISMISS_SECONDS)
