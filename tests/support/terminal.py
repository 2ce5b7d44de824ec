"""Runs a command as a person at a terminal would."""

import os
import pty
import subprocess
from contextlib import suppress


def on_a_terminal(command, **variables):
    """All that it showed, escape sequences included."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=os.environ | variables):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while more := terminal.read(4096):  # until the command has ended
                shown += more
    return shown.decode()
