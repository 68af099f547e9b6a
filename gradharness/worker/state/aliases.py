"""Which tensors are one object, and which share memory."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import torch

from gradharness.worker.state.snapshot import has_storage

SAME, SHARED = "one object", "shared memory"

# Each tensor is set beside this many of those that start after it, so that the work stays linear.
_NEIGHBOURS = 32
# Up to this many bytes, two strided views are tested element by element, since they may interleave.
_EXACT_BYTES = 1 << 24


def aliases(named: Iterable[tuple[str, torch.Tensor]]) -> dict[tuple[str, str], str]:
    """Each pair is in the order of its names."""
    by_storage = defaultdict(list)
    for name, tensor in named:
        # Private, in 2.6 and later: unlike its address, it tells storages apart after a resize.
        storage = tensor.untyped_storage()._cdata if has_storage(tensor) else -id(tensor)
        by_storage[storage].append((name, tensor))
    found = {}
    for group in (group for group in by_storage.values() if len(group) > 1):
        spans = sorted((span(tensor), name, tensor) for name, tensor in dict(group).items())
        for at, ((_, end), name, tensor) in enumerate(spans):
            later = spans[at + 1 : at + 1 + _NEIGHBOURS]
            for _, other_name, other in itertools.takewhile(lambda s: s[0][0] < end, later):  # noqa: B023
                if tensor is other or _overlap(tensor, other):
                    first, second = sorted((name, other_name))
                    found[first, second] = SAME if tensor is other else SHARED
    return found


def span(tensor: torch.Tensor) -> tuple[int, int]:
    """Its first byte in its storage, and the one after its last."""
    if not has_storage(tensor):
        return 0, 1
    start, size = int(tensor.storage_offset()), tensor.element_size()
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start * size, (start + (last + 1) * bool(tensor.numel())) * size


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Of two whose spans meet."""
    (start, end), (other_start, other_end) = span(first), span(second)
    if not second.numel():
        return False
    if start == other_start or first.is_contiguous() or max(end, other_end) > _EXACT_BYTES:
        return True
    marks = torch.zeros(max(end, other_end), dtype=torch.bool)

    def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
        size = tensor.element_size()
        strides = [stride * size for stride in tensor.stride()]
        return marks.as_strided([*tensor.shape, size], [*strides, 1], span(tensor)[0])

    bytes_of(first).fill_(True)
    return bool(bytes_of(second).any())
