"""Steers `--fuzz` toward what is new, and away from the faults that it has met. Runs nothing."""

import random
from collections import defaultdict
from collections.abc import Iterable

from gradharness.core import limits
from gradharness.core.result import Grown
from gradharness.core.task import Grow
from gradharness.grammar import trigger
from gradharness.grammar.tree import decode
from gradharness.store.corpus import Corpus, MetFault

_MUTATED_SHARE = 0.2
# To reduce a program that differs takes about as long as to run this many.
_TRIAGE_COST = 30


class Steering:
    def __init__(self, corpus: Corpus) -> None:
        self._earlier = corpus.faults
        self._signatures, self._programs = set(corpus.signatures), list(corpus.programs)
        # The words of each program; and for each finding, those of the programs that showed it.
        self._words: list[set[str]] = []
        self._showing: dict[str, list[set[str]]] = defaultdict(list)

    def learn(self, grown: Grown, findings: Iterable[str]) -> None:
        self._words.append(words := trigger.within(decode(grown.program)))
        for finding in (findings := set(findings)):
            self._showing[finding].append(words)
        # A mutation of one that differs would mostly show the same fault again.
        if not findings and not self._signatures.issuperset(grown.signatures):
            self._programs.append(grown.program)
        self._signatures.update(grown.signatures)

    def corpus(self) -> Corpus:
        faults = dict(self._earlier)
        for finding, programs in sorted(self._showing.items()):
            earlier = faults.get(finding, MetFault(tuple(programs[0]), 0, 0))
            common = set(earlier.words).intersection(*programs)
            had = earlier.had + sum(common <= words for words in self._words)
            faults[finding] = MetFault(tuple(sorted(common)), earlier.shown + len(programs), had)
        kept = tuple(self._programs[-limits.CORPUS_PROGRAMS :])
        return Corpus(faults=faults, signatures=tuple(sorted(self._signatures)), programs=kept)

    def tasks(self, seeds: Iterable[str]) -> list[Grow]:
        corpus = self.corpus()
        chances: dict[str, float] = {}
        for fault in corpus.faults.values():
            if fault.words and fault.shown > 1:
                chance = round(1 / (1 + _TRIAGE_COST * (fault.shown - 1) / fault.had), 3)
                words = " ".join(fault.words)
                chances[words] = min(chance, chances.get(words, 1))
        avoided = tuple(sorted(chances.items()))
        return [Grow(seed, _parent(seed, corpus), avoided) for seed in seeds]


def _parent(seed: str, corpus: Corpus) -> str:
    rng = random.Random(f"parent of {seed}")
    return rng.choice(corpus.programs) if corpus.programs and rng.random() < _MUTATED_SHARE else ""
