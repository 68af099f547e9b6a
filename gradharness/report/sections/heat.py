"""The heat maps. A place is a row of the first or a cell of the second, or stands for the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gradharness.core.case import Case, GeneratedCase, VariedCase
from gradharness.core.result import COMPARED, FAILING, Target
from gradharness.grammar.constructs import CONTEXTS, PAIRED
from gradharness.grammar.positions import POSITIONS, pairs, placements
from gradharness.grammar.tree import decode
from gradharness.store.run import Run

_NO_CONTEXT, _FILE, _VARIATION = "generated, with no context", "a case file", "a file's variation"
_UNPAIRED = "no pair of construct and context"

# For each case, the names of its places.
Places = dict[str, frozenset[str]]


class Cell(NamedTuple):
    place: str
    failing: int = 0
    compared: int = 0
    results: int = 0

    @property
    def shade(self) -> int:
        """The share that differs in quarters, rounded up so that a single result shows."""
        return -(-4 * self.failing // self.compared)


class Row(NamedTuple):
    context: str
    position: str
    # One for each of the run's targets.
    cells: list[Cell]


class Unpaired(NamedTuple):
    """The cases that the map of constructs has no cell for."""

    place: str
    cases: int


@dataclass(frozen=True)
class Maps:
    positions: list[Row]
    contexts: list[str]
    # For each construct, a cell for each context, summed over the targets.
    constructs: dict[str, list[Cell]]
    unpaired: Unpaired

    @property
    def pairs(self) -> list[Cell]:
        return [cell for cells in self.constructs.values() for cell in cells]


def places(run: Run) -> Places:
    return {case.id: _places_of(case) for case in run.cases.values()}


def maps(run: Run, places: Places) -> Maps | None:
    """Nothing for a run of files alone, in which a map would repeat the counts by runner."""
    if not run.asked or not any(isinstance(case, GeneratedCase) for case in run.cases.values()):
        return None
    cells, occupied = _cells(run, places), frozenset().union(*places.values())

    def across(place: str) -> list[Cell]:
        return [cells.get((place, info.target), Cell(place)) for info in run.asked]

    positions = [
        Row(context.phrase, position, across(place))
        for context in CONTEXTS
        for position in POSITIONS
        if (place := _position(context.name, position)) in occupied
    ]
    rest = [place for place in (_NO_CONTEXT, _FILE, _VARIATION) if place in occupied]
    return Maps(
        [*positions, *(Row("", place, across(place)) for place in rest)],
        [context.phrase for context in CONTEXTS],
        {
            construct.name: [_sum(across(_pair(name, construct.name))) for name in CONTEXTS.names]
            for construct in PAIRED
        },
        Unpaired(_UNPAIRED, sum(_UNPAIRED in each for each in places.values())),
    )


def _places_of(case: Case) -> frozenset[str]:
    if not isinstance(case, GeneratedCase):
        return frozenset([_VARIATION if isinstance(case, VariedCase) else _FILE, _UNPAIRED])
    program = decode(case.program)
    placed = [_position(*each) for each in placements(program)] or [_NO_CONTEXT]
    paired = [_pair(*each) for each in pairs(program)] or [_UNPAIRED]
    return frozenset([*placed, *paired])


def _position(context: str, position: str) -> str:
    return f"{CONTEXTS[context].phrase}, {position}"


def _pair(context: str, construct: str) -> str:
    return f"{CONTEXTS[context].phrase} with {construct}"


def _cells(run: Run, places: Places) -> dict[tuple[str, Target], Cell]:
    # Many cases have the same places, so they are counted together first.
    alike = Counter((places[r.case], r.target, r.outcome.status) for r in run.results.values())
    parts = defaultdict(list)
    for (names, target, status), number in alike.items():
        counts = number * (status in FAILING), number * (status in COMPARED), number
        for place in names:
            parts[place, target].append(Cell(place, *counts))
    return {key: _sum(cells) for key, cells in parts.items()}


def _sum(cells: Iterable[Cell]) -> Cell:
    names, *counts = zip(*cells, strict=True)
    return Cell(names[0], *map(sum, counts))
