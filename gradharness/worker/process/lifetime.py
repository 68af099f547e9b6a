"""Ties a worker's life to its parent's, so that even `kill -9` leaves nothing running."""

import ctypes
import resource
import signal
import sys

_PR_SET_PDEATHSIG = 1


def bind_to_parent() -> None:
    # Cases crash workers on purpose, and a core file of torch is gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    die_with_parent()


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
