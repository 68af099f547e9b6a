"""Runs a case's opening imports once, in the process from which its sides are forked.

Importing transformers takes seconds, and a case is loaded four times or more on each runner.
"""

import gc
import os
from collections.abc import Sequence

import torch

from gradharness.worker.observe.randomness import draws_since, reseed
from gradharness.worker.state import modes


def preload(statements: Sequence[str]) -> bool:
    """Whether a fork of this process now loads the case as a fresh process would."""
    reseed(0)
    before = _condition()
    try:
        exec("\n".join(statements), {})
    except BaseException:  # noqa: BLE001 - the case's own load meets it again, and reports it
        return False
    gc.freeze()
    # What drew numbers here would leave the rest of the file other numbers to draw.
    return _condition() == before and not draws_since(0)


def _condition() -> object:
    # A thread that an import started would be missing from the forks.
    threads = len(os.listdir("/proc/self/task"))
    return threads, torch.get_num_threads(), modes.modes(), modes.internals()
