"""The findings as the page lists them: in which part each stands, and what a filter sees of it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradharness.core.finding import Finding, Label, Severity, State
from gradharness.core.result import FAILING
from gradharness.report.grouped import Group, causes
from gradharness.report.operators import operators
from gradharness.report.verdict import unexplained
from gradharness.store.presence import Presence, presence
from gradharness.store.run import Run
from gradharness.triage.account import Account

# What the filter for states offers beside the states themselves.
FAILS, NOT_FIXED = "fails the run", "not fixed"
# In place of "new" for a finding that fails nothing, so that "new" has one count on the page.
EXCUSED = "new but intended"
STATES = [State.REGRESSION, State.NEW, EXCUSED, State.SPREADING, State.ACCEPTED, State.FIXED]
ONLY_BY_WITNESS = "accepted, and still reproduce, though no case of this run met them"
_MOST_SEARCHED = 4000

# For each filter, the values of it that a sighting passes.
Facets = dict[str, list[str]]


@dataclass(frozen=True)
class Card:
    group: Group
    # One for each sighting. A fault may be new on one version and fixed on another, so all the
    # filters must hold of the same sighting.
    facets: list[Facets]
    versions: Presence
    operators: list[str]
    # How many rows of the results it accounts for.
    results: int
    # False if it was seen only by running the baseline's witness.
    is_met: bool
    said: Account
    # Words from its mismatches, for the search to find it by.
    words: str
    # Further ids of its cause, whose sightings are among its `facets`.
    same_cause: list["Card"]

    @property
    def fails_run(self) -> bool:
        return any(finding.fails_run for finding in self.group.sightings)

    @property
    def states(self) -> dict[str, list[str]]:
        """Where it has each of its states."""
        states: dict[str, list[str]] = defaultdict(list)
        for finding, facets in zip(self.group.sightings, self.facets, strict=False):
            states[str(finding.state)] += facets["where"]
        return dict(states)

    def passes(self, **filters: str) -> bool:
        wanted = [(name, value) for name, value in filters.items() if value]
        return any(all(value in facets[name] for name, value in wanted) for facets in self.facets)


class Section(NamedTuple):
    title: str
    cards: list[Card]
    is_folded: bool = False


@dataclass(frozen=True)
class Listing:
    cards: list[Card]
    # The results that differ and that no finding accounts for.
    unexplained: int
    # (finding, title, status) from the baseline, for a witness that differs without showing its
    # fault, and for one that could not be compared.
    changed: list[list[str]]
    untested: list[list[str]]

    @property
    def parts(self) -> list[Section]:
        """No cause that fails the run is folded, whatever its reason, and nor is a fix."""
        failing = [card for card in self.cards if card.fails_run]
        fixed = [card for card in self.cards if not card.group.first.present]
        others: dict[str, list[Card]] = defaultdict(list)
        for card in sorted(self.cards, key=lambda card: not card.is_met):
            if card.group.first.present and not card.fails_run:
                others[card.group.folded if card.is_met else ONLY_BY_WITNESS].append(card)
        parts = [
            Section("New or worse", [card for card in failing if not card.group.folded]),
            Section("New, and less worth a bug report", [c for c in failing if c.group.folded]),
            Section("Accepted earlier", others.pop("", [])),
            Section("Fixed", fixed),
            *(Section(reason, cards, is_folded=True) for reason, cards in others.items()),
        ]
        return [part for part in parts if part.cards]

    @property
    def choices(self) -> Facets:
        """For each filter, the values that some finding has."""
        found = defaultdict(set)
        for facets in (facets for card in self.cards for facets in card.facets):
            for name, values in facets.items():
                found[name].update(values)
        ordered = {"severity": [*Severity], "state": [FAILS, NOT_FIXED, *STATES], "label": [*Label]}
        return {
            name: [str(value) for value in ordered.get(name, sorted(values)) if value in values]
            for name, values in found.items()
            if values
        }

    def count(self, **filters: str) -> int:
        """What the page lists under these filters, so that a number and its link agree."""
        return sum(card.passes(**filters) for card in self.cards)


def listing(run: Run) -> Listing:
    met = {finding.id for finding in run.findings}
    every = causes(replace(run, findings=[*run.findings, *run.reproduced]))
    unmet = run.review.unmet if run.review else []
    return Listing(
        [_card(run, group, met) for group in every],
        len(unexplained(run)),
        [row for row in unmet if row[-1] in FAILING],
        [row for row in unmet if row[-1] not in FAILING],
    )


def _card(run: Run, group: Group, met: set[str]) -> Card:
    others = [_card(run, other, met) for other in group.same_cause]
    sightings = [finding for each in (group, *group.same_cause) for finding in each.sightings]
    return Card(
        group,
        [_facets(run, finding) for finding in sightings],
        presence(run, group.sightings),
        operators(run, group),
        sum(len({(m.case, m.runner) for m in finding.members}) for finding in group.sightings),
        any(finding.id in met for finding in sightings),
        group.account(run),
        _words(run, sightings),
        others,
    )


def _words(run: Run, sightings: list[Finding]) -> str:
    """The names first, since the rest is cut short."""
    found = [run.mismatch(f, member) for f in sightings for member in f.members]
    texts = [
        *(f"{m.where} {m.symptom}" for m in found),
        *(f"{m.expected} {m.actual}" for m in found),
    ]
    words = (word for text in dict.fromkeys(texts) for word in text.split())
    return " ".join(dict.fromkeys(words))[:_MOST_SEARCHED]


def _facets(run: Run, finding: Finding) -> Facets:
    state = EXCUSED if finding.state is State.NEW and not finding.fails_run else finding.state
    return {
        "runner": Group([finding]).hits,
        "blamed": [finding.target.runner],
        "severity": [finding.severity],
        "state": [state, *[FAILS] * finding.fails_run, *[NOT_FIXED] * finding.present],
        "label": [finding.known.label],
        "where": list(filter(None, [run.where(finding.target)])),
    }
