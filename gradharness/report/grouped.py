"""A run's findings by id, in the order in which every report lists them."""

from collections import defaultdict
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from gradharness.core import runner_names
from gradharness.core.finding import Finding, Label, State
from gradharness.store.presence import presence
from gradharness.store.run import Run
from gradharness.store.versions import release
from gradharness.triage.account import Account, account
from gradharness.worker.compare.aspects import kind_of

# The newest release on which the built-in known differences were tried.
NEWEST_TORCH = "2.16"


@dataclass(frozen=True)
class Group:
    """One id, as it was seen on each device and in each environment; the most pressing first."""

    sightings: list[Finding]
    # Why a maintainer need not read it first, in a few words. Nothing for one that leads.
    folded: str = ""
    # One cause may have several ids. The first holds the others, and each of those names it.
    same_cause: tuple["Group", ...] = ()
    joined_to: str = ""

    @property
    def joined(self) -> tuple[str, ...]:
        return tuple(other.first.id for other in self.same_cause)

    def account(self, run: Run) -> Account:
        others = [other.first for other in self.same_cause if self.first.witness.is_users]
        return account(self.first, run, others)

    @property
    def first(self) -> Finding:
        return self.sightings[0]

    @property
    def is_own(self) -> bool:
        """Whether it is in the user's code, or in a variation of that."""
        return any(finding.witness.comes_from_user for finding in self.sightings)

    @property
    def must_show(self) -> bool:
        """Folded or not, a report lists it where it is seen without a click."""
        return self.first.fails_run or self.is_own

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
    """The folded last. Within each part, what fails the run first, then by state and severity."""

    def urgency(finding: Finding) -> tuple[object, ...]:
        state = list(State).index(finding.state)
        intended = finding.known.label is Label.INTENDED
        worst = finding.severity.rank, not finding.grad_related
        return not finding.fails_run, state, intended, worst, finding.target.runner, finding.title

    by_id = defaultdict(list)
    for finding in sorted(run.findings, key=lambda f: (urgency(f), f.id, f.target)):
        by_id[finding.id].append(finding)
    found = (Group(sightings, _folded_in(run, Group(sightings))) for sightings in by_id.values())
    return _with_joins(sorted(found, key=lambda group: bool(group.folded)))


def _with_joins(found: list[Group]) -> list[Group]:
    """Only ids in one state are joined, so a new one cannot hide behind an accepted one."""
    by_cause = defaultdict(list)
    for group in found:
        first = group.first
        if (cause := _cause(group)) and first.state is not State.REGRESSION:
            alike = first.target.runner, first.state, first.fails_run, group.is_own
            by_cause[cause, *alike].append(group)
    others = {lead.first.id: tuple(rest) for lead, *rest in by_cause.values()}
    leads = {group.first.id: lead for lead, rest in others.items() for group in rest}
    return [
        replace(g, same_cause=others.get(g.first.id, ()), joined_to=leads.get(g.first.id, ""))
        for g in found
    ]


def _cause(group: Group) -> str:
    """The setting that removes it, its known entry unless that is a guess, or else its line."""
    first = group.first
    if group.is_own and not first.witness.is_users:
        return ""
    if group.is_own and first.diagnosis.goes_away_with and not first.diagnosis.stored:
        return first.diagnosis.goes_away_with
    if first.known.name and not first.is_label_guessed:
        return first.known.name
    return first.location.source and f"{first.location.source} {first.symptom}"


def causes(run: Run) -> list[Group]:
    """What every report counts as one finding."""
    return [group for group in groups(run) if not group.joined_to]


def sections(found: list[Group]) -> tuple[dict[State, list[Group]], list[Group]]:
    """What a summary lists under each state, and what it folds below. A fix is news, and stays."""
    by_state: dict[State, list[Group]] = {state: [] for state in State}
    folded: list[Group] = []
    for group in (group for group in found if not group.joined_to):
        is_below = group.folded and group.first.present
        (folded if is_below else by_state[group.first.state]).append(group)
    return by_state, folded


def why_folded(finding: Finding) -> str:
    """Why a maintainer need not read it first, whatever run it is from.

    Nothing if it is live on the newest torch, silent, unreported, and in a maintained compiler.
    """
    known = finding.known
    reasons = {
        "no longer shows": not finding.present,
        f"fixed in {known.fixed_in}": known.fixed_in and finding.state is not State.REGRESSION,
        f"not seen on torch {NEWEST_TORCH}": _ends_before_newest(known.torch),
        "intended": known.label is Label.INTENDED,
        "a documented limitation": known.label is Label.LIMITATION,
        "already reported": known.link,
        (unmaintained := runner_names.spec(finding.target.runner).unmaintained): unmaintained,
        "not silent": not kind_of(finding.symptom).silent,
        "the compiler warns": finding.diagnosis.warned,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _folded_in(run: Run, group: Group) -> str:
    finding = group.first
    # With no baseline every finding fails the run, and only one that no entry knows is news.
    is_news = run.header.arguments.baseline or finding.known.label is Label.UNKNOWN
    if finding.state is State.REGRESSION or (finding.fails_run and is_news):
        return ""
    if group.is_own and finding.present:
        return ""
    if reason := why_folded(finding):
        return reason
    fixed = presence(run, group.sightings).first_fixed if len(run.versions) > 1 else ""
    return fixed and f"fixed in torch {fixed}"


def _ends_before_newest(torch: str) -> bool:
    allowed, newest = SpecifierSet(torch), release(NEWEST_TORCH)
    assert newest is not None
    bounds = (release(clause.version.removesuffix(".*")) for clause in allowed)
    # A range that starts after it is of a release that is newer still.
    return newest not in allowed and all(bound and bound <= newest for bound in bounds)
