"""The controller's handle on one worker process: requests, limits and its end."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from gradharness.core import limits
from gradharness.core.result import Status, fields_of

_START = Path(__file__).parent.parent / "worker" / "process" / "start.py"
_POLL_SECONDS = 0.1


class Stopped(Exception):
    """The run is being shut down."""


@dataclass
class WorkerLost(Exception):
    """The worker died, or was killed for passing a limit."""

    status: Status
    cause: str
    # What it last said it was running, and the end of what it printed.
    stage: dict[str, Any]
    output: str


class Worker:
    def __init__(
        self,
        pid: int,
        channel: socket.socket,
        output: int,
        reap: Callable[[], int],
        stop: threading.Event,
    ) -> None:
        self._pid = pid
        self._channel = channel
        self._output = output
        self._reap = reap
        self._stop = stop
        # A parent is shared by all threads, and takes one request at a time.
        self._lock = threading.RLock()
        self._exit_code: int | None = None
        # What it last said it was running. A task that waits for kernels takes several requests.
        self._stage: dict[str, Any] = {}

    @classmethod
    def spawn(
        cls, python: str, environ: Mapping[str, str], stop: threading.Event, module: str
    ) -> Worker:
        """On Linux the worker dies with the thread that calls this."""
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        try:
            process = subprocess.Popen(
                [python, _START, module, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                pass_fds=[theirs.fileno()],
                env=environ,
                # Ctrl-C goes to the controller alone, which then ends each group itself.
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            os.close(reading)
            raise WorkerLost(Status.CRASH, f"cannot be run: {error.strerror}", {}, "") from error
        finally:
            theirs.close()
            os.close(writing)
        return cls(process.pid, ours, reading, process.wait, stop)

    def fork(self) -> Worker:
        ours, theirs = socket.socketpair()
        reading, writing = os.pipe()
        try:
            pid = self.ask({"do": "fork"}, descriptors=[theirs.fileno(), writing])["pid"]
        except BaseException:
            ours.close()
            os.close(reading)
            raise
        finally:
            theirs.close()
            os.close(writing)
        return Worker(pid, ours, reading, lambda: self._reap_child(pid), self._stop)

    def ask(
        self,
        request: dict[str, Any],
        *,
        timeout: float = limits.STARTUP_SECONDS,
        memory: float | None = None,
        descriptors: Sequence[int] = (),
    ) -> dict[str, Any]:
        text = json.dumps(request, default=fields_of).encode() + b"\n"
        with self._lock:
            if self._exit_code is not None:
                raise WorkerLost(Status.CRASH, _describe_exit(self._exit_code), {}, "")
            if "do" in request:
                self._stage = {}
            # If it has died, waiting for the reply finds out how.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                sent = socket.send_fds(self._channel, [text], descriptors) if descriptors else 0
                self._channel.sendall(text[sent:])
            return self._await_reply(timeout, memory)

    @property
    def alive(self) -> bool:
        return self._exit_code is None

    def close(self) -> int:
        """Kills the worker and all that it started, and returns its exit code."""
        with self._lock:
            if self._exit_code is None:
                # The pid is still ours: its parent reaps it only below.
                for process in self._family():
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._pid, signal.SIGKILL)
                self._exit_code = self._reap()
                self._channel.close()
                os.close(self._output)
            return self._exit_code

    def _await_reply(self, timeout: float, memory: float | None) -> dict[str, Any]:
        started = checked = time.monotonic()
        received, tail, printed = b"", b"", 0

        def lost(status: Status, cause: str = "") -> WorkerLost:
            code = self.close()
            output = tail.decode(errors="replace").strip()
            return WorkerLost(status, cause or _describe_exit(code), self._stage, output)

        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            selector.register(self._channel, selectors.EVENT_READ)
            while not self._stop.is_set():
                ready = [key.fileobj for key, _ in selector.select(_POLL_SECONDS)]
                if self._output in ready:
                    if not (chunk := os.read(self._output, limits.MIB)):
                        selector.unregister(self._output)
                    tail, printed = (
                        (tail + chunk)[-limits.KEPT_OUTPUT_BYTES :],
                        printed + len(chunk),
                    )
                if self._channel in ready:
                    if not (chunk := self._receive()):
                        raise lost(Status.CRASH)
                    *lines, received = (received + chunk).split(b"\n")
                    for message in map(json.loads, lines):
                        if "stage" not in message:
                            return dict(message)
                        self._stage |= message["stage"]
                if printed > limits.OUTPUT_BYTES:
                    tail, limit = b"", limits.OUTPUT_BYTES // limits.MIB
                    raise lost(Status.CRASH, f"printed more than the limit of {limit} MiB")
                if (now := time.monotonic()) - started > timeout:
                    raise lost(Status.TIMEOUT, f"did not finish in {timeout:g} s (--timeout)")
                if now - checked >= _POLL_SECONDS:
                    checked = now
                    if not ready and self._has_died():
                        raise lost(Status.CRASH)
                    if memory and self._largest_memory() > memory * limits.GIB:
                        raise lost(Status.CRASH, f"used more than {memory:g} GiB (--memory)")
        raise Stopped

    def _receive(self) -> bytes:
        try:
            return self._channel.recv(limits.MIB)
        except ConnectionResetError:
            return b""

    def _has_died(self) -> bool:
        """A process that the case started can hold the socket open after the worker's death."""
        try:
            return psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def _family(self) -> list[psutil.Process]:
        try:
            process = psutil.Process(self._pid)
            return [process, *(process.children(recursive=True) if self._may_be_parent() else ())]
        except psutil.Error:
            return []

    def _may_be_parent(self) -> bool:
        """Linux can say so at once, where psutil reads every process on the machine."""
        try:
            threads = Path(f"/proc/{self._pid}/task").iterdir()
            return any((thread / "children").read_bytes() for thread in threads)
        except OSError:
            return True

    def _largest_memory(self) -> int:
        """Not the sum, which would count the pages that forks share once for each of them."""
        sizes = [0]
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                sizes.append(process.memory_info().rss)
        return max(sizes)

    def _reap_child(self, pid: int) -> int:
        try:
            return int(self.ask({"do": "reap", "pid": pid})["code"])
        except (WorkerLost, Stopped):  # the parent is gone or going, and its children with it
            return -signal.SIGKILL


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    return f"was killed by {name}"
