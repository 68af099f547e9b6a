"""Tensors as they were before a call, from which each eager run gets copies of its own."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from gradharness.watch.eager import cuda_graphs, memory
from gradharness.watch.eager.threads import stop
from gradharness.worker.state.aliases import span
from gradharness.worker.state.snapshot import contents, has_storage, version_of

# Makes the numbers of a copy from the saved ones. It is told whether those are the program's own
# memory, as they are for the weights that a call has left alone.
Copying = Callable[[torch.Tensor, bool], torch.Tensor]

# A copy keeps its place within this many bytes, since a kernel may be chosen by alignment.
_ALIGNMENT = 64
OVERWRITTEN = "it reaches an earlier output of a CUDA graph, which a later run has written over"


@dataclass(eq=False)
class _Block:
    """The part of one storage that some tensors lie in."""

    storage: torch.UntypedStorage
    start: int
    size: int
    # That of all its tensors, or uint8 if they have several.
    dtype: torch.dtype
    # None once it is known that the program's own storage still has the same bytes.
    kept: torch.Tensor | None = None

    def numbers(self) -> torch.Tensor:
        if self.kept is not None:
            return self.kept
        if self.storage.nbytes() < self.start + self.size:
            stop("its weights have been freed")
        empty, item = (
            torch.empty(0, dtype=self.dtype, device=self.storage.device),
            self.dtype.itemsize,
        )
        return empty.set_(self.storage, self.start // item, (self.size // item,), (1,))


class SavedTensor:
    """Holds neither the tensor nor its graph, so it keeps no activations alive."""

    def __init__(self, tensor: torch.Tensor, serial: int) -> None:
        self.serial = serial
        if torch.nn.parameter.is_lazy(tensor):
            stop("it has parameters that are not initialised yet")
        if cuda_graphs.is_invalidated(tensor):
            stop(OVERWRITTEN)
        self.version = version_of(tensor)
        self.is_parameter, self.is_gradient = isinstance(tensor, torch.nn.Parameter), False
        # Those of a subclass that wraps other tensors come with its clone.
        self.has_own_attributes = has_storage(tensor)
        self.device, self.elements = tensor.device, tensor.numel()
        self._cls, self._requires_grad = type(tensor), tensor.requires_grad
        self._is_leaf, self._is_inference = tensor.is_leaf, tensor.is_inference()
        self._views_a_leaf = tensor._base is not None and tensor._base.is_leaf
        self.block: _Block | None = None
        self._clone: torch.Tensor | None = None
        if not _is_plain(tensor):
            self._clone = memory.copy_of(tensor.detach())
        elif contents(tensor) is None:
            stop("it reaches a tensor whose memory has been freed")
        else:
            self._layout = _layout(tensor)
        # Filled in by whoever copies those: its attributes, its `.grad` and its hooks.
        self.attributes: dict[str, Any] = {}
        self.grad: SavedTensor | None = None
        self.hooks: list[tuple[str, Any]] = []

    def is_held_by(self, tensor: torch.Tensor) -> bool:
        """Whether that has these numbers."""
        if self.block is None:
            pair = self._clone is not None and contents(self._clone), contents(tensor)
        else:
            pair = self._in(self.block.numbers()), tensor.detach() if _is_plain(tensor) else None
        mine, theirs = pair
        if not (isinstance(mine, torch.Tensor) and isinstance(theirs, torch.Tensor)):
            return False
        if mine.is_sparse or contents(theirs) is None:
            return False
        return (mine.dtype, mine.device) == (theirs.dtype, theirs.device) and mine.equal(theirs)

    def restored(self, numbers_of: Callable[[_Block], torch.Tensor]) -> torch.Tensor:
        with torch.inference_mode(self._is_inference):
            if self.block is None:
                assert self._clone is not None
                data = memory.copy_of(self._clone)
            else:
                data = self._in(numbers_of(self.block))
            if not self._is_leaf:
                return self._on_the_tape(data)
            if self.block is not None and self._cls is not torch.Tensor:
                return torch.Tensor._make_subclass(self._cls, data, self._requires_grad)
            return data.requires_grad_(self._requires_grad)

    def _on_the_tape(self, data: torch.Tensor) -> torch.Tensor:
        """One new leaf stands for all that lay behind the original."""
        if self.block is None:
            return data.requires_grad_().clone()
        leaf = data.data.requires_grad_()
        # Neither of those may be written to. A `copy_` leaves it in the memory that it shares.
        is_view = self._views_a_leaf or 0 in data.stride()
        made = leaf.view_as(leaf) if is_view else data.copy_(leaf)
        return made if self._cls is torch.Tensor else made.as_subclass(self._cls)

    def _in(self, numbers: torch.Tensor) -> torch.Tensor:
        assert self.block is not None
        dtype, shape, strides, offset = self._layout
        offset -= self.block.start // dtype.itemsize
        dtype = numbers.dtype if self.block.dtype == dtype else dtype
        empty = torch.empty(0, dtype=dtype, device=self.device)
        offset += int(numbers.storage_offset()) * numbers.element_size() // dtype.itemsize
        return empty.set_(numbers.untyped_storage(), offset, shape, strides)


def readable_gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    gradient = tensor.grad if tensor.is_leaf else None
    return None if gradient is None or cuda_graphs.is_invalidated(gradient) else gradient


def keep_numbers(pairs: Iterable[tuple[torch.Tensor, SavedTensor]]) -> None:
    """Storage by storage, so that tensors which share memory still do. Of a batch that is a slice
    of a data set, only the slice is copied.
    """
    for sharing in _by_storage(pair for pair in pairs if _is_plain(pair[0])):
        spans = [span(tensor) for tensor, _ in sharing]
        start = min(first for first, _ in spans) // _ALIGNMENT * _ALIGNMENT
        dtypes = {tensor.dtype for tensor, _ in sharing}
        dtype = dtypes.pop() if len(dtypes) == 1 else torch.uint8
        storage = sharing[0][0].untyped_storage()
        end = min(max(last for _, last in spans), storage.nbytes())
        block = _Block(storage, min(start, end), max(0, end - start), dtype)
        block.kept = memory.copy_of(block.numbers())
        for _, saved in sharing:
            saved.block = block


def drop_unchanged(pairs: Iterable[tuple[torch.Tensor, SavedTensor]]) -> set[int]:
    """After the call. Returns the ids of the tensors that it changed.

    A weight that it left alone is read from the program from now on. So FSDP can free a block's
    weights after its forward, and they are there again for its backward.
    """
    changed: set[int] = set()
    needed: set[_Block | None] = set()
    blocks = set()
    for tensor, saved in pairs:
        blocks.add(block := saved.block)
        if cuda_graphs.is_invalidated(tensor):
            needed.add(block)
            continue
        if not saved.is_held_by(tensor):
            changed.add(id(tensor))
        has_moved = block and _is_plain(tensor) and tensor.untyped_storage() is not block.storage
        if id(tensor) in changed or has_moved or not saved.is_parameter:
            needed.add(block)
    for block in filter(None, blocks):
        if block in needed:
            block.storage = block.numbers().untyped_storage()  # so that the program's can be freed
        else:
            block.kept = None
    return changed


def own_copy(numbers: torch.Tensor, _: bool) -> torch.Tensor:
    return memory.copy_of(numbers)


def block_by_block(copying: Copying) -> Callable[[_Block], torch.Tensor]:
    """For `restored`, in one run."""

    @functools.cache
    def numbers_of(block: _Block) -> torch.Tensor:
        with torch.inference_mode(False):
            return copying(block.numbers(), block.kept is None)

    return numbers_of


def _by_storage(
    pairs: Iterable[tuple[torch.Tensor, SavedTensor]],
) -> Iterable[list[tuple[torch.Tensor, SavedTensor]]]:
    groups = defaultdict(list)
    for tensor, saved in pairs:
        # Private, in 2.6 and later: unlike its address, it tells empty storages apart.
        groups[tensor.untyped_storage()._cdata].append((tensor, saved))
    return groups.values()


def _is_plain(tensor: torch.Tensor) -> bool:
    if not has_storage(tensor):
        return False
    return not (tensor.is_quantized or tensor.is_meta or tensor.is_conj() or tensor.is_neg())


def _layout(tensor: torch.Tensor) -> tuple[torch.dtype, torch.Size, tuple[int, ...], int]:
    return tensor.dtype, tensor.shape, tensor.stride(), int(tensor.storage_offset())
