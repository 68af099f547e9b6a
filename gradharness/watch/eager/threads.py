"""A check's work runs on a thread of its own, while the program's thread waits.

A new thread has none of the program's saved-tensor hooks, dispatch modes or dynamo callbacks, and
whatever it leaks ends with it. Python runs signal handlers on the main thread only, so the
program's own handlers run as usual, and their exceptions are never taken for the check's.
"""

import contextvars
import os
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, TypeVar

import torch

from gradharness.core.text import headline
from gradharness.worker.state.failure import describe, is_out_of_memory

Answer = TypeVar("Answer")

NO_ROOM = "the check would not fit in memory"
COMPILES = "eager would have to compile a part of it, as it does torch.cond and flex_attention"


class EagerStopped(BaseException):
    """Eager may not go on. It is no Exception, so that the function's own handlers let it pass."""


class _Here(threading.local):
    is_ours = False
    # Why the run on this thread was stopped, in case the function catches that all the same.
    stopped = ""


here = _Here()
# Set while the program is on its way out of a wait, as after Ctrl-C.
cancelled = threading.Event()
_turn = threading.Lock()


def stop(reason: str) -> NoReturn:
    here.stopped = here.stopped or reason
    raise EagerStopped(reason)


def attempt(work: Callable[[], object]) -> str:
    """For the program's threads. Returns why the work failed, or nothing."""
    problems = []

    def in_turn() -> None:
        with _turn:
            try:
                work()
            except BaseException as error:  # noqa: BLE001 - none may reach the program
                problems.append(explain(error))

    try:
        on_new_thread(in_turn)
    except EagerStopped as error:
        return str(error)
    return "".join(problems)


def on_new_thread(work: Callable[[], Answer]) -> Answer:
    ended: Future[Answer] = Future()
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None

    def run() -> None:
        here.is_ours = True
        try:
            if stream is not None:
                torch.cuda.set_stream(stream)  # which also selects its device
            ended.set_result(work())
        except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
            ended.set_exception(error)

    thread = threading.Thread(
        None, contextvars.copy_context().run, "gradharness", [run], daemon=True
    )
    try:
        thread.start()
    except RuntimeError:
        raise EagerStopped(NO_ROOM) from None
    try:
        ended.exception()
    except BaseException:  # from a signal handler of the program's
        cancelled.set()
        thread.join()  # it may have the program's random state to put back
        cancelled.clear()
        raise
    thread.join()
    try:
        return ended.result()
    finally:
        # An error's frames would hold it in a cycle, and with it the program's tensors.
        ended = Future()


def explain(error: BaseException) -> str:
    if isinstance(error, EagerStopped):
        return str(error)
    if is_out_of_memory(error):
        return NO_ROOM
    last = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(last.filename)}:{last.lineno}"
    return f"the check failed at {place}: {headline(describe(error))}"


def _after_fork() -> None:
    global _turn
    _turn = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)
