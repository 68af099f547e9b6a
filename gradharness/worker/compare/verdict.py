"""From what a case's builds show to its status."""

from dataclasses import replace

from gradharness.core.case import LiveCase, SourceCase
from gradharness.core.result import (
    AUTOGRAD_CHECK,
    CallResult,
    Draws,
    Mismatch,
    Outcome,
    Remarks,
    Replay,
    Status,
)
from gradharness.core.text import headline
from gradharness.worker import runners
from gradharness.worker.compare.aspects import without_notes
from gradharness.worker.compare.build import Build, Comparison, Job
from gradharness.worker.compare.extent import measure
from gradharness.worker.compare.resolution import has_numbers
from gradharness.worker.observe.side import Observation, in_step
from gradharness.worker.runners.as_compiled import AsCompiled, backend_of
from gradharness.worker.state.backward import cotangent_seed

_MOST_NOTES = 10


def settle(job: Job, builds: list[Build]) -> Outcome:
    comparisons = [build.compare() for build in builds]
    mismatches = sorted((m for each in comparisons for m in each.mismatches), key=lambda m: m.call)
    noted: list[Mismatch] = []
    if job.case.comes_from_user:
        mismatches, noted = without_notes(mismatches)
    both = (pair for b in builds for pair in in_step(b.references.calls, b.actual))
    expected, actual = zip(*sorted(both, key=lambda pair: pair[0].call), strict=True)
    resolutions = [each.resolution for each in comparisons if each.resolution is not None]
    # An eager that varies would pass its variation off as rounding, so check it then too.
    doubted = mismatches or any(pair.excused for each in comparisons for pair in each.pairs)
    if unsteady := [found for build in builds if doubted for found in build.unsteady]:
        status, detail = Status.FLAKY, f"eager disagrees with itself: {unsteady[0].sentence}"
        mismatches = []
    else:
        status, detail = _status(mismatches, actual)
    if status in (Status.AGREE, Status.NOT_COMPILED) and _always_raises(job, builds[0], expected):
        status, detail = (
            Status.INCONCLUSIVE,
            "eager raises in every call; set RAISES = True if it should",
        )
    elif status is Status.AGREE and _history_fails(job, builds[0], expected[-1]):
        status, detail = (
            Status.INCONCLUSIVE,
            "the history raises in eager; set RAISES = True if it should",
        )
    elif status is Status.AGREE and not resolutions and _is_blind(job, comparisons, expected):
        status, detail = (
            Status.INCONCLUSIVE,
            "no fault could have shown: even a zeroed result would pass",
        )
    uncompared = list(dict.fromkeys(why for each in comparisons for why in each.uncompared))
    extent = measure(job, builds)
    if extent and job.case.is_written:
        omitted = job.case.omitted if isinstance(job.case, LiveCase) else ()
        uncompared[:0] = [*extent.shortfall, *omitted]
    notes = [
        *(each.sentence for each in noted[:1]),
        *uncompared,
        *dict.fromkeys(note for each in comparisons for note in each.notes),
    ]
    # A named history raises in eager only where it sets out to.
    eager_errors = [
        seen.failure.message for seen in expected if seen.failure and not _has_named_history(job)
    ]
    return Outcome(
        status,
        "; ".join([detail, *notes[:_MOST_NOTES]]),
        calls=tuple(
            CallResult(want.call, want.ambient, bool(want.failure), bool(got.failure), got.compiled)
            for want, got in zip(expected, actual, strict=True)
            if not want.is_end
        ),
        mismatches=tuple(mismatches),
        eager_error=headline(eager_errors[0]) if eager_errors else "",
        replay=_replay(job, expected, builds[0], comparisons),
        resolution=max(resolutions, default=None),
        uncompared=tuple(uncompared[:_MOST_NOTES]),
        executors=tuple(sorted({name for seen in actual for name in seen.executors})),
        extent=extent,
        remarks=_remarks(builds) if mismatches or job.turned_off else None,
        noted=tuple(noted),
        graph_digests=builds[0].transcript.graph_digests,
    )


def _remarks(builds: list[Build]) -> Remarks | None:
    if not (heard := [remarks for build in builds if (remarks := build.transcript.remarks)]):
        return None
    eager = (build.references.eager.remarks for build in builds)
    anyway = {warning for remarks in eager if remarks for warning in remarks.warnings}
    return Remarks(
        tuple(dict.fromkeys(w for each in heard for w in each.warnings if w not in anyway)),
        tuple(dict.fromkeys(graph for each in heard for graph in each.graphs)),
        tuple(dict.fromkeys(error for each in heard for error in each.errors)),
        sum(each.graph_breaks for each in heard),
    )


def _status(mismatches: list[Mismatch], actual: tuple[Observation, ...]) -> tuple[Status, str]:
    for found in mismatches:
        if found.aspect == "exception" and "raises" in found.kind:
            return Status.ERROR, f"{found.moment}: {headline(found.actual)}"
    if mismatches:
        more = f" (and {len(mismatches) - 1} more)" if len(mismatches) > 1 else ""
        return Status.MISMATCH, mismatches[0].sentence + more
    for seen in actual:
        if seen.failure and seen.failure.refused:
            return Status.UNSUPPORTED, headline(seen.failure.message)
    compiled = sum(seen.compiled for seen in actual)
    if not compiled:
        return Status.NOT_COMPILED, "no call ran compiled code"
    if {seen.backward_compiled for seen in actual} - {None} == {False}:
        return Status.NOT_COMPILED, "no backward ran compiled code"
    return (
        Status.AGREE,
        f"compiled code ran in {compiled} of {sum(not s.is_end for s in actual)} calls",
    )


def _has_named_history(job: Job) -> bool:
    return isinstance(job.case, SourceCase) and bool(job.case.history)


def _always_raises(job: Job, build: Build, expected: tuple[Observation, ...]) -> bool:
    """Whether eager raises in every call of a hand-written case that is not meant to."""
    if not job.case.is_written or build.references.eager.options.raises:
        return False
    calls = [seen for seen in expected if not seen.is_end]
    meant = all(seen.failure and seen.failure.deliberate for seen in calls)
    return not meant and not any(seen.returned for seen in calls)


def _history_fails(job: Job, build: Build, last: Observation) -> bool:
    """Whether a hand-written history fails in eager, and not by its `raise` or autograd's."""
    if not job.case.is_written or _has_named_history(job) or not (last.is_end and last.failure):
        return False
    meant = last.failure.deliberate or last.failure.type == AUTOGRAD_CHECK
    return not (meant or build.references.eager.options.raises)


def _is_blind(job: Job, comparisons: list[Comparison], expected: tuple[Observation, ...]) -> bool:
    if not job.case.is_written and any(seen.failure for seen in expected):
        return False
    return any(has_numbers(pair) for each in comparisons for pair in each.pairs)


def _replay(
    job: Job, expected: tuple[Observation, ...], build: Build, comparisons: list[Comparison]
) -> Replay:
    options = build.references.eager.options
    outputs = {n: seen for call in expected if not call.is_end for n, seen in call.outputs.items()}
    kept = {name: call.state[name] for call in expected for name in call.state_roots}
    roots = tuple(
        (cotangent_seed(name), seen.dense.format(seen.access))
        for name, seen in (outputs | kept).items()
        if options.backward and seen.kind == "tensor" and not options.ignores(name)
    )
    drawn = (each.draws for each in comparisons if each.draws is not Draws.OWN)
    runner, has_parts = runners.load(job.runner), build.references.eager.has_compiled_parts
    return replace(
        build.references.eager.replay,
        one_build_per_mode=runner.one_build_per_mode,
        compile_keywords=tuple(f"{k}={v!r}" for k, v in runner.keywords(options).items()),
        backend=backend_of(options, has_parts) if isinstance(runner, AsCompiled) else "",
        drew=any(call.drew for call in expected),
        draws=next(drawn, Draws.OWN),
        has_compiled_parts=has_parts,
        returns_tensors=all(seen.kind == "tensor" for seen in outputs.values()),
        outputs=roots if outputs else None,
    )
