"""In which versions of torch a finding is present, from the results alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from packaging.version import InvalidVersion, Version

from gradharness.core.finding import Finding, State
from gradharness.core.result import COMPARED, Mismatch, Outcome
from gradharness.store.run import Run
from gradharness.worker.compare.aspects import ASPECTS


class Seen(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    UNTESTED = "not tested"


@dataclass(frozen=True)
class Presence:
    # For each environment, oldest first: its label, its torch, and what was seen there.
    rows: list[tuple[str, str, Seen]]

    @property
    def first_bad(self) -> str:
        """The oldest version in the run that has the fault."""
        return next((torch for _, torch, seen in self.rows if seen is Seen.PRESENT), "")

    @property
    def has_clean_start(self) -> bool:
        """Whether a version older than `first_bad` was seen without it."""
        clear = (torch for _, torch, seen in self.rows if seen is Seen.ABSENT)
        return bool(self.first_bad) and any(_order(t) < _order(self.first_bad) for t in clear)

    @property
    def first_fixed(self) -> str:
        """The oldest version without the fault that is newer than every version with it."""
        bad = [torch for _, torch, seen in self.rows if seen is Seen.PRESENT]
        clear = (torch for _, torch, seen in self.rows if seen is Seen.ABSENT)
        return next((t for t in clear if bad and _order(t) > _order(bad[-1])), "")

    @property
    def columns(self) -> tuple[str, str, str, str]:
        present, absent = (
            " ".join(env for env, _, seen in self.rows if seen is wanted) or "nowhere"
            for wanted in (Seen.PRESENT, Seen.ABSENT)
        )
        return present, absent, self.first_bad or "not seen", self.first_fixed or "not seen"

    @property
    def summary(self) -> str:
        """Nothing for a run of one environment, where it would say nothing new."""
        if len(self.rows) < 2 or not self.first_bad:
            return ""
        start = f"{'first bad' if self.has_clean_start else 'already'} in {self.first_bad}"
        last_bad = [torch for _, torch, seen in self.rows if seen is Seen.PRESENT][-1]
        parts = [start]
        if self.first_fixed:
            parts.append(f"first fixed in {self.first_fixed}")
        elif last_bad != self.first_bad:
            parts.append(f"still in {last_bad}")
        if untested := [env for env, _, seen in self.rows if seen is Seen.UNTESTED]:
            parts.append(f"not tested in {' or '.join(untested)}")
        return ", ".join(parts)


def presence(run: Run, sightings: Sequence[Finding]) -> Presence:
    """Of one id, from the findings that have it, and from the baseline's witness if it was run."""
    keys = {(finding.id, finding.target.device) for finding in sightings}
    sightings = [*sightings, *(f for f in run.reproduced if (f.id, f.target.device) in keys)]
    versions = sorted((_order(v["torch"]), env, v["torch"]) for env, v in run.versions.items())
    return Presence([(env, torch, _seen(run, sightings, env)) for _, env, torch in versions])


def _seen(run: Run, sightings: Sequence[Finding], env: str) -> Seen:
    """Where the finding was not made, the cases that show it elsewhere decide.

    One that ran clean clears it, since the others may have a second fault with the same symptom.
    If all of them still differ alike, it is there and has been grouped with another finding.
    """
    if states := {f.state for f in sightings if f.target.env == env}:
        return Seen.ABSENT if states == {State.FIXED} else Seen.PRESENT
    verdicts = {verdict for f in sightings for verdict in _verdicts(run, f, env)}
    return next((seen for seen in (Seen.ABSENT, Seen.PRESENT) if seen in verdicts), Seen.UNTESTED)


def _verdicts(run: Run, finding: Finding, env: str) -> set[Seen]:
    shown: dict[tuple[str, str], list[Mismatch]] = {}
    for member in finding.members:
        case, runner, mismatch = member.case, member.runner, run.mismatch(finding, member)
        # A runner reports only the defects of the graph that it adds, so it cannot clear its base.
        if runner == finding.target.runner or ASPECTS[mismatch.aspect].inherited:
            shown.setdefault((case, runner), []).append(mismatch)
    verdicts = set()
    for (case, runner), mismatches in shown.items():
        there = run.results.get((case, finding.target._replace(runner=runner, env=env)))
        if there is not None:
            verdicts.add(_verdict(mismatches, there.outcome))
    return verdicts


def _verdict(mismatches: list[Mismatch], there: Outcome) -> Seen:
    if {m.site for m in mismatches} & {m.site for m in there.mismatches}:
        return Seen.PRESENT
    ran = {c.call for c in there.calls if c.compiled or (c.raised and c.eager_raised)}
    ran -= {m.call for m in there.mismatches if ASPECTS[m.aspect].ends_call}
    cleared = there.status in COMPARED and {m.call for m in mismatches} <= ran
    return Seen.ABSENT if cleared else Seen.UNTESTED


def _order(torch: str) -> Version:
    try:
        return Version(Version(torch).public)
    except InvalidVersion:
        return Version("0")
