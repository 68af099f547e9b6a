"""Ctrl-C and SIGTERM end the work, but never the clearing up or the writing of the report."""

import signal

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Those that the shell has told this process to ignore, as it does a job in the background.
_IGNORED_AT_FIRST = [number for number in _SIGNALS if signal.getsignal(number) == signal.SIG_IGN]


def raise_once() -> None:
    for number in _SIGNALS:
        signal.signal(number, _interrupt)


def as_inherited() -> None:
    """For a child that is to start as this process did."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN if number in _IGNORED_AT_FIRST else signal.SIG_DFL)


def ignore() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    ignore()
    raise KeyboardInterrupt
