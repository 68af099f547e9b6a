"""The order of a run's work, such that a run that stops early has covered the most."""

import hashlib
import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

from gradharness.collect import case_source
from gradharness.core.case import Case, GeneratedCase
from gradharness.grammar import trigger
from gradharness.grammar.constructs import used
from gradharness.grammar.tree import decode, operators

Item = TypeVar("Item")
Pairs = frozenset[tuple[str, str]]

# Every pair is covered this many times over before the other cases come.
_PASSES = 3
# A file takes about as long as this many generated programs.
_FILE_COST = 20
# Turns start short, so that each runner gets one soon, and grow, since a worker serves one runner.
_FIRST_TURNS, _TURN = (8, 32, 100), 200


def by_coverage(cases: Sequence[Case]) -> list[Case]:
    """The user's files as they were given, and then each time the case with the most new pairs."""
    ordered = [case for case in cases if case.is_users]
    # By hash, so that what no pair tells apart is still a sample of every family.
    rest = sorted((case for case in cases if not case.is_users), key=_hash)
    pairs = {case.id: pairs_of(case) for case in rest}
    for _ in range(_PASSES):
        covering = {case.id: case for case in _cover(rest, pairs)}
        ordered += covering.values()
        rest = [case for case in rest if case.id not in covering]
    return ordered + rest


def pairs_of(case: Case) -> Pairs:
    """Of its constructs, contexts, history and ambient modes. Each is also a pair with itself."""
    if isinstance(case, GeneratedCase):
        program = decode(case.program)
        words = {construct.name for construct in used(program)}.union(trigger.of_program(program))
        words.update(operator.name for operator in operators(program.body))
    else:
        words = case_source.words(case)
    return frozenset(itertools.combinations_with_replacement(sorted(words), 2))


def in_turns(queues: Sequence[Sequence[Item]]) -> Iterator[Item]:
    """The start of each, then the next part of each, and so on."""
    start, longest = 0, max(map(len, queues), default=0)
    for size in itertools.chain(_FIRST_TURNS, itertools.repeat(_TURN)):
        if start >= longest:
            return
        for queue in queues:
            yield from queue[start : start + size]
        start += size


def _cover(cases: Sequence[Case], pairs: dict[str, Pairs]) -> Iterator[Case]:
    """Greedy set cover. A case's gain only falls, so only the best one's need be found anew."""
    covered: set[tuple[str, str]] = set()

    def entry(at: int) -> tuple[float, int]:
        case = cases[at]
        return -len(pairs[case.id] - covered) / (
            1 if isinstance(case, GeneratedCase) else _FILE_COST
        ), at

    heap = sorted(map(entry, range(len(cases))))
    while heap:
        gain, at = now = entry(heapq.heappop(heap)[1])
        if gain and heap and now > heap[0]:
            heapq.heappush(heap, now)
        elif gain:
            covered |= pairs[cases[at].id]
            yield cases[at]


def _hash(case: Case) -> bytes:
    # Of the id, since shards are dealt out by the source, and a digest holds a file's path.
    return hashlib.sha256(case.id.encode(errors="backslashreplace")).digest()
