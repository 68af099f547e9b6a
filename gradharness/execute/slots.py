"""Shares the GPUs out among the CUDA workers."""

from collections.abc import Mapping
from dataclasses import dataclass

from gradharness.core import conventions, limits

# Beside its idle workers, a slot has the one at work, and the interpreter that loads a case file.
_AT_WORK = 2


@dataclass(frozen=True)
class GpuSlot:
    """Room for one worker at work, and for the contexts of those that wait their turn."""

    # The GPUs that it sees, as CUDA_VISIBLE_DEVICES lists them, and which of those it uses.
    visible: str
    index: int
    # In bytes, for tensors.
    memory: int
    idle_workers: int

    @property
    def environ(self) -> dict[str, str]:
        return {
            "CUDA_VISIBLE_DEVICES": self.visible,
            conventions.GPU_INDEX_VARIABLE: str(self.index),
            conventions.GPU_SHARE_VARIABLE: str(self.memory),
        }


def share_out(
    free: Mapping[str, int], jobs: int, gib_each: float, only: int | None = None
) -> list[GpuSlot]:
    """At most `jobs` slots, taken from the GPUs in turn, and no more on one than it has room for.

    A GPU without room for one gets none, unless no GPU has more. A worker sees only its own GPU,
    so a case's "cuda:0" is that one. But objects that came from the GPU with the index `only` may
    name it, so then all slots are there, and the GPUs keep their numbers.
    """
    names, wanted = list(free), int(gib_each * limits.GIB)
    index = only if only is not None and only < len(names) else None
    usable = names if index is None else [names[index]]
    room = {name: free[name] // (wanted + _contexts(limits.IDLE_WORKERS)) for name in usable}
    if not any(room.values()):
        room[max(usable, key=free.__getitem__)] = 1
    turns = [name for turn in range(jobs) for name in usable if turn < room[name]][:jobs]
    slots = []
    for name in turns:
        size = free[name] // turns.count(name)
        spare = (size - wanted - _contexts(0)) // limits.CUDA_CONTEXT_BYTES
        # With none, each case would start an interpreter.
        idle = max(1, min(spare, limits.IDLE_WORKERS))
        # On a GPU that is nearly full, the contexts may still be smaller than is allowed for.
        memory = max(size - _contexts(idle), size // 4)
        slots.append(GpuSlot(name if index is None else ",".join(names), index or 0, memory, idle))
    return slots


def _contexts(idle_workers: int) -> int:
    return (idle_workers + _AT_WORK) * limits.CUDA_CONTEXT_BYTES
