"""Ctrl-C and SIGTERM end the work, but never the clearing up or the writing of the report."""

import signal

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def raise_once() -> None:
    for number in _SIGNALS:
        signal.signal(number, _interrupt)


def ignore() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    ignore()
    raise KeyboardInterrupt
