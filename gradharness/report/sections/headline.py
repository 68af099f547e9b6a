"""The top of the page: the verdict, and what it rests on in each environment and on each device."""

from dataclasses import dataclass
from typing import NamedTuple

from gradharness.core.result import COMPARED
from gradharness.report import overview
from gradharness.report.sections.findings import FAILS, STATES, Listing
from gradharness.report.verdict import RunVerdict, judge
from gradharness.store.run import Run


class Tally(NamedTuple):
    # Nothing in a run of one environment and one device.
    where: str
    is_compared: bool
    failing: int
    states: dict[str, int]


@dataclass(frozen=True)
class Headline:
    verdict: RunVerdict
    tallies: list[Tally]
    baseline: str
    environments: list[str]
    notes: list[str]

    @property
    def text(self) -> str:
        reasons = "; ".join(self.verdict.reasons)
        return reasons[:1].upper() + reasons[1:]

    @property
    def split(self) -> str:
        """The verdict counts a fault once, wherever it is, and so may be true of no one version."""
        if len(self.tallies) < 2:
            return ""
        return "; ".join(
            f"{each.failing or 'none'} failing on {each.where}"
            if each.is_compared
            else f"nothing compared on {each.where}"
            for each in self.tallies
        )


def headline(run: Run, listing: Listing) -> Headline:
    return Headline(
        judge(run),
        _tallies(run, listing) if run.is_triaged or listing.cards else [],
        _baseline(run),
        overview.environments(run),
        overview.warnings(run),
    )


def _tallies(run: Run, listing: Listing) -> list[Tally]:
    targets = {r.target for r in run.results.values() if r.outcome.status in COMPARED}
    compared = set(map(run.where, targets))
    return [
        Tally(
            where,
            where in compared,
            listing.count(where=where, state=FAILS),
            {str(state): n for state in STATES if (n := listing.count(where=where, state=state))},
        )
        for where in dict.fromkeys(run.where(info.target) for info in run.asked)
    ]


def _baseline(run: Run) -> str:
    had = {bool(part.baseline_hash) for part in run.header.parts if part.baseline_hash is not None}
    if len(had) > 1:
        return "Only some of the merged runs had a baseline."
    if any(had) or run.header.arguments.baseline:
        return "Against a baseline."
    return "With no baseline, every finding is new." if run.findings else "No baseline."
