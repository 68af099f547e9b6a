"""Observes one side in a process of its own.

A case file can import modules, register operators or set globals. None of that can be undone, so
only a separate process keeps eager and the runner from sharing it.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import IO, NoReturn

from gradharness.core.case import WatchedCase
from gradharness.core.errors import InvalidCase
from gradharness.worker.compare.aspects import ASPECTS
from gradharness.worker.observe.run import observe
from gradharness.worker.observe.side import Side, SideLost, Transcript, Unfit
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.forking import reap
from gradharness.worker.process.lifetime import bind_to_parent
from gradharness.worker.process.settings import build_kernels_in_parallel, configure
from gradharness.worker.state.spill import release_pages


class InternalError(Exception):
    """gradharness failed in a side's process. The message is the traceback."""


def observe_here(side: Side, channel: Channel) -> Transcript:
    observers = {aspect.name: aspect.observe for aspect in ASPECTS if aspect.observe}
    ours = side.measures_rounding and not side.case.shares_process
    return observe(side, observers, (lambda **_: None) if ours else channel.announce)


def observe_isolated(side: Side, channel: Channel, forks: bool) -> Transcript:
    release_pages()  # a comparison may be waiting for this side, with two large tensors loaded
    with tempfile.TemporaryFile() as exchange:
        code = (_forked if forks else _spawned)(side, channel, exchange)
        exchange.seek(0)
        try:
            answer = pickle.load(exchange)
        except (EOFError, pickle.UnpicklingError):
            if side.measures_rounding:
                raise SideLost from None
            _die_alike(code)
    channel.announce(runner="")
    if isinstance(answer, Exception):
        raise answer
    assert isinstance(answer, Transcript)
    return answer


def main(requests: str, descriptor: str) -> None:
    """Where a spawned side starts."""
    configure()
    side = pickle.load(sys.stdin.buffer)
    _answer(side, Channel(int(requests)), os.fdopen(int(descriptor), "wb"))


def _forked(side: Side, channel: Channel, exchange: IO[bytes]) -> int:
    if not (pid := os.fork()):
        bind_to_parent()
        if isinstance(side.case, WatchedCase):
            build_kernels_in_parallel()
        _answer(side, channel, exchange)
    return reap(pid)


def _spawned(side: Side, channel: Channel, exchange: IO[bytes]) -> int:
    descriptors = [channel.socket.fileno(), exchange.fileno()]
    command = [
        sys.executable,
        str(Path(__file__).with_name("start.py")),
        "isolated",
        *map(str, descriptors),
    ]
    passed = descriptors if side.spill is None else [*descriptors, side.spill]
    return subprocess.run(command, input=pickle.dumps(side), pass_fds=passed).returncode


def _answer(side: Side, channel: Channel, exchange: IO[bytes]) -> NoReturn:
    try:
        try:
            answer: Transcript | Exception = observe_here(side, channel)
        except (InvalidCase, Unfit) as error:
            answer = error
        except Exception:  # noqa: BLE001 - all that the case and the compiler raise is recorded
            answer = InternalError(traceback.format_exc())
        pickle.dump(answer, exchange)
        exchange.flush()
    except BaseException:  # noqa: BLE001 - a fork must never return into its parent's code
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _die_alike(code: int) -> NoReturn:
    """Ends this process as the side's ended, so that the controller sees one kind of crash."""
    if code < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
