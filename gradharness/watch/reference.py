"""The eager runs that one call of the program is judged against, each on a copy of its own."""

import functools
import itertools
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from gradharness.core.text import headline
from gradharness.watch import observing
from gradharness.watch.eager import draws, memory, threads
from gradharness.watch.eager.guard import Guard
from gradharness.watch.eager.operators import Dtypes, Operators
from gradharness.watch.eager.saved_call import Copy, SavedCall
from gradharness.watch.eager.surroundings import Surroundings
from gradharness.watch.eager.tensors import Copying
from gradharness.worker.compare.rounding_runs import Calls, RoundingRuns
from gradharness.worker.observe import widening
from gradharness.worker.observe.inductor_stream import InductorStream
from gradharness.worker.observe.session import note_modes
from gradharness.worker.observe.side import Nudge, Observation
from gradharness.worker.state import failure, modes, optimizers
from gradharness.worker.state.backward import backward
from gradharness.worker.state.snapshot import version_of

# Apart for each run, so that no two move a tensor alike.
_SEEDS = 1_000_003
# What an object raises that is not quite its original. A model's own checks raise other things.
_OF_A_POOR_COPY = (AttributeError, KeyError, NameError, ReferenceError, RecursionError, TypeError)


@dataclass(frozen=True)
class Recipe:
    """All that it takes to run a call again."""

    saved: SavedCall
    # Those of the arguments, if the function's signature does not have them.
    names: Sequence[str]
    call: int
    surroundings: Surroundings
    # What the program's call changed, whose numbers have to be compared.
    changed: set[tuple[str, str]] = field(default_factory=set)
    # The tensors whose `.grad` from before the call a CUDA graph has written over.
    stale: frozenset[str] = frozenset()
    # The parameter groups of optimizers that are capturable after the call.
    capturable: frozenset[str] = frozenset()
    writes_no_weight: bool = False
    # None for eager's own random numbers.
    stream: InductorStream | None = None
    # By result, what the program's backward sent to it. None before that.
    cotangents: Mapping[str, torch.Tensor] | None = None


@dataclass(frozen=True)
class EagerRun:
    seen: Observation
    operations: int
    # The generators that it used, as it left them; and the size of each random operator's result.
    random: draws.RandomStates
    drawn: list[int]
    drawn_as_inductor: int
    # Why it may rightly differ from the program's call.
    doubt: str
    # Whether its backward ran another one inside, as a reentrant checkpoint does.
    has_inner_backward: bool


class Reference(RoundingRuns):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe.saved.elements)
        self.recipe = recipe
        self._dtypes: Dtypes = {}
        self._needed = set(recipe.changed)
        # Known once eager has run on copies of them. It is not given the program's own before that.
        self.writes_no_weight = recipe.writes_no_weight
        # Known once float64 has been tried.
        self.has_other_mask_in_float64 = False
        self.eager = self.again()

    def again(self) -> EagerRun:
        return threads.on_new_thread(functools.partial(self._on_a_copy, None, False))

    def _run(self, nudge: Nudge | None = None, wide: bool = False) -> Calls:
        if self.is_large:
            memory.give_back()
        run = threads.on_new_thread(functools.partial(self._on_a_copy, nudge, wide))
        is_alike = bool(run.seen.failure) == bool(self.eager.seen.failure)
        has_other_draws = bool(draws.moved(run.random, self.eager.random))
        if draws.has_moved_on_a_gpu(self.recipe.surroundings.random, self.eager.random):
            # Fused attention has no float64 kernel, and the one that stands in draws its own mask.
            has_other_draws |= run.drawn != self.eager.drawn
            self.has_other_mask_in_float64 |= has_other_draws and not nudge
        return {run.seen.call: run.seen} if is_alike and not has_other_draws else {}

    def _copying(self, nudge: Nudge | None, wide: bool, lent: list[torch.Tensor]) -> Copying:
        """`lent` gets the weights that this run reads where they lie."""
        seeds = itertools.count()

        def copying(numbers: torch.Tensor, is_programs: bool) -> torch.Tensor:
            # A large model's are widened by each operator, and so never all at once.
            if is_programs and self.is_large and self.writes_no_weight and not nudge:
                lent.append(numbers)
                return numbers
            numbers = memory.copy_of(numbers)
            if nudge:
                widening.nudge([numbers], nudge.seed * _SEEDS + next(seeds), nudge.coarse)
            if wide:
                widening.widen([numbers])
            return numbers

        return copying

    def _on_a_copy(self, nudge: Nudge | None, wide: bool) -> EagerRun:
        recipe = self.recipe
        seen = Observation(recipe.call, recipe.surroundings.ambient)
        # Or a backward on a GPU would wait for the very thread that the program's is running on.
        torch.autograd.set_multithreading_enabled(False)
        is_plain, lent = not (nudge or wide), list[torch.Tensor]()
        with recipe.saved.copy(self._copying(nudge, wide, lent)) as copy:
            observer = observing.Observer(copy.call, recipe.names, recipe.saved, copy.tensors)
            optimizers.make_capturable(observer.state, recipe.capturable)
            sources = _Sources(observer)
            loan = draws.Loan(recipe.surroundings.random)
            guard = Guard(copy.namespaces, loan)
            copies = (tensor for tensor, _ in copy.tensors)
            operators = Operators(copies, lent, loan, recipe.stream, self._dtypes, wide)
            try:
                if draws.has_generator_of_python(recipe.saved.uncopied.values()):
                    loan.take(draws.PYTHON)
                with recipe.surroundings.entered(), operators:
                    seen.modes_before, seen.internals_before = modes.modes(), modes.internals()
                    fn, args, kwargs = copy.call
                    output = self._guarded(
                        guard, seen, "call", lambda: fn(*args, **kwargs), is_plain
                    )
                    note_modes(seen)
                random, operations = loan.states(), operators.count
                drawn = list(operators.drawn), operators.as_inductor
                self._record(observer, seen, output, copy, is_plain)
                doubt, in_forward = sources.doubt(), guard.backwards
                if recipe.cotangents is not None and seen.returned:
                    with operators:
                        work = sources.backward(observer.results, recipe.cotangents)
                        self._guarded(guard, seen, "backward", work, is_plain)
                    seen.state, seen.values, seen.gradients = {}, {}, sources.gradients()
            finally:
                loan.give_back()
            doubt = guard.doubt or doubt
            has_inner_backward = guard.backwards - in_forward > 1
            return EagerRun(seen, operations, random, *drawn, doubt, has_inner_backward)

    def _guarded(
        self, guard: Guard, seen: Observation, stage: str, work: Any, is_plain: bool
    ) -> Any:
        result = None
        try:
            with guard.entered():
                result = work()
        except Exception as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if str(frame.f_globals.get("__name__")).startswith("gradharness.watch.eager."):
                raise  # it is ours, and must not pass for eager's
            seen.failure = observing.failure_of(stage, error)
            if failure.is_out_of_memory(error):
                threads.stop(threads.NO_ROOM)
            if is_plain and isinstance(error, _OF_A_POOR_COPY):
                guard.doubt = f"on copies, eager raises {headline(seen.failure.message)}"
        if threads.here.stopped:
            threads.stop(threads.here.stopped)
        return result

    def _record(
        self,
        observer: observing.Observer,
        seen: Observation,
        output: Any,
        copy: Copy,
        is_plain: bool,
    ) -> None:
        """Only what either side changed keeps its numbers, so the copies of weights can go."""
        sources = {id(tensor): saved for tensor, saved in copy.tensors}
        # One that is written with the numbers that it had counts too.
        is_weight_written = any(s.is_parameter and version_of(t) > 1 for t, s in copy.tensors)

        def is_changed(tensor: torch.Tensor) -> bool:
            nonlocal is_weight_written
            if not is_plain or self.recipe.cotangents is not None:
                return False
            saved = sources.get(id(tensor))
            if saved and saved.is_held_by(tensor):
                return False
            is_weight_written |= bool(saved and saved.is_parameter)
            return True

        self._needed |= observer.record(seen, output, is_changed, self._needed, self.recipe.stale)
        self.writes_no_weight |= is_plain and seen.returned and not is_weight_written
        seen.written |= {name for group, name in self._needed if group == "state"}


class _Sources:
    """The tensors of a copy that can get a gradient, from just before its call."""

    def __init__(self, observer: observing.Observer) -> None:
        tracked = observing.tracked(observer.state)
        self._places = {name: place for name, (place, _) in tracked.items()}
        self._inputs = [name for name, (_, tensor) in tracked.items() if not tensor.is_leaf]
        self._leaves = {name: _leaf_behind(tensor) for name, (_, tensor) in tracked.items()}

    def doubt(self) -> str:
        if any(self._leaves[name].grad is not None for name in self._inputs):
            return "its own backward goes on into a graph from before the call"
        return ""

    def backward(
        self, results: Mapping[str, torch.Tensor], cotangents: Mapping[str, torch.Tensor]
    ) -> Callable[[], None]:
        for leaf in self._leaves.values():
            leaf.grad = None
            # The program's gradients are read before any hook of the tensor's has seen them.
            for hooks in (leaf._backward_hooks, leaf._post_accumulate_grad_hooks):
                (hooks or {}).clear()
        names = [name for name in cotangents if name in results]
        names = [name for name in names if results[name].shape == cotangents[name].shape]
        sent = [cotangents[name].to(results[name].dtype, copy=True) for name in names]
        starts = list(zip((results[name] for name in names), sent, strict=True))
        return functools.partial(backward, starts)

    def gradients(self) -> dict[str, Any]:
        found = {name: leaf.grad for name, leaf in self._leaves.items() if leaf.grad is not None}
        return observing.gradients(found, self._places)


def _leaf_behind(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that is no leaf hangs on one leaf of its own."""
    node: Any = tensor.grad_fn
    while node is not None and not hasattr(node, "variable"):
        node = next(parent for parent, _ in node.next_functions if parent is not None)
    return tensor if node is None else node.variable
