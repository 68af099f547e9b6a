"""One compiled object of a case, and what differs between it and eager."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradharness.core import limits, runner_names
from gradharness.core.case import Case, SourceCase
from gradharness.core.result import Draws, Mismatch
from gradharness.worker import runners
from gradharness.worker.compare import resolution
from gradharness.worker.compare.aspects.results import mutation, python_state
from gradharness.worker.compare.difference import Reached
from gradharness.worker.compare.mismatches import mismatches
from gradharness.worker.compare.pair import Pair
from gradharness.worker.compare.references import Observer, References
from gradharness.worker.observe.side import Observation, Side, Transcript, in_step
from gradharness.worker.runners.base import Freezing

_READS_A_MODE = re.compile(r"\bis_(grad|inference_mode|autocast)_enabled\b")
_OTHER_DRAWS = "the compiler draws other random numbers than eager"
_NO_REFERENCE = "this device draws other random numbers in float64"
_HOW_DRAWN = {
    Draws.INDUCTORS: "eager was given Inductor's",
    Draws.EAGERS: "it was run again with fallback_random",
    Draws.PINNED: "they were pinned alike",
}
_FOR_INFERENCE = (
    "it is for inference, so calls with grad on, flags, modes and aliases were not compared"
)


@dataclass(frozen=True)
class Job:
    case: Case
    runner: str
    device: str
    forks: bool
    # Makes every eager run before the compiler's, and not only those that turn out to be needed.
    thorough: bool = True
    turned_off: tuple[str, ...] = ()
    # For a case that turns out to need more than its runner makes.
    warm_up_calls: int = 0


@dataclass(frozen=True)
class Comparison:
    mismatches: list[Mismatch]
    # For each call, the pair in which its numbers were compared.
    pairs: list[Pair]
    notes: list[str]
    uncompared: list[str]
    resolution: float | None = None
    # How the sides drew in the first call whose numbers differ.
    draws: Draws = Draws.OWN


class _Call(NamedTuple):
    pair: Pair
    # Why its numbers cannot be compared, or nothing.
    obstacle: str
    draws: Draws


class Build:
    def __init__(self, job: Job, only: str | None, observer: Observer) -> None:
        self._job, self._observer, self._runner = job, observer, runners.load(job.runner)
        side = Side(
            *(job.case, "eager", job.device, only),
            for_inference=runner_names.spec(job.runner).for_inference,
            warm_up_calls=max(job.warm_up_calls, self._runner.warm_up_calls),
            wrapper=runner_names.wrapper(job.runner),
            # Not in the quick runs of a reused process, which are the many.
            listens=job.thorough or not job.case.shares_process,
        )
        self.references = References(replace(side, from_state=not self._runner.is_tracer), observer)
        self._varying: set[str] = set()

    @functools.cached_property
    def transcript(self) -> Transcript:
        return self._observer(self._side)

    @functools.cached_property
    def actual(self) -> list[Observation]:
        observations = self.transcript.observations
        for seen in observations:
            # A change of mode rightly costs something, so a miss must repeat with no other call.
            if seen.cache_miss and len(observations) > 1:
                again = self._single_call(seen.call, seen.ambient)
                seen.cache_miss = again.cache_miss
                seen.failed_when_repeated |= not again.left_process_clean
            # A skip is the placement's doing only if the call is frozen under an outer no_grad.
            if seen.skipped_freezing and observations[-1].is_end:
                seen.freezing = Freezing.NOT_DUE
            elif seen.skipped_freezing:
                outer = self._single_call(seen.call, "no_grad")
                seen.failed_when_repeated |= not outer.left_process_clean
                if outer.freezing is not Freezing.DONE:
                    seen.freezing = Freezing.NOT_DUE
        return observations

    @functools.cached_property
    def unsteady(self) -> list[Mismatch]:
        """What differs between two eager runs."""
        runs = self.references
        pairs = (Pair(*both, runs.eager.options) for both in in_step(runs.calls, runs.again))
        return [found for pair in pairs for found in mismatches(pair)]

    def compare(self) -> Comparison:
        calls = self._calls(self.references, self.actual, Draws.OWN)
        pairs = [call.pair for call in calls]
        notes = list(self.references.notes)
        uncompared = [*self.references.uncompared, *self._drop_python_state(pairs)]
        uncompared += [_FOR_INFERENCE] * self.references.side.for_inference
        if any(seen.backward_compiled is False for seen in self.actual):
            uncompared.append("a backward was not compared: it ran no compiled code")
        if any(seen.missed_replay for seen in self.actual):
            uncompared.append("in some calls a CUDA graph was not replayed")
        judged = self._with_the_same_draws(calls)
        numeric, reasons = [call.pair for call in judged], [call.obstacle for call in judged]
        redone = [
            (old, new) for old, new in zip(calls, judged, strict=True) if new.draws is not Draws.OWN
        ]
        notes += (f"{old.obstacle}, so {_HOW_DRAWN[new.draws]}" for old, new in redone)
        # These calls' own random numbers have not been judged yet.
        if unseen := [
            old.pair
            for old, new in zip(calls, judged, strict=True)
            if old.obstacle in (_OTHER_DRAWS, _NO_REFERENCE) and new.draws is not Draws.INDUCTORS
        ]:
            if self.actual[-1].is_end:
                uncompared.append("how results vary was not compared: a history is not repeated")
            elif any(map(_drew_other_weights, pairs)):
                uncompared.append("how results vary was not compared: the sides drew other weights")
            elif not self._sample(unseen, resolution.measure(numeric).noise):
                uncompared.append("how results vary was not compared: a repeat raised or fell back")
        found = [mismatch for pair in pairs for mismatch in mismatches(pair)]
        wrong = [(new.draws, m) for _, new in redone for m in _wrong_numbers(new.pair)]
        found += (mismatch for _, mismatch in wrong)
        sensitivity = resolution.measure(numeric)
        uncompared += [f"values were not compared: {reason}" for reason in reasons if reason]
        uncompared += [
            f"{where} was not compared: it could not be looked into"
            for want in self.references.calls
            for where, seen in want.outputs.items()
            if seen.kind == "opaque" or (seen.kind == "tensor" and seen.numbers is None)
        ]
        if self.actual[-1].unrecorded:
            uncompared.append(f"calls after the first {limits.CALLS} were not compared one by one")
        elif len(self.actual) < len(self.references.calls) and not self.actual[-1].is_end:
            uncompared.append(
                f"later calls were not compared: call {self.actual[-1].call} broke the process"
            )
        if sensitivity.noise:
            notes.append(
                f"only rounding noise, and held to that: {min(sensitivity.noise)[1]}"
                + " and more" * (len(sensitivity.noise) > 1)
            )
        if not found and any(pair.excused for pair in numeric):
            notes.append("some numbers differ, but by no more than eager's own rounding allows")
        if any(p.references and p.references.level and not p.references.exact for p in numeric):
            notes.append("judged with no float64 run, in which the case does not run alike")
        both = (sensitivity.resolution, resolution.of_samples(numeric))
        worst = max((each for each in both if each is not None), default=None)
        draws = wrong[0][0] if wrong else Draws.OWN
        return Comparison(found, numeric, notes, uncompared, worst, draws)

    @property
    def _side(self) -> Side:
        return _compiled(self._job, self.references)

    def _single_call(self, call: int, mode: str) -> Observation:
        return self._observer(replace(self._side, single_call=(call, mode))).observations[0]

    def _calls(self, runs: References, actual: list[Observation], draws: Draws) -> list[_Call]:
        case = self._job.case
        words = case.words if isinstance(case, SourceCase) else ()
        probes = "probe" in words or bool(_READS_A_MODE.search(case.source))
        calls, drifted = [], ""
        for want, got in in_step(runs.calls, actual):
            pair = Pair(want, got, runs.eager.options, runs, not drifted, probes)
            obstacle = drifted
            if want.drew and got.returned and not self._drew_alike(pair, draws):
                obstacle = _OTHER_DRAWS
            elif runs.lacks_float64(want.call) and _wrong_numbers(pair):
                obstacle = _NO_REFERENCE  # nothing says how much of that is rounding
            calls.append(_Call(replace(pair, numbers=not obstacle), obstacle, draws))
            # State that parted ways in a call that could not be compared taints every later call.
            if (obstacle or not (want.returned and got.returned)) and _state_differs(pair):
                drifted = obstacle or f"call {want.call} raised and left the state different"
        return calls

    def _drew_alike(self, pair: Pair, draws: Draws) -> bool:
        if not (self._runner.same_random and pair.expected.drew == pair.actual.drew):
            return False
        # Inductor's seeds can leave the generator in the state in which eager's numbers leave it.
        may_be_chance = draws is Draws.OWN and self._runner.may_be_inductor
        is_doubtful = may_be_chance or pair.expected.drew_ambiguously
        return not ((is_doubtful and _wrong_numbers(pair)) or _drew_other_weights(pair))

    def _with_the_same_draws(self, calls: list[_Call]) -> list[_Call]:
        """Each call as it is; or if the sides drew other random numbers, from runs that did not."""
        judged = list(calls)
        left = [at for at, c in enumerate(calls) if c.obstacle in (_OTHER_DRAWS, _NO_REFERENCE)]
        for draws in self._ways_to_draw_alike():
            if not left:
                break
            again = self._drawing(draws)
            for at in [at for at in left if at < len(again)]:
                pair = again[at].pair
                if again[at].obstacle or pair.reached < calls[at].pair.reached:
                    continue
                # A fault that shows with Inductor's own numbers stands. A later way can only give
                # it a repro that needs no gradharness.
                if judged[at].obstacle or _wrong_numbers(pair):
                    judged[at] = again[at]
                if not (draws is Draws.INDUCTORS and _wrong_numbers(pair)):
                    left.remove(at)
        return judged

    def _ways_to_draw_alike(self) -> Iterator[Draws]:
        """The nearest to what a user runs comes first."""
        if self._runner.may_be_inductor:
            # A history runs its own backward, in which a checkpoint would draw eager's numbers.
            if self._job.device == "cpu" and not self.actual[-1].is_end:
                yield Draws.INDUCTORS
            yield Draws.EAGERS
        yield Draws.PINNED

    def _drawing(self, draws: Draws) -> list[_Call]:
        runs, actual = self.references, self.actual
        if draws is not Draws.EAGERS:
            runs = References(replace(runs.side, draws=draws), self._observer)
        if draws is not Draws.INDUCTORS:
            actual = self._observer(replace(_compiled(self._job, runs), draws=draws)).observations
        calls = self._calls(runs, actual, draws)
        self._drop_python_state([call.pair for call in calls])
        return calls

    def _drop_python_state(self, pairs: list[Pair]) -> list[str]:
        """Takes out the Python state that cannot be held against the compiler, and says which."""
        differing = {
            d.where
            for p in pairs
            if p.reached > Reached.CALL
            for d in python_state(p)
            if not p.options.ignores(d.where)
        }
        if not differing:
            return []
        if self._runner.is_tracer:
            dropped, why = differing, "a tracer drops Python side effects"
        else:
            # A clock or an address, and whatever else is kept in the same list or dict.
            changed = {where for seen in self.references.calls for where in seen.values}
            self._varying |= {_holder(m.where) for m in self.unsteady if m.where in changed}
            self.unsteady = [m for m in self.unsteady if _holder(m.where) not in self._varying]
            dropped = {where for where in differing if _holder(where) in self._varying}
            why = "it varies from one eager run to the next"
        for seen in (side for pair in pairs for side in (pair.expected, pair.actual)):
            seen.values = {
                where: value for where, value in seen.values.items() if where not in dropped
            }
        return [f"{min(dropped)} was not compared: {why}"] if dropped else []

    def _sample(self, pairs: list[Pair], noise: set[tuple[str, str]]) -> bool:
        """Gives the first pair of each mode how each side's results vary, and says if it could."""
        firsts = {p.expected.ambient: p for p in reversed(pairs) if p.reached > Reached.CALL}
        calls = tuple(sorted((p.expected.call, mode) for mode, p in firsts.items()))
        for side, name in ((self.references.side, "expected"), (self._side, "actual")):
            for seen in self._observer(replace(side, sampled=calls)).observations if calls else ():
                kept = {key: value for key, value in seen.variation.items() if key not in noise}
                getattr(firsts[seen.ambient], name).variation = kept
        return all(bool(p.expected.variation) == bool(p.actual.variation) for p in firsts.values())


def builds_of(job: Job, observer: Observer) -> list[Build]:
    if not runners.load(job.runner).one_build_per_mode:
        return [Build(job, None, observer)]
    # The modes are known only once the case has been loaded.
    first = Build(job, "first", observer)
    _, *others = dict.fromkeys(first.references.eager.options.calls)
    return [first, *(Build(job, mode, observer) for mode in others)]


def _compiled(job: Job, runs: References) -> Side:
    return replace(
        runs.side,
        runner=job.runner,
        turned_off=job.turned_off,
        # The control must agree, so it is as eager as the reference.
        uncompiled=runs.side.uncompiled and job.runner == "eager",
        own_changes=frozenset().union(*(seen.changed_internals for seen in runs.calls)),
        state_roots={seen.call: seen.state_roots for seen in runs.calls},
    )


def _wrong_numbers(pair: Pair) -> list[Mismatch]:
    return [mismatch for mismatch in mismatches(pair) if mismatch.kind == "wrong"]


def _drew_other_weights(pair: Pair) -> bool:
    """A lazy module draws them as it is traced, and so before all that the graph draws."""
    lazy, plain = pair.expected.were_lazy, Pair(pair.expected, pair.actual, pair.options)
    return bool(lazy) and any(m.where in lazy and m.kind == "wrong" for m in mutation(plain))


def _holder(where: str) -> str:
    return where.rpartition("[")[0] or where


def _state_differs(pair: Pair) -> bool:
    plain = Pair(pair.expected, pair.actual, pair.options)
    lasting = pair.expected.persistent
    return any(found.where in lasting and found.kind != "version" for found in mutation(plain))
