"""One run of compiled code in the program, against eager on copies from just before it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradharness.core.options import Options
from gradharness.core.watch_log import OTHER_DRAWS
from gradharness.watch import backward_check, judging, observing, tape
from gradharness.watch.compilers import Compiler
from gradharness.watch.eager import draws, threads
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.watch.eager.surroundings import Surroundings
from gradharness.watch.judging import Progress, Verdict
from gradharness.watch.reference import Recipe, Reference
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe import inductor_stream
from gradharness.worker.observe.inductor_stream import InductorStream
from gradharness.worker.observe.session import note_modes
from gradharness.worker.observe.side import Observation
from gradharness.worker.state import modes, optimizers
from gradharness.worker.state.aliases import SHARED

_OPTIONS = Options.read({})
# The rest of `modes.internals` is the whole process's, and the program's call has set it for eager.
_OF_A_THREAD = ("tls_local", "_stack", "nesting")
_WITH_FALLBACK = "they are with torch._inductor.config.fallback_random = True"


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
    # Whether the check was made only once the call had ended.
    is_late: bool = False


class Check:
    """Made just before the call. No error in it ever reaches the program."""

    def __init__(
        self, call: Call, number: int, compiler: Compiler, names: Sequence[str] = ()
    ) -> None:
        """`names` are those of the arguments, if the function's signature does not have them."""
        self._number, self._compiler, self._names = number, compiler, names
        self.progress = Progress()
        self.saved: SavedCall | None = None
        self._internals = modes.internals()
        self._other_draws = ""
        self.progress.problem = threads.attempt(functools.partial(self._save, call))

    def after_call(self, start: Start, ending: Ending, listener: Callable[[], None]) -> None:
        """`listener` is told of each backward through the call, once that has been judged."""
        if self.progress.problem:
            return
        seen = Observation(self._number, start.surroundings.ambient, compiled=True)
        seen.modes_before, seen.internals_before = start.modes, self._internals
        note_modes(seen)
        self._random_after = draws.states()
        made = range(start.sequence_number, tape.sequence_number())
        doubt = backward_check.saved_tensors_doubt()

        def judge() -> None:
            if reference := self._judge(seen, start, ending):
                self._await_backward(reference, seen, made, doubt, listener)

        self.progress.problem = threads.attempt(judge)

    def _save(self, call: Call) -> None:
        self.saved = saved = SavedCall(call)
        self.progress.gpu = saved.gpu
        self._observer = observing.Observer(call, self._names, saved, saved.originals)
        self._tracked = tracked = observing.tracked(self._observer.state)
        self._leaves = frozenset(name for name, (_, tensor) in tracked.items() if tensor.is_leaf)
        self._sources = {tape.source_key(tensor): name for name, (_, tensor) in tracked.items()}

    def _judge(self, seen: Observation, start: Start, ending: Ending) -> Reference | None:
        """Returns eager's side, if a backward could be compared with it."""
        assert self.saved is not None
        if error := ending.error:
            seen.failure = observing.failure_of("call", error, self._compiler.refuses(error))
        seen.graph_defects = ending.graph_defects
        if self.saved.is_shared:
            ending = replace(ending, doubt="other processes can write to its weights")
        stale = self._observer.owners(self.saved.overwritten_gradients())
        changed = self._observer.record(seen, ending.output, self.saved.after_call(), stale=stale)
        updated = self._observer.results.keys() & seen.bumped
        if any(how == SHARED and updated & set(names) for names, how in seen.aliases.items()):
            # Their copies would share memory, but autograd would not know them for views.
            threads.stop("it updates a tracked tensor in place that shares memory with another")
        recipe = Recipe(self.saved, self._names, self._number, start.surroundings, changed, stale)
        recipe = replace(recipe, capturable=optimizers.capturable(self._observer.state))
        reference, verdict = self._with_the_same_draws(recipe, seen, ending)
        eager = reference.eager
        if eager.seen.failure and verdict.is_in_doubt:
            threads.stop(eager.doubt or OTHER_DRAWS)
        self.progress.verdicts += (verdict,)
        self.progress.operations = eager.operations
        self.progress.eager_raised = not eager.seen.returned
        is_compared = seen.returned and eager.seen.returned and not verdict.is_in_doubt
        return reference if is_compared else None

    def _with_the_same_draws(
        self, recipe: Recipe, seen: Observation, ending: Ending
    ) -> tuple[Reference, Verdict]:
        streams, after = self._streams(), self._random_after
        before, doubted, differing = recipe.surroundings.random, [], []
        for stream in streams:
            reference = Reference(replace(recipe, stream=stream))
            if not (reference.eager.drawn or draws.moved(before, reference.eager.random)):
                return reference, self._verdict(reference, seen, ending)
            are_same = judging.has_same_draws(reference.eager, before, after, bool(streams[0]))
            # On a GPU, Inductor's seeds move the generator just as far as a dropout of eager's.
            if streams[0] and draws.has_moved_on_a_gpu(before, after):
                are_same = False
            if not (are_same and self._compiler.same_random):
                doubted.append(reference)
            elif (verdict := self._verdict(reference, seen, ending)).mismatches:
                differing.append((reference, verdict))
            else:
                return reference, verdict
        if differing:
            return min(differing, key=lambda each: len(each[1].mismatches))
        why = f"{OTHER_DRAWS}; {_WITH_FALLBACK}" if streams[0] else OTHER_DRAWS
        ending = replace(ending, doubt=why)
        tried = [(reference, self._verdict(reference, seen, ending)) for reference in doubted]
        # A loss that is the mean of many numbers agrees under any mask, and its gradients do not.
        # So results show that the draws were the same only if they differ with the other draws.
        if len({verdict.is_in_doubt for _, verdict in tried}) == 1:
            self._other_draws = why
        return min(tried, key=lambda each: each[1].is_in_doubt)

    def _streams(self) -> list[InductorStream | None]:
        """Of random numbers, the likelier first. None is eager's own."""
        if not (inductor_stream.is_possible() and self._compiler.may_be_inductor):
            return [None]
        falls_back = self._compiler.falls_back_to_eagers_draws
        return [None, InductorStream()] if falls_back else [InductorStream(), None]

    def _verdict(self, reference: Reference, seen: Observation, ending: Ending) -> Verdict:
        eager, doubt = reference.eager.seen, ending.doubt
        leaked = {
            name: value
            for name, value in seen.changed_internals.items()
            if name not in eager.changed_internals and any(word in name for word in _OF_A_THREAD)
        }
        actual = replace(seen, changed_internals=leaked)
        if ending.is_late or self._compiler.is_tracer:
            actual.values = eager.values
        if ending.is_late and (eager.values or eager.written):
            doubt = "the call had changed its state before that could be copied"
        return judging.judge(reference, actual, _OPTIONS, doubt)

    def _await_backward(
        self,
        reference: Reference,
        seen: Observation,
        made: range,
        doubt: str,
        listener: Callable[[], None],
    ) -> None:
        eager = reference.eager.seen
        waiting = backward_check.BackwardCheck(
            replace(reference.recipe, changed=set(), writes_no_weight=reference.writes_no_weight),
            *(self._compiler, self.progress, listener),
            places={name: place for name, (place, _) in self._tracked.items()},
            leaves=self._leaves,
            sums=backward_check.sums(eager),
            were_outputs_alike=Pair(eager, seen, _OPTIONS).outputs_alike,
            doubt=doubt,
            other_draws=self._other_draws,
        )
        if tape.Tape(self._observer.results, self._sources, made, waiting.hear).is_listening:
            reference.recipe.saved.keep_only_forward()
