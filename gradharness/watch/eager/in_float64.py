"""Runs one operator in float64, whatever the dtypes of its inputs and whatever it is asked for."""

from collections.abc import Collection
from typing import Any

import torch

from gradharness.watch.eager import memory
from gradharness.worker.state import modes
from gradharness.worker.state.snapshot import has_storage

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
# They round nothing, and would have a whole table widened for a few of its rows.
_LOOK_UPS = ("embedding", "index_select")
# A matrix of more elements is never widened whole, and a product that large is kept in float32.
# That is one rounding, where eager has one for each term of the sum.
_BLOCK = 1 << 20


def run(func: Any, name: str, written: Collection[int], args: Any, kwargs: Any) -> Any:
    """`written` are the positions of the arguments that it writes to."""
    is_autograds = modes.in_backward() and not torch.is_grad_enabled()
    if name == "_to_copy" and is_autograds:  # a gradient must have the dtype of its weight
        return func(*args, **kwargs)
    if name == "embedding_dense_backward" and args[2] * args[0].shape[-1] > _BLOCK:
        return func(args[0].float(), *args[1:], **kwargs)
    if name in ("mm", "addmm") and not kwargs and _is_large(*args[-2:]):
        product = _in_blocks(args[-2], args[-1], may_be_narrow=is_autograds)
        return product if name == "mm" else product.add_(args[0])
    kept = {0} if name in _LOOK_UPS else written
    args = [value if at in kept else widened(value) for at, value in enumerate(args)]
    if kwargs.get("dtype") in _NARROW:
        kwargs = kwargs | {"dtype": torch.float64}
    result = func(*args, **kwargs)
    return result if written or not isinstance(result, torch.Tensor) else widened(result)


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype in _NARROW:
        return memory.copy_of(value, torch.float64)
    return list(map(widened, value)) if type(value) is list else value


def _is_large(left: torch.Tensor, right: torch.Tensor) -> bool:
    if not all(has_storage(each) and each.is_floating_point() for each in (left, right)):
        return False
    return max(left.numel(), right.numel(), len(left) * right.shape[1]) > _BLOCK


def _in_blocks(left: torch.Tensor, right: torch.Tensor, may_be_narrow: bool) -> torch.Tensor:
    """The product, with its longest dimension taken a piece at a time."""
    sizes = rows, inner, columns = *left.shape, right.shape[1]
    is_narrow = may_be_narrow and rows * columns > _BLOCK and inner < max(sizes)
    product = memory.empty(
        (rows, columns), torch.float32 if is_narrow else torch.float64, left.device
    )
    step = max(1, _BLOCK // max(1, sorted(sizes)[1]))
    pieces = [slice(start, start + step) for start in range(0, max(sizes), step)]
    if inner == max(sizes):
        product.zero_()
        for piece in pieces:
            product.addmm_(left[:, piece].double(), right[piece].double())
    elif rows == max(sizes):
        right = right.double()
        for piece in pieces:
            product[piece] = left[piece].double() @ right
    else:
        left = left.double()
        for piece in pieces:
            product[:, piece] = left @ right[:, piece].double()
    return product
