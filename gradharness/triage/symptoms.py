"""What each symptom means: how bad it is, and which other symptoms it brings with it."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gradharness.finding import Severity
from gradharness.result import Aspect, Symptom

# Causes before their effects. Each entry can account for the ones that it lists, and there is no
# cycle, so folding an effect into its cause always ends.
_EFFECTS = {
    "exception:raises*": ("mode_after:*", "process_state:*"),
    "requires_grad:gained": (
        "gradient:unexpected",
        "gradient:zeros",
        "gradient:wrong",
        "is_inference:lost",
        "mutation:requires_grad_gained",
        "exception:*accepts",
        "exception:backward_raises*",
    ),
    "requires_grad:lost": (
        "gradient:missing",
        "gradient:wrong",
        "is_inference:gained",
        "mutation:requires_grad_lost",
        "exception:*accepts",
    ),
    "is_inference:lost": ("exception:*accepts",),
    "mutation:requires_grad_gained": ("gradient:unexpected", "gradient:wrong"),
    "mutation:requires_grad_lost": ("gradient:missing", "gradient:wrong"),
    "observed_flag:*": ("value:*",),
    "mutation:wrong": ("value:wrong", "gradient:wrong"),
    "value:*": ("gradient:wrong",),
    "mode_after:inference_*": ("mode_after:grad_*",),
}

_OPPOSITES = (("gained", "lost"), ("unexpected", "missing"))

_SEVERITY = {
    Aspect.GRADIENT: Severity.CRITICAL,
    Aspect.VALUE: Severity.CRITICAL,
    Aspect.MUTATION: Severity.CRITICAL,
    Aspect.MODE_AFTER: Severity.HIGH,
    Aspect.PROCESS_STATE: Severity.HIGH,
    Aspect.REQUIRES_GRAD: Severity.HIGH,
    Aspect.IS_INFERENCE: Severity.HIGH,
    Aspect.OBSERVED_FLAG: Severity.HIGH,
    Aspect.EXCEPTION: Severity.MEDIUM,
    Aspect.CRASH: Severity.MEDIUM,
    Aspect.TIMEOUT: Severity.MEDIUM,
    Aspect.GRAPH: Severity.MEDIUM,
}


def causes(effect: Symptom, present: Iterable[Symptom]) -> list[Symptom]:
    """Those of the present symptoms that can account for `effect`, the deepest first."""
    candidates = sorted(set(present))
    return [
        symptom
        for cause, effects in _EFFECTS.items()
        if any(fnmatchcase(str(effect), pattern) for pattern in effects)
        for symptom in candidates
        if fnmatchcase(str(symptom), cause)
    ]


def mirrored(symptom: Symptom) -> Symptom:
    """The symptom that the same fault gives when a context is switched the other way."""
    for pair in _OPPOSITES:
        for word, opposite in (pair, pair[::-1]):
            if symptom.kind.endswith(word):
                return symptom._replace(kind=symptom.kind.replace(word, opposite))
    return symptom


def severity(symptoms: Iterable[Symptom]) -> Severity:
    levels = (
        Severity.HIGH if "requires_grad" in symptom.kind else _SEVERITY[symptom.aspect]
        for symptom in symptoms
    )
    return min(levels, key=lambda level: level.rank)
