"""One case on one runner: observe both sides, compare them, and settle the status."""

import functools
import importlib.util
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gradharness.core.case import Case, Origin, curated_folder
from gradharness.core.result import CallResult, Mismatch, Outcome, Replay, Status
from gradharness.worker import runners
from gradharness.worker.compare.build import Build, Job, Observer, builds_of
from gradharness.worker.observe.calls import Observation
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.isolated import observe_here, observe_isolated
from gradharness.worker.process.script import run_script
from gradharness.worker.state.backward import cotangent_seed
from gradharness.worker.state.failure import headline
from gradharness.worker.state.load import InvalidCase

_EXTRAS = {"triton": "Triton", "transformers": "transformers", "timm": "timm"}


class NeedsCleanProcess(Exception):
    """Judging the case takes more eager runs, and the compiler has left this process unfit."""


def evaluate(job: Job, channel: Channel) -> tuple[Outcome, bool]:
    """The outcome, and whether this process is fit for another case."""
    if job.case.origin is Origin.REPRO:
        return run_script(job.case.source, eagerly=job.runner == "eager"), True
    for package, remedy in _requirements(job.case):
        if importlib.util.find_spec(package) is None:
            return Outcome(Status.UNAVAILABLE, remedy), True
    if job.case.shares_process:
        return _evaluate(job, functools.partial(observe_here, channel=channel))
    with tempfile.TemporaryFile() as spill:
        return _evaluate(
            job,
            lambda side: observe_isolated(replace(side, spill=spill.fileno()), channel, job.forks),
        )


def _requirements(case: Case) -> Iterator[tuple[str, str]]:
    """The extras that a built-in case imports. In a user's case a missing package is an error."""
    if case.origin is not Origin.USER or Path(case.path).is_relative_to(curated_folder()):
        for package in sorted(case.imports & _EXTRAS.keys()):
            yield package, f"{_EXTRAS[package]} is not installed; it is the `{package}` extra"


def _evaluate(job: Job, observer: Observer) -> tuple[Outcome, bool]:
    in_process = job.case.shares_process
    try:
        builds = builds_of(job, observer)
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
        outcome = _settle(job, ran)
    except InvalidCase as error:
        return Outcome(Status.INVALID, str(error)), not in_process
    clean = all(seen.left_process_clean for build in ran for seen in build.actual)
    return outcome, clean or not in_process


def _vouch_for_process(builds: list[Build]) -> None:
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


def _settle(job: Job, builds: list[Build]) -> Outcome:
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
        replay=_replay(job, [want for want, _ in pairs], builds[0]),
    )


def _replay(job: Job, expected: list[Observation], build: Build) -> Replay:
    options = build.reference.options
    outputs = {name: seen for call in expected for name, seen in call.outputs.items()}
    roots = tuple(
        (cotangent_seed(name), seen.dense.format(seen.access))
        for name, seen in outputs.items()
        if options.backward and seen.kind == "tensor" and not options.ignores(name)
    )
    return replace(
        build.reference.replay,
        one_build_per_mode=runners.load(job.runner).one_build_per_mode,
        drew=any(call.drew for call in expected),
        returns_tensors=all(seen.kind == "tensor" for seen in outputs.values()),
        outputs=roots if outputs else None,
    )


def _verdict(mismatches: list[Mismatch], actual: list[Observation]) -> tuple[Status, str]:
    for found in mismatches:
        if found.aspect == "exception" and "raises" in found.kind:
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
