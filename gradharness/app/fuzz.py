"""Has workers draw the programs of `--fuzz`, in rounds, so that a run can stop at any time."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace

from gradharness.core.case import GeneratedCase
from gradharness.core.errors import InputError
from gradharness.core.request import Request
from gradharness.core.result import Status, Target
from gradharness.core.task import Grow
from gradharness.core.text import printable
from gradharness.execute import progress
from gradharness.execute.engine import Engine
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import decode

# Early rounds are small, so that a short run spends its time on compiling.
_SMALLEST_ROUND, _LARGEST_ROUND = 25, 200
# Some of eager's kernels crash or hang on a drawn argument, and then another program is drawn.
_ATTEMPTS = 5


class Fuzzer:
    def __init__(self, request: Request) -> None:
        index, shards = request.shard
        # Each program has a number, which with the seed gives its draws.
        self.numbers = range(index - 1, request.drawn, shards)
        self._seed = request.seed
        self._notes: set[str] = {""}

    def rounds(
        self, engine: Engine, deadline: float = math.inf
    ) -> Iterator[dict[int, GeneratedCase]]:
        """After `deadline`, by the monotonic clock, no round but the first is drawn."""
        done = 0
        while done < len(self.numbers) and (not done or time.monotonic() < deadline):
            size = min(max(done // 8, _SMALLEST_ROUND), _LARGEST_ROUND)
            numbers, done = self.numbers[done : done + size], done + size
            cases = dict(engine.map(lambda number: self._case(engine, number), numbers))
            yield {number: cases[number] for number in numbers}

    def _case(self, engine: Engine, number: int) -> GeneratedCase:
        """With its number in its id, since two shards may draw the same program."""
        case = to_case(decode(self._program(engine, f"{self._seed} {number}")))
        return replace(case, id=case.id.replace("gen/", f"gen/fuzz/{number}/", 1))

    def _program(self, engine: Engine, seed: str) -> str:
        target = Target("eager", "cpu", next(iter(engine.environments)))
        for attempt in itertools.chain([seed], (f"{seed} {n}" for n in range(1, _ATTEMPTS))):
            outcome = engine.run(Grow(attempt), target)
            if outcome.grown:
                if outcome.detail not in self._notes:
                    self._notes.add(outcome.detail)
                    note = f"--fuzz draws from the grammar alone in {target.env}. {outcome.detail}"
                    progress.say(f"Note: {printable(note)}")
                return outcome.grown
            if outcome.status not in (Status.CRASH, Status.TIMEOUT):
                break
        raise InputError(f"--fuzz cannot grow a program in {target.env}: {outcome.detail}")
