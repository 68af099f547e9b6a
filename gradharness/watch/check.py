"""One run of compiled code in the program, against eager: its forward, and then its backward."""

import functools
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from gradharness.core.options import Options
from gradharness.core.result import AUTOGRAD_CHECK
from gradharness.core.watch_log import OTHER_DRAWS
from gradharness.watch import judging, observing, tape
from gradharness.watch.compilers import Compiler
from gradharness.watch.eager import draws, inductor_stream, threads
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.watch.eager.surroundings import Surroundings
from gradharness.watch.judging import Verdict
from gradharness.watch.reference import Recipe, Reference
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe.session import note_modes
from gradharness.worker.observe.side import Observation
from gradharness.worker.state import failure, modes
from gradharness.worker.state.aliases import SHARED

_OPTIONS = Options.read({})
_FOR_BACKWARD = Options.read({"IGNORE": "output"})
# The rest of `modes.internals` is the whole process's, and the program's call has set it for eager.
_OF_A_THREAD = ("tls_local", "_stack", "nesting")
# Passes that ask only for some gradients, as a penalty's does, before the one that asks for all.
_MOST_PASSES = 3


@dataclass(frozen=True)
class Start:
    """How things stood on the program's thread as a call began. It is cheap to note."""

    surroundings: Surroundings
    sequence_number: int
    modes: dict[str, bool]

    @classmethod
    def now(cls) -> "Start":
        return cls(Surroundings.now(), tape.sequence_number(), modes.modes())


@dataclass(frozen=True)
class Ending:
    output: Any = None
    error: Exception | None = None
    # Why eager may rightly differ.
    doubt: str = ""
    graph_defects: tuple[str, ...] = ()


@dataclass(eq=False)
class Progress:
    """What a check has found so far. It holds no tensor."""

    # Why eager could not be run.
    problem: str = ""
    verdicts: tuple[Verdict, ...] = ()
    has_gradients: bool = False
    eager_raised: bool = False
    operations: int | None = None
    device: str = "cpu"
    # Set once another check has made this one needless.
    is_dropped: bool = False


class Check:
    """Made just before the call. No error in it ever reaches the program."""

    def __init__(
        self, call: Call, number: int, compiler: Compiler, names: Sequence[str] = ()
    ) -> None:
        self._number, self._compiler, self._names = number, compiler, names
        self.progress = Progress()
        # Hears of each backward that has been judged.
        self.listener: Callable[[], None] = lambda: None
        self.saved: SavedCall | None = None
        self._observer: observing.Observer | None = None
        self._sources: dict[object, str] = {}
        self._internals = modes.internals()
        self.progress.problem = threads.attempt(functools.partial(self._save, call))

    def __del__(self) -> None:
        if self.saved:
            self.saved.clear()

    def after_call(self, start: Start, ending: Ending, is_late: bool = False) -> None:
        """With `is_late`, this check was made only once the call had ended."""
        seen = Observation(self._number, start.surroundings.ambient, compiled=True)
        seen.modes_before, seen.internals_before = start.modes, self._internals
        note_modes(seen)
        self._random_after = draws.states()
        made = range(start.sequence_number, tape.sequence_number())
        self._hooks_doubt = _saved_tensors_doubt()
        work = functools.partial(self._judge_forward, seen, start, ending, made, is_late)
        self.progress.problem = self.progress.problem or threads.attempt(work)
        self._observer, self._sources = None, {}

    def _save(self, call: Call) -> None:
        self.saved = SavedCall(call)
        self.progress.device = self.saved.device
        self._observer = observing.Observer(call, self._names, self.saved, self.saved.originals)
        tracked = observing.tracked(self._observer.state)
        self._places = {name: place for name, (place, _) in tracked.items()}
        self._leaves = {name for name, (_, tensor) in tracked.items() if tensor.is_leaf}
        self._sources = {tape.source_key(tensor): name for name, (_, tensor) in tracked.items()}

    def _judge_forward(
        self, seen: Observation, start: Start, ending: Ending, made: range, is_late: bool
    ) -> None:
        assert self.saved is not None and self._observer is not None  # noqa: PT018
        if error := ending.error:
            seen.failure = observing.failure_of("call", error, self._compiler.refuses(error))
        seen.graph_defects = ending.graph_defects
        changed = self._observer.record(seen, ending.output, self.saved.after_call())
        results = self._observer.results
        if any(
            how == SHARED and results.keys() & seen.bumped & {*names}
            for names, how in seen.aliases.items()
        ):
            threads.stop("it updates a tracked tensor in place that shares memory with another")
        recipe = Recipe(self.saved, self._names, self._number, start.surroundings, changed)

        def paired(eager: Observation) -> tuple[Observation, Observation]:
            own = {
                name: value
                for name, value in seen.changed_internals.items()
                if name not in eager.changed_internals and any(w in name for w in _OF_A_THREAD)
            }
            actual = replace(seen, changed_internals=own)
            if is_late or self._compiler.is_tracer:
                actual.values = eager.values
            return eager, actual

        reference, verdict = self._with_the_same_draws(recipe, paired, ending.doubt, is_late)
        eager = reference.eager
        if eager.seen.failure and verdict.is_in_doubt and not ending.error:
            threads.stop(eager.doubt or OTHER_DRAWS)
        self.progress.verdicts += (verdict,)
        self.progress.operations, self.progress.eager_raised = (
            eager.operations,
            bool(eager.seen.failure),
        )
        if seen.returned and eager.seen.returned and not verdict.is_in_doubt:
            self._recipe, self._sums = (
                replace(
                    reference.recipe, changed=set(), writes_no_weight=reference.writes_no_weight
                ),
                _sums(eager.seen),
            )
            self._is_alike = Pair(eager.seen, seen, _OPTIONS).outputs_alike
            listening = tape.Tape(results, self._sources, made, self._heard)
            self._has_python_nodes = listening.has_python_nodes

    def _with_the_same_draws(
        self,
        recipe: Recipe,
        paired: Callable[[Observation], tuple[Observation, Observation]],
        doubt: str,
        is_late: bool,
    ) -> tuple[Reference, Verdict]:
        """Eager's own random numbers are tried, and Inductor's if it may have drawn."""

        def judged(reference: Reference, other_draws: str) -> tuple[Reference, Verdict]:
            eager, why = reference.eager.seen, doubt
            if is_late and (eager.values or eager.written):
                why = "the call had changed its state before that could be copied"
            if other_draws and inductor_stream.is_possible() and self._compiler.may_be_inductor:
                other_draws += f"; {judging.WITH_FALLBACK}"
            return reference, judging.judge(reference, paired, _OPTIONS, why or other_draws)

        streams: list[inductor_stream.InductorStream | None] = [None]
        if inductor_stream.is_possible() and self._compiler.may_be_inductor:
            at = 1 if sys.modules["torch._inductor.config"].fallback_random else 0
            streams.insert(at, inductor_stream.InductorStream())
        before, doubted, differing = recipe.surroundings.random, [], []
        for stream in streams:
            reference = Reference(replace(recipe, stream=stream))
            has_drawn = reference.eager.drawn or draws.moved(before, reference.eager.random)
            if not has_drawn:
                return judged(reference, "")
            if not self._compiler.same_random or judging.draws_doubt(
                reference.eager, before, self._random_after
            ):
                doubted.append(reference)
                continue
            differing.append(found := judged(reference, ""))
            if not found[1].mismatches:
                return found
        if differing:
            return min(differing, key=lambda each: len(each[1].mismatches))
        # Numbers that agree show by themselves that the draws were the same.
        tried = [judged(reference, OTHER_DRAWS) for reference in doubted]
        return min(tried, key=lambda each: each[1].is_in_doubt)

    def _heard(self, backward: tape.Backward | str) -> None:
        if self.progress.is_dropped or len(self.progress.verdicts) > _MOST_PASSES:
            return
        problem = backward if isinstance(backward, str) else ""
        if not isinstance(backward, str):
            problem = threads.attempt(functools.partial(self._judge_backward, backward))
        if problem:
            self.progress.verdicts += (Verdict(notes=(f"gradients were not compared: {problem}",)),)
        self.listener()

    def _judge_backward(self, backward: tape.Backward) -> None:
        if backward.error and not is_the_compilers(backward.error):
            return
        self._recipe.saved.keep_only_forward()
        reference = Reference(replace(self._recipe, cotangents=backward.cotangents))
        eager, doubt = reference.eager.seen, backward.doubt or self._hooks_doubt
        actual = Observation(eager.call, eager.ambient, compiled=True, aliases=eager.aliases)
        actual.modes_before = actual.modes_after = eager.modes_after
        actual.gradients = observing.gradients(backward.gradients, self._places)
        # The outputs have been judged. Here they only tell the judge whether they were identical.
        blank = {where: replace(seen, numbers=None) for where, seen in eager.outputs.items()}
        actual.outputs = eager.outputs if self._is_alike else blank
        if backward.error:
            actual.failure = observing.failure_of(
                "backward", backward.error, self._compiler.refuses(backward.error)
            )
            if actual.failure.type == AUTOGRAD_CHECK:
                doubt = "the program changed a tensor between the call and its backward"
        if not eager.returned or _sums(eager) != self._sums:
            doubt = "its weights or state have changed since the call"
        if reference.eager.has_inner_backward and self._has_python_nodes:
            doubt = "a reentrant checkpoint in it runs a backward of its own"
        # Upstream of a tensor that is no leaf, zeros and no gradient are the same.
        ignored = {
            name
            for name, seen in (eager.gradients | actual.gradients).items()
            if (backward.wanted is not None and name not in backward.wanted)
            or (
                name not in self._leaves
                and (name in eager.gradients) != (name in actual.gradients)
                and seen.is_zero
            )
        }
        for side in (eager, actual):
            side.gradients = {n: seen for n, seen in side.gradients.items() if n not in ignored}
        verdict = judging.judge(reference, lambda eager: (eager, actual), _FOR_BACKWARD, doubt)
        notes = tuple(note.replace("numbers were", "gradients were", 1) for note in verdict.notes)
        self.progress.verdicts += (replace(verdict, notes=notes, is_in_doubt=False),)
        self.progress.has_gradients |= not verdict.is_in_doubt


def is_the_compilers(error: BaseException) -> bool:
    """Not one from a signal handler or from a lack of memory, which eager cannot be asked about."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(h, "func", h), "__code__", None) for h in handlers}
    frames = (f for link in failure.chain(error) for f, _ in traceback.walk_tb(link.__traceback__))
    return not (failure.is_out_of_memory(error) or any(frame.f_code in codes for frame in frames))


def _sums(seen: Observation) -> str:
    """By which a second run is known to have given what the first did."""
    numbers = (each.data for each in seen.outputs.values())
    return str([data.sum().item() for data in numbers if data is not None])


def _saved_tensors_doubt() -> str:
    """Such hooks may round what they keep, and eager runs outside them. Those of torch do not."""
    # Private, in 2.8 and later: nothing public gives them.
    top = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)(True)
    if top and not str(getattr(top[0], "__module__", "")).startswith("torch."):
        return "it ran under the program's own saved-tensor hooks"
    return ""
