"""What a worker does about its GPU. On a CPU all of it does nothing."""

import gc
import os

import torch

from gradharness.core.conventions import GPU_SHARE_VARIABLE
from gradharness.core.text import headline
from gradharness.worker.state.failure import describe

PROBE = "torch.cuda.synchronize()"


def free_memory() -> list[int]:
    """In bytes, for each GPU that this process can see."""
    return [torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count())]


def start() -> None:
    """Holds the process to its share, so that one case cannot starve another worker's."""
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
