"""Stops a check before it takes the last of the memory, since Linux would then kill the program."""

import contextlib
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from gradharness.core.limits import MIB
from gradharness.watch.eager.threads import NO_ROOM, stop

# Left for the program's other threads, and for the temporaries inside a kernel.
_RESERVE = 512 * MIB
# Asking the system takes a fifth of a millisecond, so it is asked once for this many bytes.
STEP = 32 * MIB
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
    if _unasked < STEP:
        return
    _unasked, guard = 0, sys.getprofile()
    sys.setprofile(None)  # which would stop us from reading files
    try:
        room = available()
    finally:
        sys.setprofile(guard)
    if size > room - _RESERVE:
        stop(NO_ROOM)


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
