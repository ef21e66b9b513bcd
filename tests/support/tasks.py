"""Real ps, worker and chief processes on this machine's loopback."""

import os
import re
import secrets
import subprocess

from support.commands import COMMAND, flags, wait_until
from trainshed.engine.cluster.topology import free_port

KEY = secrets.token_hex(32)


class Task:
    def __init__(self, log, command, env):
        self._log, self._command, self._env = log, command, os.environ | env
        self._seen = 0
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=self._env)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    def expect(self, pattern):
        """Waits for a match that comes after the last one."""

        def found():
            ended = self.process.poll() is not None
            match = re.compile(pattern).search(self.output, self._seen)
            assert match or not ended, f"ended without {pattern!r}:\n{self.output}"
            return match

        self._seen = wait_until(found, pattern).end()

    def ends_with(self, code):
        assert self.process.wait(600) == code, self.output
        assert "Traceback" not in self.output, self.output


class Tasks:
    def __init__(self, folder):
        self._folder, self._started = folder, []
        self.address = {}
        while len(set(self.address.values())) < 4:
            self.address = {
                name: f"127.0.0.1:{free_port()}" for name in ("chief", "ps0", "worker0", "worker1")
            }
        workers = f"{self.address['worker0']},{self.address['worker1']}"
        self.flags = {"chief": self.address["chief"], "ps": self.address["ps0"], "workers": workers}

    def start(self, *arguments, env=None, enter=(), python=COMMAND[:1], **options):
        """`enter` goes before the command, to run it in another network."""
        log = self._folder / f"task-{len(self._started)}.log"
        command = [*enter, *python, *COMMAND[1:], *arguments, *flags(options)]
        self._started.append(Task(log, command, env or {}))
        return self._started[-1]

    def serve(self, name, **options):
        place = {"role": name[:-1], "index": name[-1], "port": self.address[name].split(":")[1]}
        return self.start("serve", **place, **{"threads": 2} | options)

    def close(self):
        for task in self._started:
            task.kill()
