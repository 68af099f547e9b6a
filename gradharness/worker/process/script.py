"""Runs a repro as a person would: saved to a file, in a process of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from gradharness.core import conventions, limits
from gradharness.core.result import Outcome, Status
from gradharness.core.task import RunScript
from gradharness.worker.process.lifetime import bind_to_parent

# Takes the script's command line, less the interpreter, and the descriptor for all that it prints.
# Gives a function that waits for its exit status.
Starter = Callable[[list[str], int], Callable[[], int]]


def in_new_interpreter(arguments: list[str], output: int) -> Callable[[], int]:
    return subprocess.Popen(
        [sys.executable, "-u", *arguments],
        env={k: v for k, v in os.environ.items() if k not in conventions.NOT_FOR_SCRIPTS},
        stdout=output,
        stderr=output,
        preexec_fn=bind_to_parent,
    ).wait


def run_script(script: RunScript, start: Starter = in_new_interpreter) -> Outcome:
    """Exit status 0 is `agree`, and 1 is `mismatch`. The detail is the end of what it printed."""
    with tempfile.TemporaryDirectory(prefix="gradharness-") as folder:
        (file := Path(folder, "repro.py")).write_text(script.source, "utf-8", "backslashreplace")
        reading, writing = os.pipe()
        wait = start([str(file), *script.arguments], writing)
        os.close(writing)
        tail = b""
        while chunk := os.read(reading, limits.MIB):
            os.write(1, chunk)  # where the controller holds it to the limit
            tail = (tail + chunk)[-limits.KEPT_OUTPUT_BYTES :]
        os.close(reading)
        status = {0: Status.AGREE, 1: Status.MISMATCH}.get(wait(), Status.ERROR)
    return Outcome(status, tail.decode(errors="replace").replace(folder + os.sep, "").strip())
