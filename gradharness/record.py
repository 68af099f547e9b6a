"""Everything known about one run. The journal holds it, and the reports are made from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gradharness.case import Case
from gradharness.finding import Finding
from gradharness.result import Result, Target


@dataclass(frozen=True)
class TargetInfo:
    """A runner on a device in an environment, as its self-test found it."""

    target: Target
    # Library name to full version. Always has torch and python.
    versions: dict[str, str]
    shims: list[str]
    problem: str
    # False for a lower rung that only triage ran.
    asked: bool
    planned: int = 0
    # For each reason, how many of the run's cases this runner was not given.
    left_out: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Review:
    """What comparing the findings with the baseline and the known differences showed."""

    # (case, runner, device, env, status) for what the baseline compared and this run could not.
    lost_coverage: list[list[str]] = field(default_factory=list)
    # (finding, title, what its witness gives) for what is in the baseline, not met and not fixed.
    unmet: list[list[str]] = field(default_factory=list)
    # (entry, file) for known differences that should have matched a finding and did not.
    stale: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Run:
    # The contents of run.json.
    header: dict[str, Any]
    cases: dict[str, Case] = field(default_factory=dict)
    targets: dict[Target, TargetInfo] = field(default_factory=dict)
    results: dict[tuple[str, Target], Result] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    # Written last, so a run without one was interrupted.
    review: Review | None = None

    @property
    def asked(self) -> list[TargetInfo]:
        return [info for info in self.targets.values() if info.asked]

    @property
    def versions(self) -> dict[str, dict[str, str]]:
        """For each environment, the version of each library that was used in it."""
        versions: dict[str, dict[str, str]] = {}
        for info in self.targets.values():
            versions.setdefault(info.target.env, {}).update(info.versions)
        return versions
