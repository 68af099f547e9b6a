"""Several runs or shards as one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gradharness import __version__
from gradharness.core.case import Case
from gradharness.core.errors import InputError
from gradharness.core.finding import Finding, State
from gradharness.core.result import Target
from gradharness.store import journal
from gradharness.store.run import Header, MergedRun, Plan, Review, Run, TargetInfo

Named = Sequence[tuple[Path, Run]]


def merge(named: Named, needs_every_shard: bool = True) -> Run:
    runs = [run for _, run in named]
    parts = [part for path, run in named for part in _parts(path, run)]
    if (conflict := next(_conflicts(named, parts), None)) is not None:
        raise InputError(f"these runs do not belong together: {conflict}. Nothing was written.")
    merged = Run(_header(runs, parts))
    merged.cases, merged.plan = _cases(runs)
    merged.targets = _targets(runs)
    merged.results = {key: result for run in runs for key, result in run.results.items()}
    merged.findings = _findings(runs)
    merged.review = _review(runs, merged, parts, needs_every_shard)
    return merged


def _parts(path: Path, run: Run) -> list[MergedRun]:
    header = run.header
    shard, targets = header.arguments.shard, [info.target for info in run.asked]
    whole = MergedRun(
        str(path), header.suite_hash, shard, header.baseline_hash, targets, bool(run.review)
    )
    return list(header.parts or [whole])


def _by_target(parts: Iterable[MergedRun]) -> dict[Target, list[MergedRun]]:
    found = defaultdict(list)
    for part in parts:
        for target in part.targets:
            found[target].append(part)
    return found


def _conflicts(named: Named, parts: list[MergedRun]) -> Iterator[str]:
    for target, having in _by_target(parts).items():
        first, *others = having
        for other in others:
            both = f"{first.folder} and {other.folder}"
            if max(first.shard[1], other.shard[1]) > 1:
                if first.suite_hash != other.suite_hash:
                    yield f"{both} are shards of different cases (another suite, seed or file)"
                if first.shard[1] != other.shard[1]:
                    yield f"{both} are split {first.shard[1]} and {other.shard[1]} ways"
            if len({first.baseline_hash, other.baseline_hash} - {None}) > 1:
                yield f"{both} judged {target.runner} against different baselines"
    said: dict[object, tuple[Path, object]] = {}
    ran: dict[tuple[str, Target], Path] = {}
    for path, run in named:
        for subject, value in _claims(run):
            where, earlier = said.setdefault(subject, (path, value))
            if earlier != value:
                yield f"{where} and {path} differ in {subject}"
        for case, target in run.results.keys() & ran.keys():
            yield f"{ran[case, target]} and {path} both ran {case} on {' '.join(target)}"
        ran |= dict.fromkeys(run.results, path)


def _claims(run: Run) -> Iterator[tuple[str, object]]:
    yield "how finding ids are made; run the older one again", run.header.id_scheme
    for env, versions in run.versions.items():
        for library in versions.keys() - {"python"}:
            yield (
                f"the {library} of {env}; name them apart with --python LABEL=EXE",
                versions[library],
            )
    for case in run.cases.values():
        yield f"the source of {case.id}", case.source


def _header(runs: list[Run], parts: list[MergedRun]) -> Header:
    first = min((run.header for run in runs), key=lambda header: header.started)
    united: dict[str, Any] = {
        key: tuple(dict.fromkeys(v for run in runs for v in getattr(run.header.arguments, key)))
        for key in ("paths", "runners", "devices", "pythons")
    }
    shards = {part.shard for part in parts}
    shard = shards.pop() if len(shards) == 1 else (1, 1)
    return replace(
        first,
        gradharness=__version__,
        format=journal.FORMAT,
        arguments=replace(first.arguments, shard=shard, **united),
        environments=list(dict.fromkeys(env for run in runs for env in run.versions)),
        parts=tuple(parts),
    )


def _cases(runs: list[Run]) -> tuple[dict[str, Case], Plan]:
    """In the order of an unsharded run, and one suite after another."""
    suites = list(dict.fromkeys(run.header.suite_hash for run in runs))
    placed: dict[str, tuple[int, int, Case]] = {}
    for run in runs:
        for position, case in enumerate(run.cases.values()):
            position = run.plan.positions.get(case.id, position) if run.plan else position
            placed.setdefault(case.id, (suites.index(run.header.suite_hash), position, case))
    ordered = sorted(placed.values(), key=lambda entry: entry[:2])
    return {case.id: case for *_, case in ordered}, Plan({c.id: at for _, at, c in ordered})


def _targets(runs: list[Run]) -> dict[Target, TargetInfo]:
    every = [info for run in runs for info in run.asked]
    every += [info for run in runs for info in run.targets.values() if not info.asked]
    merged: dict[Target, TargetInfo] = {}
    for info in every:
        if (was := merged.setdefault(info.target, info)) is not info:
            merged[info.target] = replace(
                was,
                versions=info.versions | was.versions,
                shims=was.shims or info.shims,
                problem=was.problem or info.problem,
                planned=was.planned + info.planned,
                left_out=dict(Counter(was.left_out) + Counter(info.left_out)),
            )
    return merged


def _findings(runs: list[Run]) -> list[Finding]:
    sightings = defaultdict(list)
    for run in runs:
        for finding in run.findings:
            sightings[finding.id, finding.target].append(finding)
    merged = []
    for _, alike in sorted(sightings.items()):
        # To a shard that holds none of its cases, an accepted finding can look fixed.
        alike = [finding for finding in alike if finding.present] or alike
        merged.append(
            replace(
                min(alike, key=lambda finding: finding.size),
                state=min((finding.state for finding in alike), key=list(State).index),
                members=tuple(sorted(member for finding in alike for member in finding.members)),
                worse=max((finding.worse for finding in alike), key=len),
            )
        )
    return merged


def _review(
    runs: list[Run], merged: Run, parts: list[MergedRun], needs_every_shard: bool
) -> Review:
    reviews = [run.review for run in runs if run.review]

    def union(rows: Iterable[list[str]]) -> list[list[str]]:
        return sorted(map(list, set(map(tuple, rows))))

    met = [finding for finding in merged.findings if finding.present]
    ids, names = {f.id for f in met}, {f.known.name for f in met}
    warnings = [warning for review in reviews for warning in review.warnings]
    if len({part.suite_hash for part in parts}) > 1:
        warnings.append("these runs had different cases (another suite, seed or file)")
    reproduced = {(f.id, f.target): f for review in reviews for f in review.reproduced}
    unseen = sorted(reproduced.keys() - {(f.id, f.target) for f in met})
    return Review(
        reproduced=[reproduced[key] for key in unseen],
        triaged=all(part.finished for part in parts),
        lost_coverage=union(row for review in reviews for row in review.lost_coverage),
        unmet=union(row for review in reviews for row in review.unmet if row[0] not in ids),
        stale=union(row for review in reviews for row in review.stale if row[0] not in names),
        not_run=[each for review in reviews for each in review.not_run],
        unchecked=[case for review in reviews for case in review.unchecked],
        warnings=list(dict.fromkeys(warnings)),
        missing=[
            *(_missing_shards(parts) if needs_every_shard else ()),
            *(
                f"{part.folder} was interrupted; finish it with --resume"
                for part in parts
                if not part.finished
            ),
            *(why for run in runs for why in run.shortfalls[: len(run.damaged)]),
        ],
    )


def _missing_shards(parts: list[MergedRun]) -> Iterator[str]:
    absent = defaultdict(list)
    for target, having in _by_target(parts).items():
        count = having[0].shard[1]
        for index in set(range(1, count + 1)) - {part.shard[0] for part in having}:
            absent[target.env, target.device, index, count].append(target.runner)
    for (env, device, index, count), runners in sorted(absent.items()):
        some = f" for {', '.join(runners)}" * (len(runners) < 4)
        yield f"shard {index}/{count} is missing{some} on {device} in {env}"
