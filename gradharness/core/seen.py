"""What a watched program leaves for the controller about one thing that it compiled."""

from dataclasses import dataclass

from gradharness.core.case import Case

# The file that holds it, as JSON, in the folder of the case's recording.
SEEN_NAME = "seen.json"


@dataclass(frozen=True)
class Seen:
    # As FILE:LINE.
    place: str
    rank: int
    # When it was first called, if it was.
    time: float
    is_called: bool
    runner: str
    device: str
    # With no id and no path yet.
    case: Case
    # The variables that the program itself has set.
    environ: dict[str, str]
