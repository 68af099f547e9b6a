"""One case on one runner: the processes that its sides run in, and the order of its runs."""

import importlib.util
import re
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from gradharness.core.case import Case, VariedCase, WatchedCase, curated_folder
from gradharness.core.errors import InvalidCase
from gradharness.core.result import Outcome, Status
from gradharness.worker.compare.build import Build, Job, builds_of
from gradharness.worker.compare.references import Observer
from gradharness.worker.compare.verdict import settle
from gradharness.worker.observe.gpu import LostInEager
from gradharness.worker.observe.side import Side, Transcript, Unfit
from gradharness.worker.process.channel import Channel
from gradharness.worker.process.eager_runs import EagerRuns
from gradharness.worker.process.isolated import InternalError, observe_here, observe_isolated
from gradharness.worker.process.opinfo import lacked
from gradharness.worker.runners import cudagraphs
from gradharness.worker.setup.load import TorchLacks
from gradharness.worker.state.failure import FULL_GPU

_EXTRAS = {"triton": "Triton", "transformers": "transformers", "timm": "timm"}
# Errors that are nobody's fault, whether the case meets them as it loads or the code that reads it.
_OF_THE_GPU = (
    (FULL_GPU.pattern, "it does not fit in the worker's share of the GPU; raise --memory"),
    (cudagraphs.OVERWRITTEN.pattern, "it keeps an output of a CUDA graph past the next replay"),
)


class NeedsCleanProcess(Exception):
    """Judging the case takes more eager runs, and the compiler has left this process unfit."""


def evaluate(
    job: Job, channel: Channel, eager: EagerRuns | None = None, surveys: bool = False
) -> tuple[Outcome, bool]:
    """The outcome, and whether this process is fit for another case."""
    for package, remedy in _requirements(job.case):
        if importlib.util.find_spec(package) is None:
            return Outcome(Status.UNAVAILABLE, remedy), True
    if why := lacked(job.case):
        return Outcome(Status.UNAVAILABLE, why), True
    shared = (eager or EagerRuns(None, channel)).observe
    if job.case.shares_process:
        return _evaluate(job, partial(shared, partial(observe_here, channel=channel)), surveys)
    with tempfile.TemporaryFile() as spill:

        def isolated(side: Side) -> Transcript:
            return observe_isolated(replace(side, spill=spill.fileno()), channel, job.forks)

        return _evaluate(job, partial(shared, isolated), surveys)


def _requirements(case: Case) -> Iterator[tuple[str, str]]:
    """The extras that a built-in case imports. In a user's case a missing package is an error."""
    if _is_built_in(case):
        for package in sorted(case.imports & _EXTRAS.keys()):
            yield package, f"{_EXTRAS[package]} is not installed; it is the `{package}` extra"


def _is_built_in(case: Case) -> bool:
    return not case.comes_from_user or Path(case.path).is_relative_to(curated_folder())


def _evaluate(job: Job, observer: Observer, surveys: bool) -> tuple[Outcome, bool]:
    in_process = job.case.shares_process
    try:
        if surveys:
            side = Side(job.case, "eager", job.device, uncompiled=True, bare=True, surveys=True)
            return Outcome(Status.AGREE, "", survey=observer(side).survey), True
        builds = builds_of(job, observer)
        if in_process and job.thorough:
            # Eager must run before a compiler has had the chance to break the process.
            for build in builds:
                _ = build.references.exact, build.unsteady
                while build.references.sample_more():
                    pass
        ran = []
        for build in builds:
            ran.append(build)
            if build.actual[-1].broke_process:
                break
        if in_process and not job.thorough:
            _vouch_for_process(ran)
        outcome = settle(job, ran)
    except NeedsCleanProcess:
        raise
    except Exception as error:  # noqa: BLE001 - reported as the case's failure, or gradharness's own
        return _stopped_by(error, job.case)
    clean = all(seen.left_process_clean for build in ran for seen in build.actual)
    if outcome.status is Status.AGREE and any(map(_needs_warming_up, ran)):
        return _evaluate(replace(job, warm_up_calls=cudagraphs.WARM_UP_CALLS), observer, surveys)
    return outcome, clean or not in_process


def _needs_warming_up(build: Build) -> bool:
    """Whether the case has turned CUDA graphs on itself. A history makes its own calls."""
    is_warm = build.references.side.warm_up_calls >= cudagraphs.WARM_UP_CALLS
    has_missed = any(seen.missed_replay for seen in build.actual)
    return has_missed and not (is_warm or build.actual[-1].is_end)


def _stopped_by(error: Exception, case: Case) -> tuple[Outcome, bool]:
    for pattern, why in _OF_THE_GPU:
        if re.search(pattern, str(error)):
            return Outcome(Status.UNSUPPORTED, why), not case.shares_process
    if isinstance(error, InvalidCase):
        if isinstance(error, TorchLacks) and _is_built_in(case):
            return Outcome(
                Status.UNAVAILABLE, f"this torch is too old or too new: {error.cause}"
            ), True
        if isinstance(case, VariedCase):  # if the file is at fault, its own rows say so
            return Outcome(Status.UNSUPPORTED, f"the variation cannot be set up: {error}"), True
        if isinstance(case, WatchedCase):
            cause = str(error).removeprefix(case.path).split(": ", 2)[-1]
            return Outcome(Status.UNSUPPORTED, f"it cannot be run in a worker: {cause}"), True
        return Outcome(Status.INVALID, str(error)), not case.shares_process
    if isinstance(error, Unfit):
        return Outcome(Status.UNSUPPORTED, str(error)), True
    if isinstance(error, LostInEager):
        return Outcome(Status.UNSUPPORTED, str(error)), False
    trace = str(error) if isinstance(error, InternalError) else traceback.format_exc()
    cause = trace.strip().rpartition("\n")[2][:300]
    return Outcome(Status.INTERNAL, f"gradharness failed: {cause}", traceback=trace), False


def _vouch_for_process(builds: list[Build]) -> None:
    """After a compiler has failed, later eager runs count only if the first still repeats."""
    actual = [seen for build in builds for seen in build.actual]
    if any(seen.broke_process or seen.changed_internals for seen in actual):
        raise NeedsCleanProcess
    if not all(seen.left_process_clean for seen in actual):
        try:
            if any(build.unsteady for build in builds):
                raise NeedsCleanProcess
        except InvalidCase:
            raise NeedsCleanProcess from None
