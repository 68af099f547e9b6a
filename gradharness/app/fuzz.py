"""Draws the programs of `--fuzz` in rounds, each steered by the results of earlier ones."""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from gradharness.app.steering import Steering
from gradharness.core import limits
from gradharness.core.case import GeneratedCase
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.core.result import Grown, Status, Target
from gradharness.core.task import Grow
from gradharness.core.text import printable
from gradharness.execute import progress
from gradharness.execute.engine import Engine
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode
from gradharness.store import corpus

# A round is drawn while the one before it still runs, so that no core waits. It is steered by those
# before that one, and so does not depend on which case ends first.
# Early ones are small, to learn soon.
_SMALLEST_ROUND, _LARGEST_ROUND = 25, 200
# Some of eager's kernels crash or hang on a drawn argument, and then another program is drawn.
_ATTEMPTS = 5

# Gives the ids of the findings behind a case's results, and waits for those that are under way.
FindingsOf = Callable[[GeneratedCase], set[str]]


class Fuzzer:
    def __init__(self, request: Request) -> None:
        """It reads the corpus, and so must be made before the run's folder is emptied."""
        self.count = count = request.fuzz or (
            limits.DEEP_PROGRAMS if request.suite == "deep" else 0
        )
        if request.corpora and (not count or request.unsteered):
            raise InputError("--corpus needs --fuzz, and cannot be used with --unsteered")
        self.start = corpus.united([corpus.load(path) for path in request.corpora])
        index, shards = request.shard
        # Each program has a number, which with the seed gives its draws.
        self.numbers = range(index - 1, count, shards)
        self._seed, self._is_steered = request.seed, not request.unsteered
        self._steering = Steering(self.start)
        self._unread: deque[dict[GeneratedCase, Grown]] = deque()
        self._notes: set[str] = {""}

    def rounds(
        self, engine: Engine, findings_of: FindingsOf, deadline: float = math.inf
    ) -> Iterator[dict[int, GeneratedCase]]:
        """After `deadline`, by the monotonic clock, no round but the first is drawn."""
        done = 0
        while done < len(self.numbers):
            self._learn(findings_of, leave=1)
            if done and time.monotonic() > deadline:
                return
            size = min(max(done // 8, _SMALLEST_ROUND), _LARGEST_ROUND)
            numbers, done = self.numbers[done : done + size], done + size
            tasks = self._steering.tasks(f"{self._seed} {number}" for number in numbers)
            grown = dict(engine.map(lambda task: self._grown(engine, task), tasks))
            cases = {n: _case(n, grown[task]) for n, task in zip(numbers, tasks, strict=True)}
            if self._is_steered:
                self._unread.append(dict(zip(cases.values(), map(grown.get, tasks), strict=True)))  # type: ignore[arg-type]
            yield cases

    def learnt(self, findings_of: FindingsOf) -> corpus.Corpus | None:
        """Once all cases have run."""
        self._learn(findings_of, leave=0)
        return self._steering.corpus() if self.numbers and self._is_steered else None

    def _learn(self, findings_of: FindingsOf, leave: int) -> None:
        while len(self._unread) > leave:
            for case, grown in self._unread.popleft().items():
                self._steering.learn(grown, findings_of(case))

    def _grown(self, engine: Engine, task: Grow) -> Grown:
        target = Target("eager", "cpu", next(iter(engine.environments)))
        others = (replace(task, seed=f"{task.seed} {n}") for n in range(1, _ATTEMPTS))
        for attempt in itertools.chain([task], others):
            outcome = engine.run(attempt, target)
            if outcome.grown:
                if outcome.detail not in self._notes:
                    self._notes.add(outcome.detail)
                    note = f"--fuzz draws from the grammar alone in {target.env}. {outcome.detail}"
                    progress.say(f"Note: {printable(note)}")
                return outcome.grown
            if outcome.status not in (Status.CRASH, Status.TIMEOUT):
                break
        raise InputError(f"--fuzz cannot grow a program in {target.env}: {outcome.detail}")


def _case(number: int, grown: Grown) -> GeneratedCase:
    """With its number in its id, since two shards may draw the same program."""
    case = to_case(decode(grown.program))
    return replace(case, id=case.id.replace("gen/", f"gen/fuzz/{number}/", 1))
