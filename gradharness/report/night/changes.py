"""What else a night has changed: what is fixed, newly found, or no longer compared."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gradharness import gate
from gradharness.core.finding import Finding, Label
from gradharness.core.result import (
    COMPARED,
    Outcome,
    Result,
    Status,
    Target,
)
from gradharness.report.grouped import Group, groups
from gradharness.report.night.runs import NIGHTLY, RELEASE, Night
from gradharness.store.baseline import Differed, differences
from gradharness.store.run import Run
from gradharness.triage.fate import judged_calls


class Fixed(NamedTuple):
    finding: Finding
    env: str
    # Of the results that ran tonight, how many have lost it, and how many have it.
    gone: int
    left: int


def fixed(night: Night) -> list[Fixed]:
    """Since last night; for a result that last night lacks, since the baseline."""
    if night.gate is None:
        return []
    gone = defaultdict(set)
    left: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for key, result in night.gate.results.items():
        earlier = night.last_night(result) or night.accepted(result)
        for before in earlier.differed if earlier else ():
            if _is_gone(before, result.outcome):
                for name, _ in before.findings:
                    gone[name, result.target.env].add(key)
    for finding in night.gate.findings:
        left[finding.id, finding.target.env] |= {(m.case, m.runner) for m in finding.members}
    by_id = {finding.id: finding for finding in (*night.baseline.findings, *night.last.findings)}
    found = (
        Fixed(by_id[name], env, len(results), len(left[name, env]))
        for (name, env), results in sorted(gone.items())
    )
    return sorted(found, key=lambda each: (bool(each.left), each.finding.severity.rank))


def _is_gone(before: Differed, outcome: Outcome) -> bool:
    """A call that was not compared, or that now differs there in another way, is not fixed."""
    if before.place in {now.place for now in differences(outcome)}:
        return False
    is_after_the_calls = isinstance(before.call, int) and before.call >= len(outcome.calls)
    is_whole = outcome.status is Status.AGREE and all(call.compiled for call in outcome.calls)
    return is_whole if is_after_the_calls else before.call in judged_calls(outcome)


def newly_found(night: Night, listed: Collection[str]) -> list[Group]:
    """The hunt's findings that neither an earlier night nor the baseline has; the unknown first."""
    gated = night.gate.findings if night.gate else ()
    seen = {f.id for f in (*night.last.findings, *night.baseline.findings, *gated)} | {*listed}
    new = [g for g in groups(night.hunt) if g.first.id not in seen] if night.hunt else []
    return sorted(new, key=lambda group: group.first.known.label is not Label.UNKNOWN)


def undecided(hunt: Run) -> list[Result]:
    """What differs on the nightly build, and was declined on the release or had no time there."""
    compared = {key for key, result in hunt.results.items() if result.outcome.status in COMPARED}
    return [
        result
        for (case, target), result in hunt.results.items()
        if target.env == NIGHTLY and result.outcome.mismatches
        if (case, target._replace(env=RELEASE)) not in compared
    ]


def lost(night: Night) -> list[Result]:
    """What the baseline compared and the gate could not.

    A run looks for that only in the baseline's own environments, and the nightly build is none.
    """
    if (run := night.gate) is None or run.review is None:
        return []
    found = [run.results[row[0], Target(*row[1:4])] for row in run.review.lost_coverage]
    for result in run.answerable:
        case, target = run.cases[result.case], result.target
        is_held = target.env == NIGHTLY and (case.lasting_id, target) not in night.baseline.results
        as_release = replace(result, target=target._replace(env=RELEASE))
        found += [result] if is_held and gate.is_lost(night.baseline, case, as_release) else []
    return found
