"""Runs a watched program as a shell would, and leaves none of it behind if it is stopped."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from gradharness.core import conventions
from gradharness.worker.process.lifetime import die_with_parent

_STARTUP = Path(__file__).parent.parent / "watch" / "startup"
_POLL_SECONDS = 0.2
# After a signal: how long it may end by itself, if the same signal has reached it, and in all.
_FORWARD_SECONDS = 1.0
_GRACE_SECONDS = 20.0


@dataclass(frozen=True)
class Ending:
    # As a shell gives it.
    status: int
    was_terminated: bool


def run(arguments: Sequence[str], recordings: Path, stop_after: int | None) -> Ending:
    environ = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.getenv("PYTHONPATH")])),
        conventions.WATCH_VARIABLE: str(recordings),
        conventions.PYTHON_VARIABLE: sys.prefix,
        conventions.STOP_VARIABLE: str(stop_after or ""),
    }
    signals: list[int] = []
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda received, _: signals.append(received))
            stack.callback(signal.signal, number, before)
        program = subprocess.Popen(
            [sys.executable, *arguments], env=environ, close_fds=False, preexec_fn=die_with_parent
        )
        _wait(program, signals)
    code = program.returncode
    return Ending(128 - code if code < 0 else code, signal.SIGTERM in signals)


def _wait(program: "subprocess.Popen[bytes]", signals: list[int]) -> None:
    family: set[psutil.Process] = set()
    since, is_told = 0.0, False
    while program.poll() is None:
        with contextlib.suppress(psutil.Error):
            # While it lives, since its children are no longer known as that once it has died.
            family = {process for process in family if process.is_running()}
            family.update(psutil.Process(program.pid).children(recursive=True))
        if signals:
            since = since or time.monotonic()
            waited = time.monotonic() - since
            if len(signals) > 1 or waited > _GRACE_SECONDS:
                program.kill()
            elif not is_told and waited > _FORWARD_SECONDS and not _is_from_terminal(signals[0]):
                program.send_signal(signals[0])
                is_told = True
        with contextlib.suppress(subprocess.TimeoutExpired):
            program.wait(_POLL_SECONDS)
    # What a program leaves on purpose, when it ends well, is its own affair.
    for process in family if signals or program.returncode else ():
        with contextlib.suppress(psutil.Error):
            process.kill()


def _is_from_terminal(number: int) -> bool:
    """Ctrl-C goes to the program too, and a second would cut short its own clearing up."""
    try:
        return number == signal.SIGINT and os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except OSError:
        return False
