"""The further eager runs that say how much of a difference is rounding."""

import abc
import functools

from gradharness.core import limits
from gradharness.worker.observe.side import Nudge, Observation

Calls = dict[int, Observation]

# At each level of effort, how many runs on moved inputs are made beside a float64 run of their own,
# and how many with float32 numbers moved in their last place.
_EFFORT = ((0, 0), (2, 0), (8, 8))
_EFFORT_IF_LARGE = ((0, 0), (1, 2))


class RoundingRuns(abc.ABC):
    """Each is made when it is first needed."""

    for_inference = is_generated = False

    def __init__(self, elements: int, one_is_enough: bool = False) -> None:
        """`elements` is the size of the inputs and the state."""
        self.is_large = elements > limits.SAMPLED_ELEMENTS
        effort = _EFFORT_IF_LARGE if self.is_large else _EFFORT
        self._effort = effort[:1] if one_is_enough else effort
        self.level = 0
        # Pairs of a run and its float64 twin, and the runs with float32 numbers moved.
        self.pairs: list[tuple[Calls, Calls]] = []
        self.nudged: list[Calls] = []

    @functools.cached_property
    def exact(self) -> Calls:
        """The calls that ran in float64 with the same random numbers as in eager."""
        return self._run(wide=True)

    def sample_more(self) -> bool:
        """Goes to the next level of effort, if there is one."""
        if self.level + 1 == len(self._effort):
            return False
        self.level += 1
        pairs, nudged = self._effort[self.level]
        # Without a float64 twin, a moved run would pass the move off as an error.
        for seed in range(len(self.pairs), pairs if self.exact else 0):
            nudge = Nudge(seed, coarse=True)
            self.pairs.append((self._run(nudge), self._run(nudge, wide=True)))
        self.nudged += [self._run(Nudge(seed)) for seed in range(len(self.nudged), nudged)]
        return True

    @abc.abstractmethod
    def _run(self, nudge: Nudge | None = None, wide: bool = False) -> Calls:
        """Only the calls that went as they did in plain eager."""
