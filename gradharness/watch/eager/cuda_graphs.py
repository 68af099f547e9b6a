"""What a check must know of the program's CUDA graphs.

Their outputs lie in a pool of their own, which a later run writes over. That includes the `.grad`
of each weight, from a compiled backward until the program next clears it.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch

from gradharness.worker.runners.cudagraphs import OVERWRITTEN
from gradharness.worker.state.snapshot import has_storage

CAPTURING = "a CUDA graph is being captured"


def is_capturing() -> bool:
    """A check's kernels would then go into the graph, and a wait for one would end the capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def may_be_in_use() -> bool:
    return "torch._inductor.cudagraph_trees" in sys.modules and torch.cuda.is_initialized()


def is_invalidated(tensor: torch.Tensor) -> bool:
    """As torch leaves an output of a warm-up or a recording. A replay's is just overwritten."""
    try:
        if has_storage(tensor):
            tensor.untyped_storage().data_ptr()
    except RuntimeError as error:
        return OVERWRITTEN.fits(error, "call")
    return False


def in_pools() -> Callable[[torch.Tensor], bool]:
    """A test for a tensor that lies in the pool of a graph, or that once did."""
    if not may_be_in_use():
        return lambda _: False
    pools = [
        range(segment["address"], segment["address"] + segment["total_size"])
        for segment in torch.cuda.memory_snapshot()
        if any(segment["segment_pool_id"])
    ]

    def is_in_one(tensor: torch.Tensor) -> bool:
        if is_invalidated(tensor):
            return True
        return has_storage(tensor) and any(tensor.data_ptr() in pool for pool in pools)

    return is_in_one


def keep_cotangents(outputs: Any) -> None:
    """Has the backward of a graph's outputs hold what it is sent until it ends, checked or not.

    Autograd does so for any node with a hook, as the nodes of a checked call have. If a cotangent
    was freed sooner when the backward was recorded, torch would refuse the replay with an error.
    """
    if not (may_be_in_use() and isinstance(outputs, list | tuple)):
        return
    with torch._C.DisableTorchFunction():
        for node in {output.grad_fn for output in outputs if isinstance(output, torch.Tensor)}:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                node.register_hook(_nothing)


def _nothing(*_: object) -> None:
    pass
