"""The gate: whether a result is worse than a baseline has it.

It runs nothing and knows nothing of findings, so no grouping and no label can hide a result.
"""

import math
from dataclasses import dataclass

from gradharness.core.case import Case
from gradharness.core.result import LACKS_HARDWARE, UNTESTED, Result, Target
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
    # Another version of torch may raise the same error elsewhere, or in other words. A label such
    # as torch-newest names one version after another.
    then, now = release(baseline.torch.get(held_to.env, "")), release(torch)
    is_same_torch = result.target == held_to and (then == now or None in (then, now))
    is_same_device = result.target.device == held_to.device
    worse = []
    for mismatch, found in zip(result.outcome.mismatches, differences(result.outcome), strict=True):
        how = _how_worse(found, accepted.get(found.site), is_same_torch, is_same_device)
        worse.append(how and f"{mismatch.subject}, {how}")
    return Judgement(held_to, tuple(worse))


def is_lost(baseline: Baseline, case: Case, result: Result) -> bool:
    """Whether the baseline compared it in this very place, and now nothing could be."""
    outcome = result.outcome
    is_untested = outcome.status in UNTESTED and not outcome.detail.startswith(LACKS_HARDWARE)
    return is_untested and (case.lasting_id, result.target) in baseline.coverage


def _how_worse(
    now: Differed, before: Differed | None, is_same_torch: bool, is_same_device: bool
) -> str:
    if before is None:
        return "did not differ from eager in this way before"
    if is_same_torch and before.origin not in ("", now.origin):
        return f"is another error than before, which came from {before.origin}"
    if before.error is None or now.error is None:  # no numbers, or from an earlier release's run
        return ""
    if now.not_finite > before.not_finite:
        return "has values that are newly not finite"
    if is_same_device and now.error > MOST_GROWTH * before.error:
        return f"has a relative error of {now.error:.2g}, which was {before.error:.2g} before"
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
