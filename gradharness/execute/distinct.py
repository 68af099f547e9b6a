"""Picks the cases that bring a slow backend a graph which no earlier case has brought it."""

import threading
from collections.abc import Sequence

from gradharness.core import runner_names
from gradharness.core.case import Case, GeneratedCase
from gradharness.core.result import Target
from gradharness.execute.engine import Engine
from gradharness.grammar.tree import decode

REPEATED = "earlier cases with the same history and settings gave it the same graphs"


class Distinct:
    """The graphs are those that dynamo gave the base compiler, which most runs have anyway."""

    def __init__(self, engine: Engine, target: Target, cases: Sequence[Case]) -> None:
        """`cases` are in the order of the run, which alone decides, and not which ends first."""
        self._engine = engine
        self._base = target._replace(runner=runner_names.bases(target.runner)[-1])
        self._cases = iter(cases)
        self._met: set[tuple[str, ...]] = set()
        self._is_new: dict[str, bool] = {}
        self._lock = threading.Lock()

    def is_new(self, case: Case) -> bool:
        self._graphs(case)  # here, so that threads do not wait for one another's compiles
        with self._lock:
            while case.id not in self._is_new:
                graphs = self._graphs(earlier := next(self._cases))
                self._is_new[earlier.id] = graphs is None or not graphs <= self._met
                self._met |= graphs or set()
            return self._is_new[case.id]

    def _graphs(self, case: Case) -> set[tuple[str, ...]] | None:
        """None if they are not known."""
        if not isinstance(case, GeneratedCase):
            return None
        digests = self._engine.evaluate(case, self._base).graph_digests
        if digests is None or "" in digests:
            return None
        # What Inductor makes of a graph also depends on its settings, and on how it is then run.
        options = decode(case.program).options
        return {(digest, *options) for digest in digests}
