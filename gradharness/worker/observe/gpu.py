"""What a worker does about its GPU. On a CPU all of it does nothing."""

import contextlib
import gc
import os

import torch

from gradharness.core.conventions import GPU_INDEX_VARIABLE, GPU_SHARE_VARIABLE
from gradharness.core.text import headline
from gradharness.worker.state.failure import describe

PROBE = "torch.cuda.synchronize()"


class LostInEager(Exception):
    """Eager has caused a sticky error, in the process that the compiler was to run in too."""


def free_memory(only: int | None) -> dict[str, int]:
    """In bytes, for each GPU that this process can see, by its name in CUDA_VISIBLE_DEVICES.

    Asking a GPU makes a context on it, so with `only` the others are not asked, and have 0.
    """
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else map(str, range(count))
    free = {}
    for index, name in enumerate(map(str.strip, names)):
        free[name] = 0
        # One that is full, or that another process has to itself, refuses the context.
        with contextlib.suppress(RuntimeError):
            if only == index or only not in range(count):
                free[name] = torch.cuda.mem_get_info(index)[0]
    return free


def start() -> None:
    """Holds the process to its GPU and its share, so that one case cannot starve another."""
    torch.cuda.set_device(int(os.environ.get(GPU_INDEX_VARIABLE, "0")))
    torch.cuda.init()
    if share := os.environ.get(GPU_SHARE_VARIABLE):
        _, total = torch.cuda.mem_get_info()
        torch.cuda.set_per_process_memory_fraction(min(1.0, int(share) / total))


def release() -> None:
    """Gives back what the last case used, since the worker may now stand idle."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def wait() -> None:
    """Kernels fail after their launch has returned, and the error belongs to this step."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def fault() -> str:
    """The error that every later use of the device will raise too, or nothing."""
    try:
        wait()
    except RuntimeError as error:
        return headline(describe(error))
    return ""
