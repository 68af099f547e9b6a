"""The findings that fail a night, each with one case that tells a good build from a bad one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradharness.core.finding import Finding
from gradharness.core.result import Result, Status
from gradharness.report.night.runs import NIGHTLY, RELEASE, Build, Earlier, Night, build_of
from gradharness.store.baseline import Baseline, differences
from gradharness.store.run import Run
from gradharness.triage.fate import would_have_shown
from gradharness.triage.identity import ID_SCHEME


class _Hit(NamedTuple):
    """A mismatch that fails the night."""

    result: Result
    position: int
    # None where no build is known to be better.
    good: Earlier | None
    is_new: bool


@dataclass(frozen=True)
class Broken:
    finding: Finding
    # The same with a case that got worse as its witness. Its own witness may be no worse than it
    # was, since an accepted fault can spread to other programs.
    shown: Finding
    results: int
    # False if last night's results were no better.
    is_new: bool
    bad: Build
    good: Earlier | None
    # How it is worse than the good build, if that differed from eager in the same place.
    how: str
    # "gate" or "hunt".
    part: str

    @property
    def for_bisect(self) -> Baseline | None:
        """What the good build gave for the case, for `gradharness bisect`."""
        if self.good is None:
            return None
        key = self.shown.witness.lasting_id, self.shown.target
        there = (each._replace(findings=()) for each in self.good.differed)
        return Baseline([self.shown], {key}, ID_SCHEME, results={key: tuple(there)})


def broken(night: Night) -> list[Broken]:
    """The one in most results first, since one cause also disturbs other faults' few results."""
    found = []
    for part, run, hits_of in (("gate", night.gate, _in_gate), ("hunt", night.hunt, _in_hunt)):
        for finding in run.findings if run else ():
            assert run is not None
            if finding.fails_run and (hits := hits_of(night, run, finding)):
                found.append(_broken(run, finding, hits, part))
    return sorted(found, key=lambda b: (-b.results, b.finding.severity.rank, b.finding.id))


def _members(run: Run, finding: Finding) -> Iterator[tuple[Result, int]]:
    for case, runner, position, _ in finding.members:
        yield run.results[case, finding.target._replace(runner=runner)], position


def _in_gate(night: Night, run: Run, finding: Finding) -> list[_Hit]:
    members = [(result, at, night.accepted(result)) for result, at in _members(run, finding)]
    worse = [(result, at, before) for result, at, before in members if before and before.worse[at]]
    # With none, it fails as a finding that the baseline lacks, or as one that is back after a fix.
    is_first_night = not worse and all(finding.id != each.id for each in night.last.findings)
    hits = []
    for result, at, accepted in worse or members:
        last = night.last_night(result)
        better = (e for e in (last, accepted) if e and e.worse[at] and e.was_compared)
        is_new = is_first_night or last is None or bool(last.worse[at])
        hits.append(_Hit(result, at, next(better, None), is_new))
    return hits


def _in_hunt(_: Night, run: Run, finding: Finding) -> list[_Hit]:
    """Where the release agrees, and ran enough of the program compiled to have shown the fault."""
    hits = []
    for result, at in _members(run, finding) if finding.target.env == NIGHTLY else ():
        there = run.results.get((result.case, result.target._replace(env=RELEASE)))
        is_agreed = there is not None and there.outcome.status is Status.AGREE
        if (
            there
            and is_agreed
            and would_have_shown(_shown(run, finding, result, at), there.outcome)
        ):
            hits.append(_Hit(result, at, Earlier(build_of(run, RELEASE), True, (), ()), True))
    return hits


def _broken(run: Run, finding: Finding, hits: Sequence[_Hit], part: str) -> Broken:
    def plainness(hit: _Hit) -> tuple[object, ...]:
        mismatch = hit.result.outcome.mismatches[hit.position]
        is_indirect = hit.result.target != finding.target, mismatch.symptom != finding.symptom
        size = len(run.cases[hit.result.case].source)
        return not hit.is_new, hit.good is None, is_indirect, size, hit.result.case, hit.position

    result, at, good, is_new = min(hits, key=plainness)
    site = differences(result.outcome)[at].site
    how = good.worse[at] if good and any(each.site == site for each in good.differed) else ""
    count = len({(hit.result.case, hit.result.target) for hit in hits})
    shown, bad = _shown(run, finding, result, at), build_of(run, finding.target.env)
    return Broken(finding, shown, count, is_new, bad, good, how, part)


def _shown(run: Run, finding: Finding, result: Result, position: int) -> Finding:
    mismatch = result.outcome.mismatches[position]
    return replace(
        finding,
        target=result.target,
        witness=run.cases[result.case],
        outcome=result.outcome,
        mismatch=mismatch,
        symptom=mismatch.symptom,
    )
