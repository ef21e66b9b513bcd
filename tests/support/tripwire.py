"""Runs the real command line, and sends it a real signal at a chosen moment.

python tripwire.py SIGNAL log REGEX ARGS...   once a line that matches has been logged
python tripwire.py SIGNAL disk N ARGS...      before the Nth write, rename or delete of a save
"""

import itertools
import logging
import os
import re
import signal
import sys
import time

from trainshed.cli.main import main

name, kind, moment = sys.argv[1:4]
del sys.argv[1:4]
unsent = [signal.Signals[name]]
operations = itertools.count(1)


def trip():
    if unsent:
        os.kill(os.getpid(), unsent.pop())
        time.sleep(0.2)  # lets the process hear it before a short run can end


class OnLog(logging.Handler):
    def emit(self, record):
        if re.search(moment, record.getMessage()):
            trip()


def on_disk(event, arguments):
    writes = event == "open" and "w" in str(arguments[1])
    changes = writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
    in_a_save = changes and re.search(r"step-|partial-old|\.safetensors$", str(arguments[0]))
    if in_a_save and next(operations) == int(moment):
        trip()


if kind == "log":
    logging.getLogger("trainshed").addHandler(OnLog())
else:
    sys.addaudithook(on_disk)
main()
