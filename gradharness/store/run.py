"""Everything known about one run. The journal holds it, and the reports are made from it."""

import itertools
from dataclasses import dataclass, field

from gradharness.core.case import Case, SourceCase
from gradharness.core.finding import Finding, Member
from gradharness.core.request import Request
from gradharness.core.result import UNTESTED, Mismatch, Result, Target
from gradharness.core.runner_specs import as_the_user_named_it


@dataclass(frozen=True)
class MergedRun:
    """What a merged run keeps of each run that went into it, so that it can be merged again."""

    folder: str
    suite_hash: str
    shard: tuple[int, int]
    baseline_hash: str | None
    targets: list[Target]
    finished: bool


@dataclass(frozen=True)
class Header:
    gradharness: str
    format: int
    id_scheme: int
    started: str
    # The working directory.
    folder: str
    arguments: Request
    seed: int
    suite_hash: str
    # Format 1 has neither of these two.
    environments: list[str] = field(default_factory=list)
    baseline_hash: str | None = None
    parts: tuple[MergedRun, ...] = ()


@dataclass(frozen=True)
class TargetInfo:
    """A runner on a device in an environment, as its self-test found it."""

    target: Target
    # Library name to full version. Always has torch and python.
    versions: dict[str, str]
    shims: list[str]
    problem: str
    # False for a base compiler that only triage ran.
    asked: bool
    planned: int = 0
    # For each reason, how many of the run's cases this runner was not given.
    left_out: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class NotRun:
    """The cases for which `--minutes` left a target no time."""

    target: Target
    cases: list[str]


@dataclass(frozen=True)
class Review:
    """What comparing the findings with the baseline and the known differences showed."""

    # (case, runner, device, env, status) for what the baseline compared and this run could not.
    lost_coverage: list[list[str]] = field(default_factory=list)
    # (finding, title, what its witness gives) for what is in the baseline and not met, and whose
    # witness neither agrees nor shows it.
    unmet: list[list[str]] = field(default_factory=list)
    # (entry, file) for known differences that should have matched a finding and did not.
    stale: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # In a merged run, each shard that is absent or unfinished.
    missing: list[str] = field(default_factory=list)
    # The baseline's findings that no case of the run met, and that their witnesses still show.
    reproduced: list[Finding] = field(default_factory=list)
    # False if a run that went into a merge was interrupted.
    triaged: bool = True
    not_run: list[NotRun] = field(default_factory=list)
    # What a watched program called and was not judged, unless the baseline has it so.
    unchecked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """Where each of a shard's cases stands in the whole run, from which a merge orders them.

    Each round of `--fuzz` adds one.
    """

    positions: dict[str, int]


@dataclass
class Run:
    # The contents of run.json.
    header: Header
    cases: dict[str, Case] = field(default_factory=dict)
    targets: dict[Target, TargetInfo] = field(default_factory=dict)
    results: dict[tuple[str, Target], Result] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    plan: Plan | None = None
    # Written last, so a run without one was interrupted.
    review: Review | None = None
    # As FILE:LINE, the lines of its journal that cannot be read.
    damaged: list[str] = field(default_factory=list)

    @property
    def asked(self) -> list[TargetInfo]:
        return [info for info in self.targets.values() if info.asked]

    @property
    def ordered_results(self) -> list[Result]:
        """In the order that was planned, whatever order they finished in."""
        targets = [info.target for info in self.asked]
        keys = ((case, target) for case in self.cases for target in targets)
        return [self.results[key] for key in keys if key in self.results]

    @property
    def answerable(self) -> list[Result]:
        """All results but those of a history that only `all` asked for and that did not fit."""
        return [
            result
            for result in self.results.values()
            if result.outcome.status not in UNTESTED
            or not (isinstance(case := self.cases[result.case], SourceCase) and case.optional)
        ]

    @property
    def unjudged(self) -> list[Case]:
        """What a watched program compiled and called, and of which no number was judged."""
        return [
            self.cases[result.case]
            for result in self.ordered_results
            if result.outcome.in_program and result.outcome.in_program.calls_made
            if result.outcome.status in UNTESTED
        ]

    @property
    def shortfalls(self) -> list[str]:
        """Why it is not the whole of what was asked for."""
        missing = self.review.missing if self.review else ["the run was interrupted"]
        return [*(f"{line} is damaged; --resume redoes it" for line in self.damaged), *missing]

    @property
    def is_triaged(self) -> bool:
        """Whether an absence of findings means anything."""
        # A merge by an earlier release says so only in its parts.
        finished = all(part.finished for part in self.header.parts)
        return self.review is not None and self.review.triaged and finished

    @property
    def reproduced(self) -> list[Finding]:
        return self.review.reproduced if self.review else []

    @property
    def not_run(self) -> list[tuple[str, Target]]:
        listed = self.review.not_run if self.review else []
        keys = dict.fromkeys((case, each.target) for each in listed for case in each.cases)
        return [key for key in keys if key not in self.results]  # a merge may have supplied it

    def mismatch(self, finding: Finding, member: Member) -> Mismatch:
        result = self.results[member.case, finding.target._replace(runner=member.runner)]
        return result.outcome.mismatches[member.position]

    def name(self, target: Target) -> str:
        """The runner, with the device and the environment only if the run has several."""
        return " ".join(filter(None, [as_the_user_named_it(target.runner), self.where(target)]))

    def where(self, target: Target) -> str:
        """The device and the environment, each only if the run has several."""
        asked = [info.target for info in self.asked]
        varies = (len({other[part] for other in asked}) > 1 for part in (1, 2))
        return " ".join(itertools.compress(target[1:], varies))

    @property
    def versions(self) -> dict[str, dict[str, str]]:
        """For each environment, the version of each library that was used in it."""
        versions: dict[str, dict[str, str]] = {}
        for info in self.targets.values():
            versions.setdefault(info.target.env, {}).update(info.versions)
        return versions
