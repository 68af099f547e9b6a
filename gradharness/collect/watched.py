"""Reads what the processes of a watched program wrote down, as a case and a result for each thing
that it compiled.
"""

import json
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gradharness.core import watch_log
from gradharness.core.case import WatchedCase
from gradharness.core.result import (
    CallResult,
    Extent,
    Outcome,
    Result,
    Status,
    Target,
    Watched,
)
from gradharness.core.text import counted
from gradharness.core.watch_log import CallEntry, CompiledEntry

_MOST_NOTES = 10
_MOST_BREAKS = 100


@dataclass(frozen=True)
class Logged:
    case: WatchedCase
    result: Result
    versions: dict[str, str]
    # By number, the calls that were saved for narrowing.
    saved: dict[int, WatchedCase]
    # The index of the GPU that those ran on.
    gpu: int | None


def read(folder: Path, own_rank: int = 0) -> list[Logged]:
    found = [each for log in folder.glob(f"*/{watch_log.LOG_NAME}") for each in _of_process(log)]
    found.sort(key=lambda each: (each[0].rank, each[0].time))
    # A module that is compiled in a parent process and called in its forks, or that is copied.
    listed = {(entry.file, entry.line) for entry, made, _ in found if made}
    compiled, names = [], Counter[str]()
    for entry, made, calls in found:
        if not made and ((entry.file, entry.line) in listed or not entry.is_users):
            continue
        listed.add((entry.file, entry.line))
        place = f"{entry.file}:{entry.line}"
        rank = f" (rank {entry.rank})" if made and entry.rank not in (0, own_rank) else ""
        names[place + rank] += 1
        number = f"#{names[place + rank]}" if names[place + rank] > 1 else ""
        name = f"{entry.file}: {entry.name}"
        case = WatchedCase(place + number + rank, "", name=name)
        result = Result(case.id, _target(entry, calls), outcome(entry.rank, made, calls))
        saved = {call.check.call: call.saved for call in calls if call.saved}
        gpu = next((call.gpu for call in calls if call.saved), None)
        compiled.append(Logged(case, result, entry.versions, saved, gpu))
    return compiled


def is_whole(folder: Path) -> bool:
    """False if some process could not write, as on a full disk."""
    homes = (home for home in folder.iterdir() if home.is_dir())
    return all(_counts(home)[:1] == [0] for home in homes)


def outcome(rank: int, made: int, calls: Sequence[CallEntry]) -> Outcome:
    is_zero = watch_log.zero_throughout(call.is_zero for call in calls)
    watched = Watched(
        rank,
        calls_made=made,
        checks=tuple(call.check for call in calls),
        graphs_run=len({serial for call in calls for serial in call.graphs}),
        graphs_checked=len({serial for call in calls for serial in call.graphs_checked}),
        zero_gradients=tuple(name for name, zero in is_zero.items() if zero),
    )
    status, extent = _status(calls), _extent(calls)
    notes = [*(extent.shortfall if extent else ()), *(n for call in calls for n in call.notes)]
    notes = list(dict.fromkeys(notes))[:_MOST_NOTES]
    said = f"checked {watched.calls_checked:,} of {counted(made, 'call')}"
    if not made or status is Status.NOT_COMPILED:
        said = "no call ran compiled code" if made else "it was never called"
    elif status is Status.INCONCLUSIVE and not notes:
        said += "; no fault could have shown: even a zeroed result would pass"
    mismatches = tuple(mismatch for call in calls for mismatch in call.mismatches)
    if mismatches:
        said = f"{mismatches[0].subject}; {said}"
    resolutions = (call.check.resolution for call in calls)
    noted = tuple(each for call in calls for each in call.noted)
    return Outcome(
        status,
        "; ".join([said, *(each.sentence for each in noted[:1]), *notes]),
        calls=tuple(
            CallResult(c.check.call, c.check.ambient, c.eager_raised, c.raised, _has_run(c))
            for c in calls
        ),
        mismatches=mismatches,
        resolution=max((each for each in resolutions if each is not None), default=None),
        uncompared=tuple(notes),
        extent=extent,
        in_program=watched,
        noted=noted,
    )


def _status(calls: Sequence[CallEntry]) -> Status:
    by_state = defaultdict(set)
    for call in calls:
        by_state[call.check.state].add(call.check.status)
    statuses = set().union(*by_state.values())
    for failing in (Status.ERROR, Status.MISMATCH):
        if failing in statuses:
            return failing
    # Evaluation that agrees says nothing of training whose numbers could not be judged.
    if any(Status.INCONCLUSIVE in met and Status.AGREE not in met for met in by_state.values()):
        return Status.INCONCLUSIVE
    unjudged = (call for call in calls if call.check.status == Status.INCONCLUSIVE)
    if any(watch_log.OTHER_DRAWS in note for call in unjudged for note in call.notes):
        return Status.INCONCLUSIVE
    if Status.AGREE in statuses:
        return Status.AGREE
    return Status.NOT_COMPILED if statuses == {Status.NOT_COMPILED} else Status.UNSUPPORTED


def _extent(calls: Sequence[CallEntry]) -> Extent | None:
    returned = [call for call in calls if not call.raised]
    if not returned or not any(call.graphs or not _has_run(call) for call in returned):
        return None
    shares = [call.operations[1] / call.operations[0] for call in returned if call.operations]
    idle = [0.0 for call in returned if not _has_run(call)]
    is_known = shares or len(idle) == len(returned)
    return Extent(
        max(len(call.graphs) for call in returned),
        tuple(dict.fromkeys(place for call in calls for place in call.breaks))[:_MOST_BREAKS],
        statistics.fmean(shares + idle) if is_known else None,
    )


def _has_run(call: CallEntry) -> bool:
    return call.check.status != Status.NOT_COMPILED


def _target(entry: CompiledEntry, calls: Sequence[CallEntry]) -> Target:
    runner = entry.runner
    if runner.startswith("export") and len({call.check.ambient for call in calls}) > 1:
        runner += "+once"
    device = "cuda" if any(call.gpu is not None for call in calls) else "cpu"
    return Target(runner, device, "torch-" + ".".join(entry.versions["torch"].split(".")[:2]))


def _of_process(log: Path) -> Iterator[tuple[CompiledEntry, int, list[CallEntry]]]:
    """Each with how many calls were made of it, and those that were due."""
    compiled: dict[int, CompiledEntry] = {}
    calls: dict[int, dict[int, CallEntry]] = defaultdict(dict)
    with log.open("rb") as file:
        for line in file:
            try:
                fields = json.loads(line)
            except ValueError:  # the process was killed as it wrote, or the disk was full
                continue
            if "compiled" in fields:
                entry = msgspec.convert(fields["compiled"], CompiledEntry)
                compiled[entry.index] = entry
            else:
                call = msgspec.convert(fields["call"], CallEntry)
                calls[call.index][call.check.call] = call
    counts = _counts(log.parent)
    for index, entry in compiled.items():
        due = [calls[index][number] for number in sorted(calls[index])]
        yield entry, counts[index] if index < len(counts) else len(due), due


def _counts(home: Path) -> list[int]:
    file = home / watch_log.COUNTS_NAME
    data = file.read_bytes() if file.exists() else b""
    return memoryview(data).cast(watch_log.COUNT_TYPE).tolist() if len(data) % 8 == 0 else []
