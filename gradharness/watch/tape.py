"""Listens to the program's own backward as it passes through the nodes that one call made.

`.grad` would not do, since it also holds what other calls and earlier steps have sent. What comes
into the call's nodes from outside are its cotangents, and what leaves them is its share of each
gradient.
"""

import functools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from gradharness.watch.eager import cuda_graphs, memory, threads
from gradharness.watch.unseen import without_dynamo

# A node of the call's, by its number here, and one of its inputs.
_Slot = tuple[int, int]
# Where a gradient goes: to such a slot, to a named tensor from before the call, or nowhere.
_Edge = _Slot | str | None

_UNKNOWN = "?"
_listening: "weakref.WeakSet[Tape]" = weakref.WeakSet()


@dataclass
class Backward:
    """One pass through the call."""

    cotangents: dict[str, torch.Tensor] = field(default_factory=dict)
    gradients: dict[str, torch.Tensor] = field(default_factory=dict)
    # The tensors whose gradients were asked for, if that was not all of them.
    wanted: set[str] | None = None
    doubt: str = ""
    # Such a node may run a backward of its own, whose gradients pass no hook here.
    has_python_nodes: bool = False
    error: BaseException | None = None


def sequence_number() -> int:
    """That which this thread's next node will get. Private, in 2.6 and later, as are the rest."""
    return torch._C._autograd._get_sequence_nr()


def source_key(tensor: torch.Tensor) -> object:
    return id(tensor) if tensor.is_leaf else (tensor.grad_fn, tensor.output_nr)


class Tape:
    """Only its hooks hold it, and it holds no node, so it goes when the program drops the graph."""

    def __init__(
        self,
        results: Mapping[str, torch.Tensor],
        sources: Mapping[object, str],
        made: range,
        heard: Callable[[Backward | str], None],
    ) -> None:
        """`made` are the sequence numbers of the call's nodes. `heard` is given each pass, until
        one has asked for all gradients, or else why it cannot be followed.
        """
        self._heard = heard
        self._roots: dict[_Slot, str] = {}
        self._edges: list[list[_Edge]] = []
        self._doubt = ""
        nodes: dict[Any, int] = {}

        def edge(node: Any, slot: int) -> _Edge:
            if node is None:
                return None
            if name := sources.get(
                id(node.variable) if hasattr(node, "variable") else (node, slot)
            ):
                return name
            if node._sequence_nr() in made:
                return nodes.setdefault(node, len(nodes)), slot
            return _UNKNOWN

        for name, tensor in results.items():
            if isinstance(root := edge(tensor.grad_fn, tensor.output_nr), tuple):
                self._roots.setdefault(root, name)
                if tensor._backward_hooks:
                    self._doubt = "the function puts a hook on its result"
        while waiting := list(nodes)[len(self._edges) :]:
            self._edges += [[edge(*each) for each in node.next_functions] for node in waiting]
        self._exits = {at for at, edges in enumerate(self._edges) if str in map(type, edges)}
        self._has_python_nodes = any(map(_is_pythons, nodes))
        self._hooks = [
            hook
            for node, at in nodes.items()
            for hook in (
                node.register_prehook(functools.partial(self._before_node, at)),
                node.register_hook(functools.partial(self._after_node, at)),
            )
        ]
        self._pass: Backward | None = None
        if nodes:
            _listening.add(self)

    @property
    def is_listening(self) -> bool:
        return bool(self._hooks)

    def close(self, why: str = "") -> None:
        hooks, self._hooks, self._pass = self._hooks, [], None
        for hook in hooks:
            hook.remove()
        _listening.discard(self)
        if why and hooks:
            self._heard(why)

    @without_dynamo
    def _before_node(self, at: int, arrived: tuple[torch.Tensor | None, ...]) -> None:
        if cuda_graphs.is_capturing():
            self.close(f"its backward runs while {cuda_graphs.CAPTURING}")
        if self._hooks and self._pass is None:
            wanted = None if torch.autograd._is_checkpoint_valid() else set[str]()
            self._pass = Backward({}, {}, wanted, self._doubt, self._has_python_nodes)
            self._inside: dict[_Slot, torch.Tensor] = {}
            self._left = set(self._exits)
            torch.autograd.Variable._execution_engine.queue_callback(self._end)
        self._is_in_node = True
        self._attempt(functools.partial(self._note_arrival, at, arrived))

    @without_dynamo
    def _after_node(self, at: int, sent: tuple[torch.Tensor | None, ...], _: object) -> None:
        self._is_in_node = False
        if self._pass is None:
            return
        if self._pass.wanted is not None:
            parents = (node for node, _ in torch._C._current_autograd_node().next_functions)
            edges = zip(self._edges[at], parents, strict=True)
            self._pass.wanted |= {e for e, node in edges if isinstance(e, str) and _is_wanted(node)}
        self._attempt(functools.partial(self._note_departure, at, sent))
        self._left.discard(at)
        # Now and not at the end of the pass, by when FSDP would have freed the weights again.
        if not self._left:
            self._end()

    @without_dynamo
    def _end(self) -> None:
        done, self._pass, self._inside = self._pass, None, {}
        if done is not None:
            if done.wanted is None or done.error:
                self.close()
            self._heard(done)

    def _attempt(self, work: Callable[[], None]) -> None:
        if self._pass is not None and (problem := threads.attempt(work)):
            self.close(problem)

    def _note_arrival(self, at: int, arrived: tuple[torch.Tensor | None, ...]) -> None:
        assert self._pass is not None
        for slot, total in enumerate(arrived):
            inside = self._inside.pop((at, slot), None)
            if total is None or (inside is not None and _is_same(inside, total)):
                continue
            if name := self._roots.get((at, slot)):
                self._pass.cotangents[name] = (
                    _sum(None, total) if inside is None else total.detach() - inside
                )
            else:
                self._pass.doubt = "a gradient comes in elsewhere than at its results"

    def _note_departure(self, at: int, sent: tuple[torch.Tensor | None, ...]) -> None:
        assert self._pass is not None
        for edge, gradient in zip(self._edges[at], sent, strict=False):
            if edge is None or gradient is None:
                continue
            if edge == _UNKNOWN:
                self._pass.doubt = "a gradient goes to a tensor that is not among those it reaches"
            elif self._left == {at} and self._edges[at].count(edge) == 1 and isinstance(edge, str):
                # It is judged before autograd goes on, so it needs no copy.
                so_far = self._pass.gradients.get(edge)
                self._pass.gradients[edge] = (
                    gradient.detach() if so_far is None else _sum(so_far, gradient)
                )
            elif isinstance(edge, str):
                self._pass.gradients[edge] = _sum(self._pass.gradients.get(edge), gradient)
            else:
                self._inside[edge] = _sum(self._inside.get(edge), gradient)


def close_all(why: str) -> None:
    for tape in () if threads.here.is_ours else list(_listening):
        tape.close(why)


def backward_raised(error: BaseException) -> None:
    for tape in () if threads.here.is_ours else list(_listening):
        if tape._pass is not None and tape._is_in_node:
            tape._pass.error = error
            tape._end()
        tape._pass = None


def _sum(so_far: torch.Tensor | None, gradient: torch.Tensor) -> torch.Tensor:
    """In memory of its own, since autograd reuses that of a gradient which nobody else holds."""
    if so_far is None:
        return memory.copy_of(gradient.detach())
    return so_far + gradient.detach() if so_far.is_sparse else so_far.add_(gradient.detach())


def _is_same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.equal(other) or one.nan_to_num().equal(other.detach().nan_to_num())


def _is_pythons(node: Any) -> bool:
    is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
    return is_custom and not node.name().startswith("CompiledFunction")


def _is_wanted(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # its way of saying that `autograd.grad` has asked for this leaf
        return True
