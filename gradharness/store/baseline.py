"""A baseline: the results and the findings of a run that someone has accepted."""

import functools
import hashlib
import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from gradharness.core.finding import Finding
from gradharness.core.result import COMPARED, Outcome, Status, Target
from gradharness.store.presence import presence
from gradharness.store.run import Run

# These say nothing of the compiler.
_NO_RESULT = (Status.UNAVAILABLE, Status.INTERNAL, Status.INVALID)


class Differed(NamedTuple):
    """What a baseline keeps of a mismatch."""

    # Of a watched program, the call's state, since its number depends on the length of the run.
    call: int | str
    symptom: str
    where: str
    # As a `Mismatch` has them.
    error: float | None
    not_finite: int
    # Each with the runner at fault, and the main one first. They only explain it.
    findings: tuple[tuple[str, str], ...] = ()
    # Where the compiler raised an error. Format 2 has none.
    origin: str = ""

    @property
    def site(self) -> tuple[int | str, str, str]:
        return self.call, self.symptom, self.where

    @property
    def place(self) -> tuple[int | str, str, str]:
        """One difference there hides another: a gradient that is missing cannot also be wrong."""
        return self.call, self.symptom.partition(":")[0], self.where


@dataclass(frozen=True)
class Baseline:
    findings: list[Finding]
    # By a case's lasting id and its target, what was compared.
    coverage: set[tuple[str, Target]]
    id_scheme: int
    # For the id of each finding that a later torch was seen not to have, that torch.
    fixed_in: dict[str, str] = field(default_factory=dict)
    # By name, what a watched program compiled and could not be judged.
    unchecked: frozenset[str] = frozenset()
    # What differed in each result, compared or not. A file of format 1 has no results.
    results: dict[tuple[str, Target], tuple[Differed, ...]] = field(default_factory=dict)
    # The version in each environment.
    torch: dict[str, str] = field(default_factory=dict)
    # And its commit, where the run recorded one.
    commits: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def places(self) -> set[tuple[str, str]]:
        """The devices and environments that it has results for."""
        return {(target.device, target.env) for _, target in self.results}

    @property
    def digest(self) -> str:
        """Equal for baselines that accept the same, wherever and however their files were saved."""
        accepted = sorted((finding.id, finding.target) for finding in self.findings)
        parts: list[object] = [accepted, sorted(self.coverage), *sorted(self.fixed_in.items())]
        parts += [*sorted(self.unchecked), *sorted(self.results.items())]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def differences(outcome: Outcome) -> list[Differed]:
    """One for each mismatch."""
    states = outcome.call_states
    return [
        Differed(
            *(states.get(m.call, m.call), str(m.symptom), m.where, m.error, m.not_finite),
            origin=m.origin,
        )
        for m in outcome.mismatches
    ]


def from_run(run: Run) -> Baseline:
    sightings, fixes = defaultdict(list), defaultdict(list)
    for finding in run.findings:
        sightings[finding.id, finding.target.device].append(finding)
    for (name, _), alike in sightings.items():
        fixes[name].append(presence(run, alike).first_fixed.partition("+")[0])
    return Baseline(
        [replace(finding, members=(), worse=()) for finding in run.findings if finding.present],
        {
            (run.cases[result.case].lasting_id, result.target)
            for result in run.results.values()
            if result.outcome.status in COMPARED
        },
        run.header.id_scheme,
        # A fix on one device says nothing of another that had the fault.
        {name: max(versions, key=Version) for name, versions in fixes.items() if all(versions)},
        frozenset(case.lasting_id for case in run.unjudged),
        _results(run),
        {env: used.get("torch", "").partition("+")[0] for env, used in run.versions.items()},
        {env: used["commit"] for env, used in run.versions.items() if used.get("commit")},
    )


def _results(run: Run) -> dict[tuple[str, Target], tuple[Differed, ...]]:
    behind = defaultdict(list)
    for finding in run.findings:
        for member in finding.members:
            key = member.case, finding.target._replace(runner=member.runner), member.position
            behind[key].append((not member.main, finding.id, finding.target.runner))
    # Several blocks of a watched program can have one name, and many calls one state.
    found: dict[tuple[str, Target], dict[object, list[Differed]]] = {}
    for result in run.results.values():
        if result.outcome.status not in _NO_RESULT:
            name = run.cases[result.case].lasting_id
            sites = found.setdefault((name, result.target), defaultdict(list))
            for position, now in enumerate(differences(result.outcome)):
                named = sorted(behind[result.case, result.target, position])
                sites[now.site].append(now._replace(findings=tuple(each[1:] for each in named)))
    return {key: tuple(map(_worst, sites.values())) for key, sites in found.items()}


def _worst(alike: list[Differed]) -> Differed:
    error = max((each.error for each in alike if each.error is not None), default=None)
    return alike[0]._replace(
        # Further digits would change from one CPU to the next.
        error=error and float(f"{error:.2g}"),
        not_finite=max(each.not_finite for each in alike),
        findings=tuple(dict.fromkeys(name for each in alike for name in each.findings)),
    )
