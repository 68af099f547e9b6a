"""A progress bar on a terminal, and plain lines in a log."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

_SECONDS_BETWEEN_LINES = 15

Item = TypeVar("Item")


_silent = contextvars.ContextVar("silent", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def is_silent() -> bool:
    return _silent.get()


def say(line: str) -> None:
    """In one write, since it may come from any thread."""
    print(f"{line}\n", end="", file=sys.stderr, flush=True)


def track(stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    if not total or _silent.get():
        return iter(items)
    return (_bar if sys.stderr.isatty() else _lines)(stage, items, total)


def _bar(stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as progress:
        task = progress.add_task(f"{stage:<10}", total=total)
        for item in items:
            progress.advance(task)
            yield item


def _lines(stage: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    started = printed = time.monotonic()
    say(f"{stage}: 0 of {total}")
    for done, item in enumerate(items, 1):
        now = time.monotonic()
        if done == total or now - printed >= _SECONDS_BETWEEN_LINES:
            say(f"{stage}: {done} of {total} in {now - started:.0f} s")
            printed = now
        yield item
