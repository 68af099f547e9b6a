"""What each symptom means: how bad it is, and which other symptoms it brings with it."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from gradharness.core.finding import Severity
from gradharness.core.result import AUTOGRAD_CHECK, Aspect, Symptom

# Each entry can account for the symptoms that it lists. Causes come before their effects and there
# is no cycle, so folding an effect into its cause always ends.
_AUTOGRAD_CHECKS = ("exception:*accepts", f"exception:*:{AUTOGRAD_CHECK}")
_EFFECTS = {
    "requires_grad:gained": (
        "gradient:unexpected",
        "gradient:zeros",
        "gradient:wrong",
        "is_inference:lost",
        "mutation:requires_grad_gained",
        "exception:backward_raises:*",
        "mode_after:grad_kept",
        *_AUTOGRAD_CHECKS,
    ),
    "requires_grad:lost": (
        "gradient:missing",
        "gradient:wrong",
        "is_inference:gained",
        "mutation:requires_grad_lost",
        "mode_after:grad_kept",
        *_AUTOGRAD_CHECKS,
    ),
    "is_inference:*": _AUTOGRAD_CHECKS,
    "mutation:requires_grad_gained": ("gradient:unexpected", "gradient:wrong"),
    "mutation:requires_grad_lost": ("gradient:missing", "gradient:wrong"),
    "observed_flag:*": ("value:*",),
    "mutation:wrong": ("value:wrong", "gradient:wrong", "exception:*accepts"),
    "value:*": ("gradient:wrong",),
    "gradient:unexpected": ("gradient:wrong", *_AUTOGRAD_CHECKS),
    "gradient:missing": ("gradient:wrong", *_AUTOGRAD_CHECKS),
    "exception:raises:*": ("mode_after:*", "process_state:*"),
    "mode_after:inference_*": ("mode_after:grad_*",),
}
# A tensor of the wrong kind, or a switch that is missed, can make what follows wrong either way.
_DOWNSTREAM_EFFECTS = {
    "requires_grad:*": ("requires_grad:*",),
    "is_inference:*": ("requires_grad:*", "gradient:*"),
    # An op that is dropped is not checked either.
    "value:wrong": ("exception:*accepts",),
    "mode_after:grad_*": (
        "requires_grad:*",
        "gradient:*",
        "observed_flag:*",
        "mode_after:grad_*",
        *_AUTOGRAD_CHECKS,
    ),
}

_OPPOSITES = (("gained", "lost"), ("unexpected", "missing"), ("reads_true", "reads_false"))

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
    Aspect.OPTIMISATION: Severity.LOW,
}


def causes(effect: Symptom, present: Iterable[Symptom], upstream: bool = False) -> list[Symptom]:
    """Those of the present symptoms that can account for `effect`, the deepest first.

    With `upstream`, they were seen in a smaller program than `effect` was.
    """
    candidates = sorted(set(present))
    return [
        symptom
        for cause, effects in (
            *_EFFECTS.items(),
            *(_DOWNSTREAM_EFFECTS.items() if upstream else ()),
        )
        if any(fnmatchcase(str(effect), pattern) for pattern in effects)
        for symptom in candidates
        if fnmatchcase(str(symptom), cause)
    ]


def is_about_results(symptom: Symptom) -> bool:
    """As opposed to the graph, the speed, or the state that the caller or process is left in."""
    return symptom.aspect not in (
        *(Aspect.GRAPH, Aspect.OPTIMISATION, Aspect.MODE_AFTER),
        *(Aspect.PROCESS_STATE, Aspect.CRASH, Aspect.TIMEOUT),
    )


def is_compiler_error(symptom: Symptom) -> bool:
    return "raises:" in symptom.kind and not symptom.kind.endswith(AUTOGRAD_CHECK)


def behind_read(symptom: Symptom) -> list[Symptom]:
    """What it would take for a read of `requires_grad` to give this symptom rightly."""
    kinds = {"reads_true": ["gained"], "reads_false": ["lost"]}.get(symptom.kind, [])
    return [Symptom(Aspect.REQUIRES_GRAD, kind) for kind in kinds]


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
