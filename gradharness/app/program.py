"""Runs a watched program as a shell would. Each signal reaches it once, and it is never ended."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradharness.app import interrupts
from gradharness.core import conventions
from gradharness.core.result import fields_of
from gradharness.core.watch_log import Orders
from gradharness.worker.process.lifetime import die_with_parent

_STARTUP = Path(__file__).parent.parent / "watch" / "startup"
_SUSPENDING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# A signal does not say to whom else it was sent. So a bystander runs beside the program, with the
# same parent, group and arguments. If that has been sent the signal too, then so has the program:
# by a terminal, by Slurm or systemd, or by `pkill -f`. It is given a quarter of a second for that.
_BYSTANDER = """\
import signal, sys, time
for line in sys.stdin:
    number, end = int(line), time.monotonic() + 0.25
    while number not in signal.sigpending() and time.monotonic() < end:
        time.sleep(0.005)
    print(number in signal.sigpending() and signal.sigwait([number]) > 0, flush=True)
"""


@dataclass(frozen=True)
class ProgramEnding:
    # As a shell gives it.
    status: int
    # Whether it was told to end by someone who will not wait for long.
    was_terminated: bool


def run(arguments: Sequence[str], orders: Orders) -> ProgramEnding:
    environ = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.getenv("PYTHONPATH")])),
        conventions.WATCH_VARIABLE: json.dumps(orders, default=fields_of),
        conventions.PYTHON_VARIABLE: sys.prefix,
    }
    heard: set[int] = set()
    with _signals_held(heard) as mask, _bystander(arguments) as bystander:

        def as_from_a_shell() -> None:
            die_with_parent()  # SIGKILL cannot be passed on in any other way
            interrupts.as_inherited()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        program = subprocess.Popen(
            [sys.executable, *arguments], env=environ, close_fds=False, preexec_fn=as_from_a_shell
        )
        while program.poll() is None:
            number = signal.sigwait(signal.valid_signals())
            if number == signal.SIGCHLD:
                _suspend_with(program)
                continue
            heard.add(number)
            if not _has_reached(program, number, bystander):
                program.send_signal(number)
    code = program.returncode
    return ProgramEnding(
        128 - code if code < 0 else code, bool(heard & {signal.SIGTERM, signal.SIGHUP})
    )


@contextlib.contextmanager
def _signals_held(heard: set[int]) -> Iterator[set[int]]:
    """Gives the mask from before. Those that were the program's do not end the report either."""
    mask = set(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())))
    try:
        yield mask
    finally:
        while pending := signal.sigpending():
            heard.add(signal.sigwait(pending))
        kept = {signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, *_SUSPENDING}
        for number in {*heard, signal.SIGUSR1, signal.SIGUSR2} - kept:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextlib.contextmanager
def _bystander(arguments: Sequence[str]) -> Iterator["subprocess.Popen[str]"]:
    """It inherits the mask, so whatever it is sent stays pending. It ends when its input does."""
    command = [sys.executable, "-I", "-S", "-c", _BYSTANDER, *arguments]
    with (
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as made,
    ):
        yield made


def _has_reached(
    program: "subprocess.Popen[bytes]", number: int, bystander: "subprocess.Popen[str]"
) -> bool:
    assert bystander.stdin and bystander.stdout  # noqa: PT018
    try:
        print(int(number), file=bystander.stdin, flush=True)
        was_for_all = bystander.stdout.readline() == "True\n"
        return was_for_all and os.getpgid(program.pid) == os.getpgrp()
    except OSError:  # one of the two has ended
        return False


def _suspend_with(program: "subprocess.Popen[bytes]") -> None:
    """After Ctrl-Z, the shell takes the terminal back only once its own child has stopped."""
    with contextlib.suppress(ChildProcessError):
        stopped = os.waitid(os.P_PID, program.pid, os.WSTOPPED | os.WNOHANG)
        if stopped and stopped.si_status in _SUSPENDING:
            os.kill(os.getpid(), signal.SIGSTOP)
