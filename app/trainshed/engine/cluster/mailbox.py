"""How the chief and a server talk: two named variables and a queue on the server's own port.

Unlike eager calls, a session to a single task has a deadline, so it can tell who is frozen.
"""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import tensorflow as tf

from trainshed.engine.cluster.topology import Task

Message = Literal["alive", "stop", "restart"]
v1 = tf.compat.v1


class Mailbox:
    def __init__(self, task: Task, target: str | None = None):
        self.task, self._target = task, target or f"grpc://{task.address}"

    def publish(self, facts: dict[str, Any]) -> None:
        self._run(lambda: [_assign("facts", json.dumps(facts)), _assign("owner", "")], timeout=0)

    def receive(self, timeout: float) -> str | None:
        """None after `timeout` seconds of silence. With 0, it waits for good."""
        with suppress(tf.errors.DeadlineExceededError, tf.errors.CancelledError):
            return str(self._run(lambda: _queue().dequeue(), timeout).decode())
        return None

    def read(self, timeout: float) -> tuple[dict[str, Any], str] | None:
        """The server's facts and the chief that has claimed it, or None if it does not answer."""
        with suppress(tf.errors.OpError):
            facts, owner = self._run(lambda: [_read("facts"), _read("owner")], timeout)
            return json.loads(facts), owner.decode()
        return None

    def claim(self, owner: str) -> None:
        with suppress(tf.errors.OpError):
            self._run(lambda: [_assign("owner", owner), _queue().enqueue("alive")], timeout=3)

    def send(self, message: Message) -> bool:
        with suppress(tf.errors.OpError):
            self._run(lambda: _queue().enqueue(message), timeout=3)
            return True
        return False

    def _run(self, build: Callable[[], Any], timeout: float) -> Any:
        config = v1.ConfigProto(
            device_filters=[self.task.name], operation_timeout_in_ms=int(1000 * timeout)
        )
        with tf.Graph().as_default(), tf.device(f"{self.task.name}/device:CPU:0"):
            fetches = build()
            session = v1.Session(self._target, config=config)
            try:
                return session.run(fetches)
            finally:  # closing would wait out the deadline again, if the task is frozen
                threading.Thread(target=_close, args=[session], daemon=True).start()


def _close(session: Any) -> None:
    with suppress(tf.errors.OpError):
        session.close()


def _handle(name: str) -> Any:
    return tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name=f"trainshed_{name}")


def _read(name: str) -> Any:
    return tf.raw_ops.ReadVariableOp(resource=_handle(name), dtype=tf.string)


def _assign(name: str, value: str) -> Any:
    return tf.raw_ops.AssignVariableOp(resource=_handle(name), value=value)


def _queue() -> Any:
    return tf.queue.FIFOQueue(64, tf.string, shapes=[[]], shared_name="trainshed_messages")
