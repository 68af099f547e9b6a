"""Shares the GPUs out among the CUDA workers."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from gradharness.core import conventions, limits


@dataclass(frozen=True)
class GpuSlot:
    """Room for one worker: a GPU as CUDA_VISIBLE_DEVICES names it, and bytes of its memory."""

    gpu: str
    memory: int

    @property
    def environ(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": self.gpu, conventions.GPU_SHARE_VARIABLE: str(self.memory)}


def share_out(free: Sequence[int], jobs: int, gib_each: float) -> list[GpuSlot]:
    """At most `jobs` slots, taken from the GPUs in turn, and no more on one than it has room for.

    A GPU with less than `gib_each` free gets no worker, unless no GPU has more.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(len(free))]
    room = [math.floor(size / (gib_each * limits.GIB)) for size in free]
    if free and not any(room):
        room[free.index(max(free))] = 1
    turns = [gpu for turn in range(jobs) for gpu in range(len(free)) if turn < room[gpu]][:jobs]
    return [GpuSlot(names[gpu].strip(), free[gpu] // turns.count(gpu)) for gpu in turns]
