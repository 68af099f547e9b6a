"""Runs a repro as a person would: saved to a file, in a new interpreter."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gradharness.core import limits
from gradharness.core.result import Outcome, Status
from gradharness.worker.process.lifetime import bind_to_parent

# What a worker is given and a person would not set, so that a script must not depend on it.
_NOT_INHERITED = ("TRITON_INTERPRET", "PYTHONHASHSEED")


def run_script(source: str, eagerly: bool) -> Outcome:
    """Exit status 0 is `agree`, and 1 is `mismatch`. The detail is the end of what it printed."""
    environ = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    with tempfile.TemporaryDirectory(prefix="gradharness-") as folder:
        (file := Path(folder, "repro.py")).write_bytes(source.encode(errors="backslashreplace"))
        with subprocess.Popen(
            [sys.executable, "-u", str(file), *["--eager"] * eagerly],
            env=environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=bind_to_parent,
        ) as process:
            assert process.stdout is not None
            tail = b""
            while chunk := os.read(process.stdout.fileno(), limits.MIB):
                os.write(1, chunk)  # where the controller holds it to the limit
                tail = (tail + chunk)[-limits.KEPT_OUTPUT_BYTES :]
    status = {0: Status.AGREE, 1: Status.MISMATCH}.get(process.returncode, Status.ERROR)
    return Outcome(status, tail.decode(errors="replace").replace(folder + os.sep, "").strip())
