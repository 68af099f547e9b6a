"""One case on one runner: observe both sides, compare them, and settle the status."""

from __future__ import annotations

import functools
import importlib.util
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from gradharness.case import Case, Origin
from gradharness.result import Aspect, CallResult, Mismatch, Outcome, Status
from gradharness.worker import runners
from gradharness.worker.apart import observe_apart
from gradharness.worker.backward import cotangent_seed
from gradharness.worker.channel import Channel
from gradharness.worker.compare import Pair, compare, mutation
from gradharness.worker.failure import headline
from gradharness.worker.load import InvalidCase
from gradharness.worker.observe import Observation, Side, Transcript, observe
from gradharness.worker.runners.base import Freezing

_READS_A_MODE = re.compile(r"\bis_(grad|inference_mode|autocast)_enabled\b")
_EXTRAS = {"triton": "Triton", "transformers": "transformers", "timm": "timm"}

Observer = Callable[[Side], Transcript]


@dataclass(frozen=True)
class Job:
    case: Case
    runner: str
    device: str
    forks: bool
    # Makes every eager run before the compiler's, and not only those that turn out to be needed.
    thorough: bool = True


class NeedsCleanProcess(Exception):
    """Judging the case takes more eager runs, and the compiler has left this process unfit."""


def evaluate(job: Job, channel: Channel) -> tuple[Outcome, bool]:
    """The outcome, and whether this process is fit for another case."""
    for package, remedy in _requirements(job.case):
        if importlib.util.find_spec(package) is None:
            return Outcome(Status.UNAVAILABLE, remedy), True
    if job.case.shares_process:
        return _evaluate(job, functools.partial(observe, announce=channel.announce))
    with tempfile.TemporaryFile() as spill:
        return _evaluate(
            job, lambda side: observe_apart(replace(side, spill=spill.fileno()), channel, job.forks)
        )


def _requirements(case: Case) -> Iterator[tuple[str, str]]:
    """The extras that a built-in case imports. In a user's case a missing package is an error."""
    if case.origin is not Origin.USER:
        for package in sorted(case.imports & _EXTRAS.keys()):
            yield package, f"{_EXTRAS[package]} is not installed; it is the `{package}` extra"


def _evaluate(job: Job, observer: Observer) -> tuple[Outcome, bool]:
    in_process = job.case.shares_process
    try:
        builds = _builds(job, observer)
        if in_process and job.thorough:
            # Eager must run before a compiler has had the chance to break the process.
            for build in builds:
                _ = build.exact, build.repeats
        ran = []
        for build in builds:
            ran.append(build)
            if build.actual[-1].broke_process:
                break
        if in_process and not job.thorough:
            _vouch_for_process(ran)
        outcome = _settle(ran)
    except InvalidCase as error:
        return Outcome(Status.INVALID, str(error)), not in_process
    clean = all(seen.left_process_clean for build in ran for seen in build.actual)
    return outcome, clean or not in_process


def _vouch_for_process(builds: list[_Build]) -> None:
    """After a compiler has failed, later eager runs count only if the first still repeats."""
    actual = [seen for build in builds for seen in build.actual]
    if any(seen.broke_process or seen.changed_internals for seen in actual):
        raise NeedsCleanProcess
    if not all(seen.left_process_clean for seen in actual):
        try:
            if any(build.repeats for build in builds):
                raise NeedsCleanProcess
        except InvalidCase:
            raise NeedsCleanProcess from None


class _Build:
    """One compiled object, and the eager runs that it is judged against."""

    def __init__(self, job: Job, only: str | None, observer: Observer) -> None:
        self._job = job
        self._observer = observer
        self._side = Side(job.case, "eager", job.device, only)
        self.reference = observer(self._side)
        self.notes: list[str] = []
        self.numbers_differed = False

    @functools.cached_property
    def actual(self) -> list[Observation]:
        observations = self._compiled()
        for seen in observations:
            # A change of mode rightly costs something, so a setback must repeat with no other call.
            if seen.setback and len(observations) > 1:
                (again,) = self._compiled(alone=(seen.call, seen.ambient))
                seen.setback = again.setback
                seen.failed_when_repeated |= not again.left_process_clean
            # A skip is the placement's doing only if the call is frozen under an outer no_grad.
            if seen.freezing is Freezing.SKIPPED:
                (outer,) = self._compiled(alone=(seen.call, "no_grad"))
                seen.failed_when_repeated |= not outer.left_process_clean
                if outer.freezing is not Freezing.DONE:
                    seen.freezing = Freezing.NOT_DUE
        return observations

    def _compiled(self, alone: tuple[int, str] | None = None) -> list[Observation]:
        own = frozenset().union(*(seen.changed_internals for seen in self.reference.observations))
        side = replace(self._side, runner=self._job.runner, own_changes=own, alone=alone)
        return self._observer(side).observations

    @functools.cached_property
    def exact(self) -> dict[int, Observation]:
        """The calls that ran in float64 with the same random numbers as in eager."""
        expected = self.reference.observations
        # Under a float64 default, `torch.randn` would draw other numbers.
        side = replace(self._side, wide=True, wide_default=not any(seen.drew for seen in expected))
        try:
            wide = self._observer(side).observations
        except InvalidCase:  # make_inputs may use the model, and not expect it in float64
            return {}
        return {
            got.call: got
            for want, got in zip(expected, wide, strict=False)
            if got.drew == want.drew and bool(got.failure) == bool(want.failure)
        }

    @functools.cached_property
    def repeats(self) -> list[Mismatch]:
        """What differs between two eager runs."""
        again = self._observer(self._side).observations
        pairs = zip(self.reference.observations, again, strict=False)
        options = self.reference.options
        return [found for want, got in pairs for found in compare(Pair(want, got, options))]

    def mismatches(self) -> list[Mismatch]:
        found: list[Mismatch] = []
        same_random = runners.load(self._job.runner).same_random
        case = self._job.case
        probes = "probe" in case.words or bool(_READS_A_MODE.search(case.source))
        drifted = ""
        for want, got in zip(self.reference.observations, self.actual, strict=False):
            excuse = drifted
            if want.drew and got.returned and not (same_random and want.drew == got.drew):
                excuse = "the compiler draws other random numbers than eager"
            exact = functools.partial(self._exact_call, want.call)
            pair = Pair(want, got, self.reference.options, exact, not excuse, probes)
            found += compare(pair)
            if excuse:
                self.notes.append(f"values were not compared: {excuse}")
            self.notes += [
                f"{where} was not compared: it could not be looked into"
                for where, seen in want.outputs.items()
                if seen.kind == "opaque" or (seen.kind == "tensor" and seen.numbers is None)
            ]
            # State that parted ways in a call that could not be compared taints every later call.
            if (excuse or not (want.returned and got.returned)) and _state_differs(pair):
                drifted = excuse or f"call {want.call} raised and left the state different"
        if self.numbers_differed and not found:
            self.notes.append(
                "some numbers differ, but by no more than eager's own rounding allows"
            )
        if len(self.actual) < len(self.reference.observations):
            self.notes.append(f"call {self.actual[-1].call} broke the process, so it was the last")
        return found

    def _exact_call(self, call: int) -> Observation | None:
        self.numbers_differed = True
        if call not in self.exact:
            self.notes.append("judged by tolerance alone: the case does not run alike in float64")
        return self.exact.get(call)


def _builds(job: Job, observer: Observer) -> list[_Build]:
    if not runners.load(job.runner).one_build_per_mode:
        return [_Build(job, None, observer)]
    # The modes are known only once the case has been loaded.
    first = _Build(job, "first", observer)
    _, *others = dict.fromkeys(first.reference.options.calls)
    return [first, *(_Build(job, mode, observer) for mode in others)]


def _state_differs(pair: Pair) -> bool:
    plain = Pair(pair.expected, pair.actual, pair.options)
    return any(found.where in pair.expected.persistent for found in mutation(plain))


def _settle(builds: list[_Build]) -> Outcome:
    mismatches = sorted((m for build in builds for m in build.mismatches()), key=lambda m: m.call)
    pairs = sorted(
        (pair for b in builds for pair in zip(b.reference.observations, b.actual, strict=False)),
        key=lambda pair: pair[0].call,
    )
    # An eager that varies would pass its variation off as rounding, so check it then too.
    suspect = [build for build in builds if mismatches or build.numbers_differed]
    unsteady = [found for build in suspect for found in build.repeats]
    if unsteady:
        status, detail = Status.FLAKY, f"eager disagrees with itself: {_summary(unsteady[0])}"
        mismatches = []
    else:
        status, detail = _verdict(mismatches, [got for _, got in pairs])
    notes = dict.fromkeys(note for build in builds for note in build.notes)
    eager_errors = [want.failure.message for want, _ in pairs if want.failure]
    return Outcome(
        status,
        "; ".join([detail, *list(notes)[:10]]),
        calls=tuple(
            CallResult(want.call, want.ambient, bool(want.failure), bool(got.failure), got.compiled)
            for want, got in pairs
        ),
        mismatches=tuple(mismatches),
        eager_error=headline(eager_errors[0]) if eager_errors else "",
        watched=builds[0].reference.watched,
        outputs=_backward_roots([want for want, _ in pairs], builds[0]) if mismatches else (),
    )


def _backward_roots(expected: list[Observation], build: _Build) -> tuple[tuple[int, str], ...]:
    options = build.reference.options
    outputs = {name: seen for call in expected for name, seen in call.outputs.items()}
    return tuple(
        (cotangent_seed(name), seen.access)
        for name, seen in outputs.items()
        if options.backward and seen.kind == "tensor" and not options.ignores(name)
    )


def _verdict(mismatches: list[Mismatch], actual: list[Observation]) -> tuple[Status, str]:
    for found in mismatches:
        if found.aspect is Aspect.EXCEPTION and "raises" in found.kind:
            return Status.ERROR, f"call {found.call} ({found.ambient}): {headline(found.actual)}"
    if mismatches:
        more = f" (and {len(mismatches) - 1} more)" if len(mismatches) > 1 else ""
        return Status.MISMATCH, _summary(mismatches[0]) + more
    for seen in actual:
        if seen.failure and seen.failure.refused:
            return Status.UNSUPPORTED, headline(seen.failure.message)
    compiled = sum(seen.compiled for seen in actual)
    if not compiled:
        return Status.NOT_COMPILED, "no call ran compiled code"
    return Status.AGREE, f"compiled code ran in {compiled} of {len(actual)} calls"


def _summary(found: Mismatch) -> str:
    return (
        f"call {found.call} ({found.ambient}): {found.aspect} of {found.where}: "
        f"expected {headline(found.expected)}, got {headline(found.actual)}"
    )
