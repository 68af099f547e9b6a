"""A function, its arguments and all that they reach, as they were just before a call."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from gradharness.live.tensors import hooks_of
from gradharness.watch.eager import cuda_graphs, tensors, threads
from gradharness.watch.eager.objects import Copier
from gradharness.watch.eager.tensors import Copying, SavedTensor
from gradharness.worker.state.snapshot import has_storage, version_of


class Call(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Copy:
    call: Call
    # Each tensor in it with what it was made from; and the ids of its functions' globals.
    tensors: list[tuple[torch.Tensor, SavedTensor]]
    namespaces: set[int]


class SavedCall:
    def __init__(self, call: Call) -> None:
        self.originals: list[tuple[torch.Tensor, SavedTensor]] = []
        self._copier = Copier(functools.partial(_saving, self.originals))
        self._parts = self._copier.whole((call.fn, call.args, call.kwargs))
        # So that a walk over the original can be held to what was copied.
        self.uncopied, self.globals = self._copier.uncopied, self._copier.globals
        self.code = self._copier.code
        tensors.keep_numbers(self.originals)
        self._tensors = [saved for _, saved in self.originals]
        self.elements = sum(saved.elements for saved in self._tensors if not saved.is_gradient)
        self.gpu = next((t.device.index for t in self._tensors if t.device.type == "cuda"), None)
        self.is_shared = any(
            s.is_parameter and t.is_cpu and has_storage(t) and t.is_shared()
            for t, s in self.originals
        )

    def __del__(self) -> None:
        self._copier.clear()

    def overwritten_gradients(self) -> set[int]:
        """After the call: the ids of those whose memory a CUDA graph has used for something else.

        A loop that clears them only after its forward never reads them again. Any other tensor may
        have been read by the call once that had happened to it, and so ends the check.
        """
        is_in_a_pool, found = cuda_graphs.in_pools(), set()
        for tensor, saved in self.originals:
            if not is_in_a_pool(tensor) or version_of(tensor) != saved.version:
                continue
            if cuda_graphs.is_invalidated(tensor) or not saved.is_held_by(tensor):
                if not saved.is_gradient:
                    threads.stop(tensors.OVERWRITTEN)
                found.add(id(tensor))
        return found

    def after_call(self) -> Callable[[torch.Tensor], bool]:
        """Lets go of the program's tensors. Returns a test for one that is new or has changed."""
        changed = tensors.drop_unchanged(self.originals)
        same = {id(tensor): tensor for tensor, _ in self.originals if id(tensor) not in changed}
        self.originals.clear()
        return lambda tensor: id(tensor) not in same

    def keep_only_forward(self) -> None:
        """For the wait until backward, which starts from no `.grad` and runs no tensor's hooks."""
        for saved in self._tensors:
            saved.grad, saved.hooks = None, []
        self._tensors = [saved for saved in self._tensors if not saved.is_gradient]

    @contextlib.contextmanager
    def copy(
        self,
        copying: Copying = tensors.own_copy,
        replace: Callable[[Any], Any] = lambda _: NotImplemented,
    ) -> Iterator[Copy]:
        """It is emptied afterwards. `replace` may give something else for any object."""
        made: list[tuple[torch.Tensor, SavedTensor]] = []
        numbers_of = tensors.block_by_block(copying)

        def restoring(copier: Copier, value: Any) -> Any:
            if type(value) is not SavedTensor:
                return replace(value)
            made.append((tensor := value.restored(numbers_of), value))
            copier.later(functools.partial(_finish, tensor, value, copier))
            return tensor

        copier = Copier(restoring)
        try:
            yield Copy(Call(*copier.whole(self._parts)), made, copier.namespaces)
        finally:
            copier.clear()
            made.clear()
            numbers_of.cache_clear()  # type: ignore[attr-defined]


def _saving(originals: list[tuple[torch.Tensor, SavedTensor]], copier: Copier, value: Any) -> Any:
    if not issubclass(type(value), torch.Tensor):
        return NotImplemented
    originals.append((value, saved := SavedTensor(value, len(originals))))

    def fill() -> None:
        saved.attributes = copier(dict(vars(value))) if saved.has_own_attributes else {}
        saved.hooks = [(register, copier(hook)) for register, hook in hooks_of(value)]
        if (gradient := tensors.readable_gradient(value)) is not None:
            saved.grad = copier(gradient)
            saved.grad.is_gradient = True

    copier.later(fill)
    return saved


def _finish(tensor: torch.Tensor, saved: SavedTensor, copier: Copier) -> None:
    vars(tensor).update({name: copier(value) for name, value in saved.attributes.items()})
    if saved.grad is not None:
        tensor.grad = copier(saved.grad).to(tensor.dtype)
    for register, hook in saved.hooks if tensor.requires_grad else ():
        getattr(tensor, register)(copier(hook))
