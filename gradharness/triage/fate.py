"""Whether a fault is still there, from another run of its witness."""

from gradharness.core.finding import Finding
from gradharness.core.result import COMPARED, END_OF_HISTORY, Outcome, Word
from gradharness.worker.compare.aspects import ASPECTS


class Fate(Word):
    PRESENT = "still differs"
    CHANGED = "differs in another way"
    UNTESTED = "not tested"
    FIXED = "fixed"


def fate(finding: Finding, outcome: Outcome) -> Fate:
    """A witness may have a second fault, which neither hides the first one's fix nor is one."""
    symptoms = {mismatch.symptom for mismatch in outcome.mismatches}
    if finding.symptom in symptoms:
        return Fate.PRESENT
    if not finding.has_repro:  # its witness has never been seen to show it
        return Fate.UNTESTED
    if symptoms - {mismatch.symptom for mismatch in finding.outcome.mismatches}:
        return Fate.CHANGED
    return Fate.FIXED if _would_have_shown(finding, outcome) else Fate.UNTESTED


def _would_have_shown(finding: Finding, outcome: Outcome) -> bool:
    if outcome.status not in COMPARED:
        return False
    # An error hid the rest of its call, so only after one may more go uncompared than before.
    is_blinder = not set(outcome.uncompared) <= set(finding.outcome.uncompared)
    if is_blinder and not ASPECTS[finding.symptom.aspect].ends_call:
        return False
    cut_short = {m.call for m in outcome.mismatches if ASPECTS[m.aspect].ends_call}
    ran = {c.call for c in outcome.calls if c.compiled or (c.raised and c.eager_raised)}
    if finding.mismatch.ambient == END_OF_HISTORY:
        before = {call.call for call in finding.outcome.calls if call.compiled}
        return bool(ran) and before <= ran and not cut_short
    return finding.mismatch.call in ran - cut_short
