"""A ps or worker task. It knows nothing of the job: the chief sends it programs."""

import logging
import time

import tensorflow as tf

from trainshed import host
from trainshed.engine import runtime
from trainshed.engine.cluster.mailbox import Mailbox
from trainshed.engine.cluster.topology import Task
from trainshed.errors import UsageError

log = logging.getLogger(__name__)


def serve(task: Task, threads: int, device: str, devices: int, gpu_memory: int, stay: bool) -> bool:
    """Serves one chief. Returns whether a fresh process should take this one's place.

    A server keeps a dead chief's variables for ten minutes, so it is never used twice.
    """
    gpus = runtime.choose_gpus(device, devices) if task.role == "worker" else []
    cpus = devices if task.role == "worker" and devices and not gpus else 1
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads,
        # Spare threads answer the chief's watchdog while every device is busy compiling.
        inter_op_parallelism_threads=8 + 2 * (len(gpus) or cpus),
        device_count={"CPU": cpus, "GPU": len(gpus)},
    )
    config.gpu_options.allow_growth = not gpu_memory
    for _ in gpus if gpu_memory else ():
        config.gpu_options.experimental.virtual_devices.add(memory_limit_mb=[gpu_memory])
    port = task.address.rpartition(":")[2]
    try:
        server = tf.distribute.Server(
            {task.role: {task.index: f"localhost:{port}"}}, task.role, task.index, config=config
        )
    except tf.errors.OpError:
        raise UsageError(
            f"Cannot listen on port {port}. Free it, or pass another --port."
        ) from None

    kind = "GPU" if gpus else "CPU"
    mailbox = Mailbox(task, server.target)
    mailbox.publish(
        {
            "versions": host.versions(),
            "threads": threads,
            "processor": runtime.processor(gpus),
            "devices": [f"/device:{kind}:{index}" for index in range(len(gpus) or cpus)],
        }
    )
    log.info("Serving as %s %d on port %s, with %d threads.", task.role, task.index, port, threads)
    while True:
        message, answer = mailbox.receive(), mailbox.read(timeout=10)
        is_unused = answer is not None and not answer[1]
        if not (stay and is_unused):
            time.sleep(0.3)  # so that the chief's call returns before the port closes
            return stay or message == "restart"
