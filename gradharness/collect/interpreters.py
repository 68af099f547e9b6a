"""Runs a module of gradharness in the interpreter of a tested torch, to read torch's tables."""

import os
import shutil
import subprocess
from pathlib import Path

from gradharness.core.errors import InputError

_START = Path(__file__).parents[1] / "worker" / "process" / "start.py"


def executable(argument: str) -> str:
    """Of `[LABEL=]EXE`."""
    paths = (os.path.expanduser(path) for path in (argument, argument.partition("=")[2]))
    if found := next(filter(None, map(shutil.which, paths)), None):
        return os.path.abspath(found)
    raise InputError(
        f"--python {argument}: that is not an executable file. "
        "Name an environment's interpreter, such as .venv/bin/python."
    )


def run(python: str, module: str, *arguments: object, timeout: float | None = None) -> str:
    """Gives how it ended, for the caller to report if the module wrote no answer."""
    try:
        done = subprocess.run(
            [python, "-B", _START, module, *map(str, arguments)],
            env=os.environ | {"PYTHONHASHSEED": "0", "CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    last_line = done.stderr.strip().rpartition("\n")[2][:300]
    return f"it ended with status {done.returncode} ({last_line})"
