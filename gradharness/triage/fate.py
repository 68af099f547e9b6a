"""Whether a fault is still there, from another run of its witness."""

from gradharness.core.finding import Finding
from gradharness.core.result import COMPARED, END_OF_HISTORY, Mismatch, Outcome, Word
from gradharness.worker.compare.aspects import ASPECTS


class Fate(Word):
    PRESENT = "still differs"
    CHANGED = "differs in another way"
    UNTESTED = "not tested"
    FIXED = "fixed"


def fate(finding: Finding, outcome: Outcome) -> Fate:
    """A witness may have a second fault, which neither hides the first one's fix nor is one."""
    if shown_again(finding, outcome):
        return Fate.PRESENT
    if not finding.has_repro:  # its witness has never been seen to show it
        return Fate.UNTESTED
    others = {mismatch.symptom for mismatch in finding.outcome.mismatches} - {finding.symptom}
    if any(mismatch.symptom not in others for mismatch in outcome.mismatches):
        return Fate.CHANGED
    return Fate.FIXED if would_have_shown(finding, outcome) else Fate.UNTESTED


def shown_again(finding: Finding, outcome: Outcome) -> list[Mismatch]:
    """The mismatches with its symptom; for an error, only those that were raised where it was."""
    alike = (mismatch for mismatch in outcome.mismatches if mismatch.symptom == finding.symptom)
    return [mismatch for mismatch in alike if finding.mismatch.origin in ("", mismatch.origin)]


def judged_calls(outcome: Outcome) -> set[int]:
    """Those in which a fault would have shown. One that ran no compiled code is none of them."""
    cut_short = {m.call for m in outcome.mismatches if ASPECTS[m.aspect].ends_call}
    ran = {c.call for c in outcome.calls if c.compiled or (c.raised and c.eager_raised)}
    return ran - cut_short if outcome.status in COMPARED else set()


def would_have_shown(finding: Finding, outcome: Outcome) -> bool:
    # An error hid the rest of its call, so only after one may more go uncompared than before.
    is_blinder = not set(outcome.uncompared) <= set(finding.outcome.uncompared)
    # A baseline of format 1 does not say what was compared.
    if is_blinder and finding.outcome.calls and not ASPECTS[finding.symptom.aspect].ends_call:
        return False
    judged = judged_calls(outcome)
    if finding.mismatch.ambient == END_OF_HISTORY:
        before = {call.call for call in finding.outcome.calls if call.compiled}
        is_cut_short = any(ASPECTS[m.aspect].ends_call for m in outcome.mismatches)
        return bool(judged) and before <= judged and not is_cut_short
    return finding.mismatch.call in judged
