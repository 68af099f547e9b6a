"""Which calls of one compiled object are checked."""

from collections import Counter
from collections.abc import Hashable

from gradharness.core import limits

# Why a call is checked, as `checks.csv` gives it.
SCHEDULED = "scheduled"
CHANGE_OF_STATE = "change of state"
EVERY = "every"
NEW_GRAPH = "new graph"
AFTER_NEW_GRAPH = "after a new graph"
AFTER_UNCHECKED = "after an unchecked call"
NOT_FINITE = "not finite"
RAISED = "raised"


class Schedule:
    def __init__(self, every: int = 0) -> None:
        self._every, self._calls = every, 0
        self._in_state: Counter[Hashable] = Counter()
        self._since_check: Counter[Hashable] = Counter()
        self._changes: set[tuple[Hashable, Hashable]] = set()
        self._last: Hashable = None
        # A reason to check the next call, whichever it is.
        self.owed = ""

    def reason(self, state: Hashable) -> str:
        """Counts a call. Returns why it is checked, or nothing."""
        self._calls += 1
        self._in_state[state] += 1
        self._since_check[state] += 1
        count, change = self._in_state[state], (self._last, state)
        reason, self.owed, self._last = self.owed, "", state
        if count.bit_count() == 1 or self._since_check[state] >= limits.WATCH_INTERVAL:
            reason = SCHEDULED
        elif change[0] != state and change not in self._changes:
            reason = CHANGE_OF_STATE
        elif self._every and self._calls % self._every == 0:
            reason = EVERY
        self._changes.add(change)
        if reason:
            self._since_check[state] = 0
        return reason
