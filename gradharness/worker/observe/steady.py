"""Whether a call that is repeated under one steady mode still recompiles or falls back."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from gradharness.core.limits import WARM_UP_CALLS

RECOMPILE = "recompile"
FALLBACK = "fallback"


@dataclass(frozen=True)
class Repeat:
    """One more run of a call, forward and backward."""

    # All that a compiler may rightly guard on, as it was before the call.
    signature: object
    compiled_again: bool
    fell_back: bool


# Takes whether to take the signature and whether to profile. Gives None if the call failed.
Repeater = Callable[[bool, bool], Repeat | None]


def cache_miss(repeat: Repeater, profiled: bool) -> str:
    """What the first call after warm-up hits, or nothing."""
    previous = None
    for turn in range(WARM_UP_CALLS + 1):
        if (now := repeat(turn >= WARM_UP_CALLS - 1, profiled and turn == WARM_UP_CALLS)) is None:
            return ""
        hit = RECOMPILE if now.compiled_again else FALLBACK if now.fell_back else ""
        # With nothing to profile, a call that was served from the cache will be so again.
        if not hit and not profiled:
            return ""
        steady, previous = previous is not None and previous.signature == now.signature, now
    return hit if steady else ""


@contextlib.contextmanager
def fallbacks(profile: bool) -> Iterator[list[str]]:
    """Afterwards, the list holds each time that a TorchScript guard sent a graph the slow way."""
    found: list[str] = []
    if not profile:
        yield found
        return
    with torch.autograd.profiler.profile() as profiler:
        yield found
    found += [event.name for event in profiler.function_events if event.name == "fallback_function"]
