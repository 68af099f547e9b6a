"""A run's findings by id, in the order in which every report lists them."""

from collections import defaultdict
from dataclasses import dataclass

from gradharness.core.finding import Finding, Label, State
from gradharness.store.run import Run


@dataclass(frozen=True)
class Group:
    """One id, as it was seen on each device and in each environment; the most pressing first."""

    sightings: list[Finding]
    # Why a maintainer need not read it first, in a few words. Nothing for one that leads.
    folded: str = ""

    @property
    def first(self) -> Finding:
        return self.sightings[0]

    @property
    def cases(self) -> list[str]:
        return sorted({member.case for finding in self.sightings for member in finding.members})

    @property
    def runners(self) -> list[str]:
        return sorted({member.runner for finding in self.sightings for member in finding.members})

    @property
    def hits(self) -> list[str]:
        """The runner at fault, and every other on which the fault is known to show."""
        tried = (runner for finding in self.sightings for runner in finding.diagnosis.hits)
        return sorted({self.first.target.runner, *self.runners, *tried})


def groups(run: Run) -> list[Group]:
    """What fails the run first, then by state, severity, need of a context, and runner."""

    def urgency(finding: Finding) -> tuple[object, ...]:
        state = list(State).index(finding.state)
        intended = finding.known.label is Label.INTENDED
        worst = finding.severity.rank, not finding.grad_related
        return not finding.fails_run, state, intended, worst, finding.title

    by_id = defaultdict(list)
    for finding in sorted(run.findings, key=lambda f: (urgency(f), f.id, f.target)):
        by_id[finding.id].append(finding)
    return [Group(sightings) for sightings in by_id.values()]
