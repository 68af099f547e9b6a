"""Stops a check before it takes the last of the memory, since Linux would then kill the program."""

import contextlib
import ctypes
import functools
import mmap
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from gradharness.core.limits import MIB
from gradharness.watch.eager.threads import NO_ROOM, stop
from gradharness.worker.state.snapshot import has_storage

# Left for the program's other threads, and for the temporaries inside a kernel.
_RESERVE = 512 * MIB
# Asking the system takes a fifth of a millisecond, so it is asked once for this many bytes.
_STEP = 64 * MIB
_HUGE = 4 * MIB
# For each version of control groups: where it is mounted, and its files for the limit and the use.
_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}

_unasked = 0


def claim(size: int) -> None:
    """Before that many bytes of the host's memory are taken. A full GPU only raises an error."""
    global _unasked
    _unasked += size
    if _unasked < _STEP:
        return
    _unasked, guard = 0, sys.getprofile()
    sys.setprofile(None)  # which would stop us from reading files
    try:
        room = available()
    finally:
        sys.setprofile(guard)
    if size > room - _RESERVE:
        stop(NO_ROOM)


def copy_of(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    dtype = dtype or tensor.dtype
    if type(tensor) is not torch.Tensor or not has_storage(tensor) or tensor.is_quantized:
        return tensor.to(dtype, copy=True)
    return _prepared(torch.empty_like(tensor, dtype=dtype)).copy_(tensor)


def empty(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return _prepared(torch.empty(shape, dtype=dtype, device=device))


def give_back() -> None:
    """What a thread has freed stays with the process, where the program's threads cannot use it."""
    if hasattr(_libc(), "malloc_trim"):
        _libc().malloc_trim(0)


def _prepared(untouched: torch.Tensor) -> torch.Tensor:
    """A large one gets huge pages, which Linux fills ten times as fast as ordinary ones."""
    if untouched.is_cpu:
        claim(size := untouched.nbytes)
        if size >= _HUGE and sys.platform == "linux":
            start = untouched.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
            _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return untouched


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def available() -> int:
    rooms = [psutil.virtual_memory().available, *_in_control_groups()]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        rooms.append(limit - psutil.Process().memory_info().vms)
    return int(min(rooms))


def _in_control_groups() -> Iterator[int]:
    """As a container or a Slurm job has them."""
    own = Path("/proc/self/cgroup")
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _GROUPS:
            continue
        mount, *files = _GROUPS[controller]
        for group in (Path(path), *Path(path).parents):
            folder = Path(f"{mount}{group}")
            with contextlib.suppress(OSError, ValueError):  # it has no limit
                limit, used = (int((folder / name).read_text()) for name in files)
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # The use includes cached files, which the kernel drops when it needs to.
                yield limit - used + int(counts.get("total_inactive_file", counts["inactive_file"]))
