"""The aspects of a call as a whole: how it ends, what it leaves behind, and what it costs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gradharness.core.finding import Severity
from gradharness.core.result import AUTOGRAD_CHECK
from gradharness.worker.compare.aspects.record import (
    ASPECTS,
    AUTOGRAD_CHECKS,
    Aspect,
    Kind,
    Reading,
)
from gradharness.worker.compare.difference import Difference

if TYPE_CHECKING:
    from gradharness.worker.compare.pair import Pair


def exception(pair: Pair) -> Iterator[Difference]:
    """One side raises and the other does not. When both do, type and wording do not matter."""
    want, got = pair.expected.failure, pair.actual.failure
    if got and got.refused:
        return
    # Raising only in backward is not the same as raising in the call, so compare how far each got.
    if want and got and pair.expected.returned == pair.actual.returned:
        return
    if got and (want is None or pair.expected.returned):
        kind = f"{'backward_raises' if pair.actual.returned else 'raises'}:{got.type}"
        yield Difference(kind, got.stage, "no exception", got.message, origin=got.origin)
    elif want:
        kind = "backward_accepts" if pair.expected.returned else "accepts"
        yield Difference(kind, want.stage, want.message, "no exception")


_IN_CALL = Reading("None", catches=True)
_IN_BACKWARD = Reading("None", catches=True, backward=True)
_ABANDONED = ("mode_after:*", "process_state:*")
ASPECTS.add(
    Aspect(
        "exception",
        exception,
        Severity.MEDIUM,
        (
            Kind(
                f"raises:{AUTOGRAD_CHECK}",
                "{subject} fails an autograd check",
                _IN_CALL,
                accounts_for=_ABANDONED,
                silent=False,
                harm="The compiled call stops with an error from autograd, about a use of a tensor"
                " that eager allows.",
            ),
            Kind(
                "raises:*",
                "{subject} raises `{error}`",
                _IN_CALL,
                accounts_for=_ABANDONED,
                silent=False,
                harm="The compiled call stops with `{error}`, and the same code runs in eager.",
            ),
            Kind(
                f"*:{AUTOGRAD_CHECK}",
                "{subject} fails a check in backward",
                _IN_BACKWARD,
                silent=False,
                harm="The backward pass stops with an error from autograd when compiled, and runs "
                "in eager.",
            ),
            Kind(
                "backward_raises:*",
                "{subject} raises `{error}` in backward",
                _IN_BACKWARD,
                silent=False,
                harm="The backward pass stops with `{error}` when compiled, and runs in eager.",
            ),
            Kind(
                "accepts",
                "{subject} runs where eager raises",
                _IN_CALL,
                harm="Eager rejects this code with an error, and compiled it runs on, so the "
                "mistake goes unnoticed.",
            ),
            Kind(
                "backward_accepts",
                "{subject} misses an error in backward",
                _IN_BACKWARD,
                harm="Eager's backward pass rejects this code with an error, and the compiled one "
                "runs on, so its gradients cannot be trusted.",
            ),
        ),
        ends_call=True,
    )
)


def mode_after(pair: Pair) -> Iterator[Difference]:
    """The grad, inference or autocast mode that the caller is left with."""
    expected, actual = pair.expected, pair.actual
    for access, want in expected.modes_after.items():
        got = actual.modes_after[access]
        # A compiler that gave up before the function ran rightly leaves the mode as it was.
        gave_up = not actual.returned and (expected.returned or not actual.compiled)
        if got == want or (gave_up and got == actual.modes_before[access]):
            continue
        mode = next(name for name in ("grad", "inference", "autocast") if name in access)
        kind = f"{mode}_{'kept' if got == actual.modes_before[access] else 'leaked'}"
        yield Difference(kind, f"{mode} mode", want, got, access)


def _mode(mode: str, **effects: tuple[str, ...]) -> Iterator[Kind]:
    later = "so the code after it runs in the wrong mode"
    leaked = f"The compiled call changes its caller's {mode} mode, and eager does not, {later}."
    kept = f"In eager the call switches its caller's {mode} mode. Compiled it does not, {later}."
    for kind, sentence, harm in (
        ("leaked", f"leaks its {mode} mode", leaked),
        ("kept", f"fails to switch {mode} mode", kept),
    ):
        reading = Reading("$access", in_mode=True)
        yield Kind(f"{mode}_{kind}", f"{{subject}} {sentence}", reading, harm=harm, **effects)  # type: ignore[arg-type]


# A switch that is missed can make what follows wrong either way.
_SWITCHED = ("requires_grad:*", "gradient:*", "observed_flag:*", "mode_after:grad_*")
ASPECTS.add(
    Aspect(
        "mode_after",
        mode_after,
        Severity.HIGH,
        (
            *_mode("grad", leads_to=_SWITCHED + AUTOGRAD_CHECKS),
            *_mode("inference", accounts_for=("mode_after:grad_*",)),
            *_mode("autocast"),
        ),
        not_for_inference=("*",),
        about_results=False,
    )
)


def process_state(pair: Pair) -> Iterator[Difference]:
    """State outside the function that the compiler changed and eager did not."""
    for access, got in pair.actual.changed_internals.items():
        if pair.expected.changed_internals.get(access) != got:
            want = pair.actual.internals_before.get(access, "works")
            yield Difference("changed", access, want, got, access)


ASPECTS.add(
    Aspect(
        "process_state",
        process_state,
        Severity.HIGH,
        (
            Kind(
                "*",
                "{subject} alters torch's global state",
                Reading("str($access)", in_mode=True),
                harm="The compiled call leaves torch's global state changed ({names}), which "
                "affects all code that runs after it.",
            ),
        ),
        about_results=False,
        ends_call=True,
    )
)

ASPECTS.add(
    Aspect(
        "crash",
        None,
        Severity.MEDIUM,
        (
            Kind(
                "*",
                "{subject} kills the process",
                None,
                silent=False,
                harm="The process dies, with no Python exception to catch.",
            ),
        ),
        about_results=False,
        ends_call=True,
    )
)
ASPECTS.add(
    Aspect(
        "timeout",
        None,
        Severity.MEDIUM,
        (
            Kind(
                "*",
                "{subject} hangs",
                None,
                silent=False,
                harm="The call did not end within the time limit.",
            ),
        ),
        about_results=False,
        ends_call=True,
    )
)


def graph(pair: Pair) -> Iterator[Difference]:
    for defect in pair.actual.graph_defects:
        yield Difference("malformed", "graph", "a well-formed graph", defect)


ASPECTS.add(
    Aspect(
        "graph",
        graph,
        Severity.MEDIUM,
        (
            Kind(
                "*",
                "{subject} leaves a malformed graph",
                Reading("$defects if compiled else []"),
                harm="The exported graph holds an empty grad-mode submodule, which tools that read"
                " the graph may reject. The results are right.",
            ),
        ),
        about_results=False,
        inherited=False,
    )
)


def optimisation(pair: Pair) -> Iterator[Difference]:
    """Right results, at a price that the grad state should not have cost."""
    if pair.actual.skipped_freezing:
        want = "frozen, as with no_grad around the call"
        yield Difference("not_frozen", "freezing", want, "not frozen")
    if kind := pair.actual.cache_miss:
        want, got = "no recompile and no fallback", f"a {kind} after warm-up"
        yield Difference(kind, "repeated call", want, got)


_FROZEN = Reading(
    "compiled and not freezing.freeze.called",
    setup="from torch._inductor import freezing\n"
    "freezing.freeze = unittest.mock.Mock(wraps=freezing.freeze)",
)
_RECOMPILED = Reading(
    "compiled and $compiles > before", before="before = compiled and $compiles", repeats=True
)
_FELL_BACK = Reading(
    'any(event.name == "fallback_function" for event in profile.function_events)',
    around="torch.autograd.profiler.profile() as profile",
    repeats=True,
)
ASPECTS.add(
    Aspect(
        "optimisation",
        optimisation,
        Severity.LOW,
        (
            Kind(
                "not_frozen",
                "{subject} is not frozen by Inductor",
                _FROZEN,
                harm="Inductor does not freeze the weights although grad is off, so inference is "
                "slower than it could be. The results are right.",
            ),
            Kind(
                "recompile",
                "{subject} recompiles after warm-up",
                _RECOMPILED,
                harm="A repeated call is compiled again, which costs time. The results are right.",
            ),
            Kind(
                "fallback",
                "{subject} falls back after warm-up",
                _FELL_BACK,
                harm="A repeated call stops using the optimised code, which costs time. The "
                "results are right.",
            ),
        ),
        about_results=False,
    )
)
