"""Makes the workers' kind of observation of a call, be it the program's or eager's."""

import functools
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from gradharness.watch.eager.objects import Untouchable
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.watch.eager.tensors import SavedTensor, readable_gradient
from gradharness.worker.compare.aspects import ASPECTS
from gradharness.worker.observe.session import OUTPUT
from gradharness.worker.observe.side import Observation
from gradharness.worker.setup.load import argument_names
from gradharness.worker.state import failure
from gradharness.worker.state.aliases import aliases
from gradharness.worker.state.changes import Before
from gradharness.worker.state.inputs import Inputs
from gradharness.worker.state.snapshot import Snapshot, leaves, snapshot
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import Reached, WatchedState, is_installed

_OBSERVERS = {aspect.name: aspect.observe for aspect in ASPECTS if aspect.observe}


class CallState(WatchedState):
    """With `saved`, only what was copied, so that a call and its copy have the same names."""

    def __init__(
        self,
        call: Call,
        names: Sequence[str],
        saved: SavedCall | None = None,
        every: Mapping[int, torch.Tensor] | None = None,
    ) -> None:
        """`every` has the tensors that were copied, each by its serial number."""
        self._saved = saved
        given = Inputs.of(list(names) or argument_names(call.fn, len(call.args)), *call[1:])
        roots = [(Place(name, access), value) for name, access, value in given.named]
        super().__init__([*roots, (Place("fn", "fn"), call.fn)])
        # One that lies where this walk does not go must be compared all the same.
        named = set(map(id, self.tensors.values()))
        for serial, tensor in sorted((every or {}).items()):
            if id(tensor) not in named:
                self.tensors[Place(f"tensor #{serial}", "None")] = tensor

    def _reached_from(self, place: Place, value: Any) -> Reached:
        if type(value) is Untouchable or (self._saved and id(value) in self._saved.uncopied):
            return iter(())
        if isinstance(value, type) and all(is_installed(c.__module__) for c in value.__mro__):
            return iter(())
        if type(value) is weakref.ref:  # as a scheduler's wrapper of `step` has its optimizer
            return iter([(Place(f"{place.name}()", f"{place.access}()"), value())])
        return super()._reached_from(place, value)

    def _named(
        self, namespace: dict[str, Any], names: list[str], prefix: Place, entered: set[int]
    ) -> Reached:
        if is_installed(module := str(namespace.get("__name__"))):
            return iter(())
        if self._saved:
            names = [name for name in names if name in self._saved.globals.get(module, ())]
        return super()._named(namespace, names, prefix, entered)


class Observer:
    """Made just before the call."""

    def __init__(
        self,
        call: Call,
        names: Sequence[str],
        saved: SavedCall,
        tensors: Iterable[tuple[torch.Tensor, SavedTensor]],
    ) -> None:
        every = {each.serial: tensor for tensor, each in tensors if not each.is_gradient}
        self._reach = functools.partial(CallState, call, names, saved, every)
        self.state = self._reach()
        self._before, self._held = Before(self.state), _with_gradients(self.state)
        # After the call, all that a backward could start from, by name.
        self.results: dict[str, torch.Tensor] = {}

    def owners(self, gradients: Collection[int]) -> frozenset[str]:
        """The names of the tensors whose `.grad` is one of those with these ids."""
        held = self.state.tensors.items()
        return frozenset(p.name for p, t in held if t.is_leaf and id(t.grad) in gradients)

    def record(
        self,
        seen: Observation,
        output: Any,
        is_changed: Callable[[torch.Tensor], bool],
        needed: Collection[tuple[str, str]] | None = None,
        stale: Collection[str] = (),
    ) -> set[tuple[str, str]]:
        """Returns what the call changed, each as its group and its name.

        Of the rest, only what is `needed` keeps its numbers, or all if that is None. The `.grad` of
        what is `stale` is left out.
        """
        state, outputs = self._reach(), list(leaves(OUTPUT, output)) if seen.returned else []
        held = _with_gradients(state, stale)
        changed = {
            key
            for key, (_, tensor) in held.items()
            if key not in self._held or self._held[key][1] is not tensor or is_changed(tensor)
        }
        for key, (place, tensor) in held.items():
            found = _snapshot(place, tensor)
            is_kept = needed is None or key in needed or key in changed
            getattr(seen, key[0])[place.name] = found if is_kept else replace(found, numbers=None)
        seen.outputs = {place.name: _snapshot(place, value) for place, value in outputs}
        seen.values = {p.name: _snapshot(p, value) for p, value in self._before.values(state)}
        seen.bumped = self._before.bumped(state)
        seen.written = frozenset(name for group, name in changed if group == "state")
        every = [(p.name, v) for p, v in (*outputs, *state.tensors.items()) if torch.is_tensor(v)]
        seen.aliases = aliases(every)
        self.results = {name: t for name, t in every if t.requires_grad and not t.is_leaf}
        return changed


def tracked(state: WatchedState) -> dict[str, tuple[Place, torch.Tensor]]:
    """The tensors that can get a gradient, each under its first name."""
    first = {id(t): (place, t) for place, t in reversed(state.tensors.items()) if t.requires_grad}
    return {place.name: (place, tensor) for place, tensor in reversed(first.values())}


def gradients(
    found: Mapping[str, torch.Tensor], places: Mapping[str, Place]
) -> dict[str, Snapshot]:
    return {name: snapshot(places[name], gradient, None) for name, gradient in found.items()}


def failure_of(stage: str, error: BaseException, refused: bool = False) -> failure.Failure:
    return failure.Failure(stage, failure.classify(error), failure.describe(error), refused)


def _with_gradients(
    state: WatchedState, stale: Collection[str] = ()
) -> dict[tuple[str, str], tuple[Place, torch.Tensor]]:
    found = {("state", place.name): (place, tensor) for place, tensor in state.tensors.items()}
    for place, tensor in state.tensors.items():
        if place.name not in stale and (gradient := readable_gradient(tensor)) is not None:
            found["gradients", place.name] = place, gradient
    return found


def _snapshot(place: Place, value: Any) -> Snapshot:
    return snapshot(place, value, None, _OBSERVERS)
