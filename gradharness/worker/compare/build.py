"""One compiled object of a case, and what differs between it and eager."""

import functools
import re
from dataclasses import dataclass, replace

from gradharness.core import limits, runner_names
from gradharness.core.case import Case
from gradharness.core.result import Mismatch
from gradharness.worker import runners
from gradharness.worker.compare import resolution
from gradharness.worker.compare.aspects.record import Reached
from gradharness.worker.compare.aspects.results import mutation, python_state
from gradharness.worker.compare.pair import Pair
from gradharness.worker.compare.references import Observer, References
from gradharness.worker.observe.side import Observation, Side, Transcript, in_step
from gradharness.worker.runners.base import Freezing

_READS_A_MODE = re.compile(r"\bis_(grad|inference_mode|autocast)_enabled\b")
_OTHER_DRAWS = "the compiler draws other random numbers than eager"
_NO_REFERENCE = "this device draws other random numbers in float64"
_PINNED_FOR = (_OTHER_DRAWS, _NO_REFERENCE)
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


@dataclass(frozen=True)
class Comparison:
    mismatches: list[Mismatch]
    # Each call's pair, with its random operations pinned where they had to be.
    pairs: list[Pair]
    notes: list[str]
    uncompared: list[str]
    resolution: float | None = None


class Build:
    def __init__(
        self, job: Job, only: str | None, observer: Observer, pinned: bool = False
    ) -> None:
        self._job, self._observer, self._runner = job, observer, runners.load(job.runner)
        side = Side(
            *(job.case, "eager", job.device, only),
            for_inference=runner_names.spec(job.runner).for_inference,
            warm_up_calls=self._runner.warm_up_calls,
            pinned=pinned,
            wrapper=runner_names.wrapper(job.runner),
            # Not in the quick runs of a reused process, which are the many.
            listens=job.thorough or not job.case.shares_process,
        )
        self.references = References(replace(side, from_state=not self._runner.is_tracer), observer)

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
        return [found for pair in pairs for found in pair.mismatches()]

    def compare(self) -> Comparison:
        pairs, reasons = self._pairs()
        notes = list(self.references.notes)
        uncompared = [*self.references.uncompared, *self._drop_python_state(pairs)]
        uncompared += [_FOR_INFERENCE] * self.references.side.for_inference
        if any(seen.backward_compiled is False for seen in self.actual):
            uncompared.append("a backward was not compared: it ran no compiled code")
        numeric, redone = list(pairs), []
        if drawing := [at for at, reason in enumerate(reasons) if reason in _PINNED_FOR]:
            pinned = Build(self._job, self.references.side.only, self._observer, pinned=True)
            again = pinned._pairs()[0]
            pinned._drop_python_state(again)
            for at in (at for at in drawing if at < len(again)):
                if again[at].numbers and again[at].reached >= pairs[at].reached:
                    notes.append(f"{reasons[at]}, so they were pinned alike")
                    numeric[at], reasons[at] = again[at], ""
                    redone += [m for m in again[at].mismatches() if m.kind == "wrong"]
            noise = resolution.measure(numeric).noise
            if self.actual[-1].is_end:
                uncompared.append("how results vary was not compared: a history is not repeated")
            elif not self._sample([pairs[at] for at in drawing], noise):
                uncompared.append("how results vary was not compared: a repeat raised or fell back")
        found = [mismatch for pair in pairs for mismatch in pair.mismatches()] + redone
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
        return Comparison(found, numeric, notes, uncompared, worst)

    @property
    def _side(self) -> Side:
        runs = self.references
        return replace(
            runs.side,
            runner=self._job.runner,
            # The control must agree, so it is as eager as the reference.
            uncompiled=runs.side.uncompiled and self._job.runner == "eager",
            own_changes=frozenset().union(*(seen.changed_internals for seen in runs.calls)),
            state_roots={seen.call: seen.state_roots for seen in runs.calls},
        )

    def _single_call(self, call: int, mode: str) -> Observation:
        return self._observer(replace(self._side, single_call=(call, mode))).observations[0]

    def _pairs(self) -> tuple[list[Pair], list[str]]:
        """Each call's, and for each why its numbers cannot be compared, or nothing."""
        case, runs = self._job.case, self.references
        probes = "probe" in case.words or bool(_READS_A_MODE.search(case.source))
        pairs, reasons, drifted = [], [], ""
        for want, got in in_step(runs.calls, self.actual):
            reason = drifted
            if (
                want.drew
                and got.returned
                and not (self._runner.same_random and want.drew == got.drew)
            ):
                reason = _OTHER_DRAWS
            pair = Pair(want, got, runs.eager.options, runs, not reason, probes)
            if runs.lacks_float64(want.call) and any(m.kind == "wrong" for m in pair.mismatches()):
                # Nothing says how much of that is rounding.
                pair, reason = replace(pair, numbers=False), _NO_REFERENCE
            pairs.append(pair)
            reasons.append(reason)
            # State that parted ways in a call that could not be compared taints every later call.
            if (reason or not (want.returned and got.returned)) and _state_differs(pairs[-1]):
                drifted = reason or f"call {want.call} raised and left the state different"
        return pairs, reasons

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
            varying = {_holder(m.where) for m in self.unsteady if m.where in changed}
            self.unsteady = [m for m in self.unsteady if _holder(m.where) not in varying]
            dropped = {where for where in differing if _holder(where) in varying}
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


def _holder(where: str) -> str:
    return where.rpartition("[")[0] or where


def _state_differs(pair: Pair) -> bool:
    plain = Pair(pair.expected, pair.actual, pair.options)
    lasting = pair.expected.persistent
    return any(found.where in lasting and found.kind != "version" for found in mutation(plain))
