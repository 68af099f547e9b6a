"""Follows the Python of an eager run, and stops it before it touches the world outside its copies.

It is a profile function, which Python calls before each function, those written in C too.
"""

import contextlib
import gc
import io
import logging
import re
import sys
import time
import types
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from gradharness.core import limits
from gradharness.live.code import global_names
from gradharness.watch.eager import draws, threads
from gradharness.watch.eager.undoing import Undo
from gradharness.worker.state.watched import code_names, is_library

# Modules of C that reach outside the process, each with its functions that only read.
_OUTSIDE = {
    "posix": {"fspath", "getpid", "getppid", "getcwd", "stat", "lstat", "_path_normpath"},
    "torch._C._distributed_c10d": {"rank", "size", "name"},
    **dict.fromkeys(("io", "_io", "_socket", "_ssl", "select", "fcntl", "mmap"), frozenset()),
    **dict.fromkeys(("_queue", "_signal", "sqlite3", "_sqlite3", "_posixsubprocess"), frozenset()),
}
# In any other module of C, a function with such a name is taken to do so.
_WRITERS = re.compile(r"^(sleep|input|start_new_thread|tofile|imwrite|serialize_file|save|write)$")
# Modules of Python that hand work to someone else, or keep what they are given.
_HANDING_ON = (
    *("queue.", "multiprocessing.", "concurrent.", "asyncio.", "subprocess.", "atexit."),
    *("threading.", "torch.serialization.", "matplotlib.", "tqdm."),
)
_ONLY_ASKING = ("current_thread", "main_thread", "name", "ident", "daemon")
_STREAMS = ("stdout", "stderr", "__stdout__", "__stderr__")


class Guard:
    def __init__(self, copied_globals: set[int], loan: draws.Loan) -> None:
        self._copied, self._loan = copied_globals, loan
        self._deadline = time.monotonic() + limits.REFERENCE_SECONDS
        # The code and the functions of C that have been found harmless.
        self._passed: dict[object, object] = {}
        self._undo = Undo()
        # Why eager may rightly give something else than the program's call did.
        self.doubt = ""
        self.backwards = 0

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with _muted(), _without_collector():
            sys.setprofile(self._before)
            try:
                yield
            finally:
                sys.settrace(None)
                sys.setprofile(None)
                if self._undo.run():
                    self.doubt = "it changes state that could not be copied"

    def _before(self, frame: types.FrameType, event: str, function: Any) -> None:
        if event == "call":
            if (id(frame.f_code), id(frame.f_globals)) not in self._passed:
                self._stop_if(self._in_python(frame), frame)
            elif threads.cancelled.is_set() or time.monotonic() > self._deadline:
                self._deadline = float("inf")
                self._stop_if("eager was interrupted, or took too long", frame)
        elif event == "c_call":
            key = function.__qualname__, getattr(function, "__module__", None)
            if key not in self._passed:
                self._stop_if(self._in_c(function, key), frame)

    def _stop_if(self, reason: str, frame: types.FrameType) -> None:
        if not reason:
            return
        # Python drops a profile function that raises, and `finally` blocks would run unguarded.
        frame.f_trace = self._guard_again
        if frame.f_back:
            frame.f_back.f_trace = self._guard_again
        if reason.startswith("it waits") or not _is_importing(frame):
            sys.settrace(self._guard_again)
            threads.stop(reason)

    def _guard_again(self, *_: object) -> None:
        sys.setprofile(self._before)

    def _in_c(self, function: Any, key: object) -> str:
        owner, name = getattr(function, "__self__", None), function.__name__
        module = getattr(function, "__module__", None) or type(owner).__module__
        if isinstance(owner, io.StringIO | io.BytesIO):  # made by this run, since none is copied
            return ""
        if name not in _OUTSIDE.get(module, {name}) or _WRITERS.match(name):
            return f"it calls {name}(), which reaches outside the function"
        if name == "run_backward":
            self.backwards += 1
            return ""
        if isinstance(owner, torch.Generator):
            self._loan.take(draws.TORCH)
        elif module in ("random", "_random"):
            self._loan.take(draws.PYTHON)
        elif module == "time" or getattr(owner, "__module__", "") == "datetime":
            self.doubt = "it reads the clock"
        elif name == "_profiler_enabled":  # which it is for each thread apart
            self.doubt = "it asks whether the profiler is on"
        self._passed[key] = None
        return ""

    def _in_python(self, frame: types.FrameType) -> str:
        code, names = frame.f_code, frame.f_globals
        module = str(names.get("__name__"))
        if f"{module}.".startswith(_HANDING_ON) and code.co_name not in _ONLY_ASKING:
            return f"it uses {module}, which reaches outside the function"
        if (module, code.co_name) == ("torch", "compile"):
            return threads.COMPILES
        if code.co_name == "_lock_unlock_module":
            return "it waits for a module that the program is still importing"
        if not is_library(module):
            named = [names[name] for name in global_names(code) if name in names]
            if "random" in code_names(code) or draws.has_generator_of_python(named):
                self._loan.take(draws.PYTHON)
            if not _is_importing(frame):
                self._undo.note(frame, id(names) in self._copied)
        self._passed[id(code), id(names)] = code, names
        return ""


def _is_importing(frame: types.FrameType | None) -> bool:
    """An import reads files, and one that was stopped halfway would stay so for the program."""
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


class _Muted:
    """A stream, or a pattern for warnings, that tells our threads from the program's."""

    def __init__(self, stream: Any = None) -> None:
        self._stream = stream

    def match(self, _: str) -> bool:
        return threads.here.is_ours

    def write(self, text: str) -> int:
        return len(text) if threads.here.is_ours else int(self._stream.write(text))

    def flush(self) -> None:
        if not threads.here.is_ours:
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    log = logging.Logger._log

    def logging_unless_ours(*args: Any, **kwargs: Any) -> None:
        if not threads.here.is_ours:
            log(*args, **kwargs)

    # Not `catch_warnings`, after which each warning that was shown once would be shown again.
    filters: Any = warnings.filters
    filters.insert(0, ours := ("ignore", _Muted(), Warning, None, 0))
    streams: dict[str, Any] = {name: _Muted(getattr(sys, name)) for name in _STREAMS}
    try:
        with (
            mock.patch.object(logging.Logger, "_log", logging_unless_ours),
            mock.patch.multiple(sys, **streams),
        ):
            yield
    finally:
        filters[:] = [each for each in filters if each is not ours]


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """It would run the finalisers of the program's objects here, where they would be stopped."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
