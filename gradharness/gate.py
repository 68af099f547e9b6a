"""The gate: whether a result is worse than a baseline has it.

It runs nothing and knows nothing of findings, so no grouping and no label can hide a result.
"""

import math
from dataclasses import dataclass

from gradharness.core.case import Case
from gradharness.core.result import LACKS_HARDWARE, UNTESTED, Result, Target
from gradharness.core.text import ordinal
from gradharness.store.baseline import Baseline, Differed, differences
from gradharness.store.versions import release

# How many times its accepted error a tensor may have. The same fault gives other numbers on
# another CPU, or with other weights.
MOST_GROWTH = 4


@dataclass(frozen=True)
class Judgement:
    # The target whose result in the baseline it was held to.
    held_to: Target
    # For each of the result's mismatches, how it is worse; or nothing.
    worse: tuple[str, ...]


def judge(
    baseline: Baseline, case: Case, result: Result, torch: str, spread: bool
) -> Judgement | None:
    """None if the baseline has no result to hold it to. `torch` is the version that it ran on."""
    held_to: Target | None = result.target
    if (case.lasting_id, held_to) not in baseline.results:
        held_to = _nearest(baseline, case, result.target, torch) if spread else None
    if held_to is None:
        return None
    # Of two lines for one site, as in a file that was edited, the first holds.
    accepted = {each.site: each for each in reversed(baseline.results[case.lasting_id, held_to])}
    found = differences(result.outcome)
    worse = (_how_worse(now, accepted.get(now.site), result.target, held_to) for now in found)
    return Judgement(held_to, tuple(worse))


def is_lost(baseline: Baseline, case: Case, result: Result) -> bool:
    """Whether the baseline compared it in this very place, and now nothing could be."""
    outcome = result.outcome
    is_untested = outcome.status in UNTESTED and not outcome.detail.startswith(LACKS_HARDWARE)
    return is_untested and (case.lasting_id, result.target) in baseline.coverage


def _how_worse(now: Differed, before: Differed | None, target: Target, held_to: Target) -> str:
    what = f"{now.symptom} in {now.where}" if now.where else now.symptom
    what += (
        f" in the {ordinal(now.call + 1)} call"
        if isinstance(now.call, int)
        else f" under {now.call}"
    )
    if before is None:
        return f"the baseline has no {what}"
    # Another version of torch may raise the same error elsewhere, or in other words.
    if target == held_to and before.origin not in ("", now.origin):
        return f"{what} is another error than the baseline's, from {before.origin}"
    if before.error is None or now.error is None:  # no numbers, or from an earlier release's run
        return ""
    if now.not_finite > before.not_finite:
        return f"{what} has values that are newly not finite"
    if target.device == held_to.device and now.error > MOST_GROWTH * before.error:
        return f"the error of {what} is {now.error:.2g}, and the baseline's is {before.error:.2g}"
    return ""


def _nearest(baseline: Baseline, case: Case, target: Target, torch: str) -> Target | None:
    """One that was compared, then on the same device, then the closest release; the older first."""
    there = (Target(target.runner, device, env) for device, env in baseline.places)
    here = _number(torch)

    def distance(other: Target) -> tuple[object, ...]:
        number = _number(baseline.torch.get(other.env, ""))
        is_compared = (case.lasting_id, other) in baseline.coverage
        gap = abs(number - here) if math.isfinite(number + here) else math.inf
        return not is_compared, other.device != target.device, gap, number, other

    having = (other for other in there if (case.lasting_id, other) in baseline.results)
    return min(having, key=distance, default=None)


def _number(torch: str) -> float:
    version = release(torch)
    return (version.major * 1000 + version.minor) * 1000 + version.micro if version else math.inf
