"""Sets a run's findings against the baseline and the known differences."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gradharness import gate
from gradharness.core.case import GeneratedCase, curated_folder
from gradharness.core.finding import Finding, State
from gradharness.core.result import (
    UNTESTED,
    Mismatch,
    Outcome,
    Result,
    Status,
    Target,
)
from gradharness.execute.engine import Engine
from gradharness.store import baseline_file, known
from gradharness.store.baseline import Baseline
from gradharness.store.run import Review, Run
from gradharness.store.versions import has_fix
from gradharness.triage import labels
from gradharness.triage.causes import Causes
from gradharness.triage.fate import Fate, fate, shown_again
from gradharness.triage.identity import ID_SCHEME, id_of
from gradharness.triage.ladder import ladder

_MOST_REASONS = 3


@dataclass(frozen=True)
class Expectations:
    baseline: Baseline | None
    entries: list[known.Entry]
    # Whether to run the witnesses of the baseline's findings that the run did not meet.
    seeks_fixed: bool = True
    accepts_spread: bool = False

    @classmethod
    def load(
        cls, baseline: Path | None, known_files: Sequence[Path], spread: bool = False
    ) -> Expectations:
        files = (*known_files, curated_folder() / "known.toml")
        entries = [entry for path in files for entry in known.load(path)]
        return cls(
            baseline_file.load(baseline) if baseline else None, entries, accepts_spread=spread
        )


def against_baseline(
    engine: Engine, run: Run, findings: Sequence[Finding], expected: Expectations
) -> tuple[list[Finding], list[Finding]]:
    """The findings with their states, the fixed ones added; and those neither met nor fixed.

    Each of the latter has the outcome that its witness gives now.
    """
    if (baseline := expected.baseline) is None:
        return list(findings), []
    in_scope = {base for info in run.asked for base in ladder(info.target)}
    in_scope |= {finding.target for finding in findings}
    accepted = [old for old in baseline.findings if old.target in in_scope]
    # Each as it would be on the devices and versions that the baseline does not have it for.
    elsewhere = [
        replace(old, target=target)
        for old in {old.id: old for old in baseline.findings}.values()
        if expected.accepts_spread or old.id in baseline.fixed_in
        for target in sorted({finding.target for finding in findings})
        if target.runner == old.target.runner
    ]
    met = {(finding.id, finding.target) for finding in findings}
    named = {(old.id, old.target) for old in (*accepted, *elsewhere)}
    ids_hold = baseline.id_scheme == ID_SCHEME or met <= named
    causes = Causes(engine.evaluate)

    def entry_of(finding: Finding) -> tuple[str, Target] | None:
        if not isinstance(finding.witness, GeneratedCase) or finding.target not in run.targets:
            return None
        built_in = (entry for entry in expected.entries if entry.is_built_in)
        name = labels.labelled(finding, built_in, run).known.name
        return (name, finding.target) if name else None

    # An earlier scheme gave one id to some that a built-in entry now joins. That says nothing of a
    # fault which shows only in cases that the baseline never ran.
    joined: dict[object, set[tuple[str, Target]]] = defaultdict(set)
    ran = {(case, target.runner) for case, target in baseline.coverage}
    for finding in () if ids_hold else findings:
        was_run = any((member.case, member.runner) in ran for member in finding.members)
        if was_run and (entry := entry_of(finding)):
            joined[entry].add((finding.id, finding.target))

    def rerun(old: Finding) -> Outcome:
        return engine.evaluate(old.witness, old.target)

    def keys(old: Finding) -> set[tuple[str, Target]]:
        if ids_hold:
            return {(old.id, old.target)}
        outcome = rerun(old)
        behind = causes.of(old.witness, Result(old.witness.id, old.target, outcome))
        found = {(old.id, old.target)}
        for mismatch, witnesses in zip(outcome.mismatches, behind, strict=True):
            if mismatch.symptom == old.symptom:
                found |= {(id_of(witness), witness.target) for witness in witnesses}
                found |= joined.get(entry_of(replace(old, mismatch=mismatch)), set())
        return found

    keys_of = dict(engine.map(keys, [*accepted, *elsewhere]))
    # Of two states for one key, the later holds.
    spread = State.SPREADING if expected.accepts_spread else State.NEW
    states = {key: spread for old in elsewhere for key in keys_of[old]}
    states |= {key: State.ACCEPTED for old in accepted for key in keys_of[old]}
    for old, found in keys_of.items():
        torch = engine.environments[old.target.env].versions["torch"]
        if has_fix(torch, baseline.fixed_in.get(old.id, "")):
            states |= dict.fromkeys(found, State.REGRESSION)
    reviewed = [replace(f, state=states.get((f.id, f.target), State.NEW)) for f in findings]
    unmet = []
    skipped = _left_to_others(baseline, run)
    due = (old for old in accepted if expected.seeks_fixed and (old.id, old.target) not in skipped)
    sought = [old for old in due if not keys_of[old] & met]
    for old, outcome in engine.map(rerun, sought):
        if fate(old, outcome) is Fate.FIXED:
            reviewed.append(replace(old, state=State.FIXED, outcome=outcome))
        else:
            unmet.append(replace(old, outcome=outcome))
    return reviewed, sorted(unmet, key=lambda old: (old.id, old.target))


def _left_to_others(baseline: Baseline, run: Run) -> set[tuple[str, Target]]:
    """Of a run that is there to be quick, the findings that only other cases have shown."""
    if run.header.arguments.suite != "smoke" and run.header.arguments.shard[1] == 1:
        return set()
    ran = {(run.cases[result.case].lasting_id, result.target) for result in run.results.values()}
    here, elsewhere = set[tuple[str, Target]](), set[tuple[str, Target]]()
    for (case, target), differed in baseline.results.items():
        keys = ((name, target._replace(runner=at)) for d in differed for name, at in d.findings)
        (here if (case, target) in ran else elsewhere).update(keys)
    return elsewhere - here


def gated(run: Run, findings: Sequence[Finding], expected: Expectations) -> list[Finding]:
    """Gives each the state that the gate finds for its results, where the baseline has those."""
    if (baseline := expected.baseline) is None:
        return list(findings)

    @functools.cache
    def judged(case: str, target: Target) -> gate.Judgement | None:
        result, torch = run.results[case, target], run.targets[target].versions["torch"]
        return gate.judge(baseline, run.cases[case], result, torch, expected.accepts_spread)

    def with_its_state(finding: Finding) -> Finding:
        # A member that the gate accepts cannot fail the finding, whatever its id has become.
        states, worse = {finding.state} & {State.REGRESSION}, []
        for case, runner, position, _ in finding.members:
            target = finding.target._replace(runner=runner)
            if (judgement := judged(case, target)) is None:
                states.add(finding.state)
            elif how := judgement.worse[position]:
                # An intended difference need not be in the baseline. Once it is, it may not grow.
                is_excused = finding.excused and finding.state is State.NEW
                states.add(State.NEW if is_excused else State.REGRESSION)
                worse += [f"On {runner}, {how} (in {case})"] * (not is_excused)
            else:
                states.add(State.ACCEPTED if judgement.held_to == target else State.SPREADING)
        state = min(states, key=list(State).index, default=finding.state)
        return replace(finding, state=state, worse=tuple(dict.fromkeys(worse))[:_MOST_REASONS])

    return list(map(with_its_state, findings))


def labelled(run: Run, findings: Sequence[Finding], expected: Expectations) -> list[Finding]:
    return [labels.labelled(finding, expected.entries, run) for finding in findings]


def conclude(run: Run, expected: Expectations, unmet: Sequence[Finding]) -> Review:
    baseline, entries = expected.baseline, expected.entries
    present = [finding for finding in run.findings if finding.present]
    stale = [[entry.known.name, entry.file] for entry in labels.stale(entries, present, run)]
    warnings = [
        f"shrinking {f.id} ran out of steps, so its witness may not be the smallest, and it may be "
        "another finding's fault"
        for f in present
        if not f.minimal and not f.is_watched
    ]
    warnings += [
        f"the budget of --narrow ran out while {f.id} was being narrowed"
        for f in present
        if not f.minimal and f.is_watched
    ]
    accepted = baseline.unchecked if baseline else frozenset()
    unchecked = [case.id for case in run.unjudged if case.lasting_id not in accepted]
    if baseline is None:
        return Review(stale=stale, warnings=warnings, unchecked=unchecked)
    # Several blocks of a watched program can have one name, and only some of them be judged.
    judged = (r for r in run.results.values() if r.outcome.status not in UNTESTED)
    accepted &= {run.cases[result.case].lasting_id for result in judged}
    lost = sorted(
        [result.case, *result.target, str(result.outcome.status)]
        for result in run.answerable
        if gate.is_lost(baseline, case := run.cases[result.case], result)
        if case.lasting_id not in accepted
    )
    covered = {(target.device, target.env) for _, target in baseline.coverage}
    then = ", and only --accept-spread accepts others' findings"
    if expected.accepts_spread:
        then = ", so each result is held to that of the nearest environment that it has"
    warnings += [
        f"the baseline has no coverage for {device} in {env}{then}"
        for device, env in sorted({info.target[1:] for info in run.asked} - covered)
    ]
    shown = [(old, _shown_again(old)) for old in unmet]
    reproduced = [replace(old, mismatch=mismatch) for old, mismatch in shown if mismatch]
    rest = [[old.id, old.heading, _instead(old.outcome)] for old, mismatch in shown if not mismatch]
    # Only what the run's own cases meet can fail it, so no entry makes a regression of these.
    reproduced = [replace(f, state=State.ACCEPTED) for f in labelled(run, reproduced, expected)]
    return Review(lost, rest, stale, warnings, reproduced=reproduced, unchecked=unchecked)


def _instead(outcome: Outcome) -> str:
    """A witness that agrees and is not fixed could not have shown its fault."""
    return str(Status.INCONCLUSIVE if outcome.status is Status.AGREE else outcome.status)


def _shown_again(old: Finding) -> Mismatch | None:
    """A witness that differs in some other way is no proof that the accepted fault is there."""
    alike = shown_again(old, old.outcome)
    return min(alike, key=lambda mismatch: mismatch.site != old.mismatch.site, default=None)
