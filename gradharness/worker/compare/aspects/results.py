"""The aspects of what a call gives: its outputs, the state after it, and the gradients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gradharness.core.finding import Severity
from gradharness.worker.compare.aspects.record import (
    ASPECTS,
    AUTOGRAD_CHECKS,
    Aspect,
    Kind,
    Reading,
)
from gradharness.worker.compare.difference import Difference, Reached

if TYPE_CHECKING:
    from gradharness.worker.compare.pair import Pair

_NO_GRADIENT = "no gradient"
_TRACKED = Reading("$access.requires_grad")
_FORM = 'str([type(v := {}), getattr(v, "dtype", None), getattr(v, "shape", None)])'
_STRAY_INFERENCE = (
    "{names} [is an inference tensor|are inference tensors] when compiled and not in eager, so "
    "autograd raises if later code needs [it|them] for backward."
)
_LOST_INFERENCE = (
    "{names} [is an inference tensor|are inference tensors] in eager and not when compiled, so "
    "later code that eager would refuse is let through."
)
_MISREAD = (
    "A flag that the function reads, such as a mode or `requires_grad`, is `FLAG` when compiled "
    "and the opposite in eager, so code that branches on it takes the wrong branch."
)

ASPECTS.add(
    Aspect(
        "requires_grad",
        lambda pair: pair.flag("outputs", "requires_grad"),
        Severity.HIGH,
        (
            Kind(
                "gained",
                "{subject} makes {output} require grad",
                _TRACKED,
                accounts_for=(
                    *(
                        "gradient:unexpected",
                        "gradient:zeros",
                        "gradient:wrong",
                        "is_inference:lost",
                    ),
                    *("mutation:requires_grad_gained", "mode_after:grad_kept"),
                    *("exception:backward_raises:*", *AUTOGRAD_CHECKS),
                ),
                leads_to=("requires_grad:*",),
                mirror="lost",
                harm="{names} [requires|require] grad when compiled and not in eager, so a "
                "backward pass would reach weights that should stay frozen.",
            ),
            Kind(
                "lost",
                "{subject} detaches {output}",
                _TRACKED,
                accounts_for=(
                    *("gradient:missing", "gradient:wrong", "is_inference:gained"),
                    *("mutation:requires_grad_lost", "mode_after:grad_kept", *AUTOGRAD_CHECKS),
                    # Inductor's backward checks the size of that output's gradient, which is None.
                    "exception:backward_raises:TypeError",
                ),
                leads_to=("requires_grad:*",),
                mirror="gained",
                harm="{names} [does|do] not require grad when compiled, so no gradient flows back "
                "through [it|them] to the weights.",
            ),
        ),
        needs=Reached.RETURN,
        observe=lambda tensor: tensor.requires_grad,
        not_for_inference=("*",),
    )
)

ASPECTS.add(
    Aspect(
        "is_inference",
        lambda pair: pair.flag("outputs", "is_inference"),
        Severity.HIGH,
        tuple(
            Kind(
                kind,
                f"{{subject}} returns {tensor} tensor",
                Reading("$access.is_inference()"),
                # A view is an inference tensor exactly if its base is, so this one is a copy.
                accounts_for=(*AUTOGRAD_CHECKS, "aliasing:lost"),
                leads_to=("requires_grad:*", "gradient:*"),
                mirror=mirror,
                severity=level,
                harm=harm,
            )
            # Autograd rejects an inference tensor aloud, and a normal one can do all that it can.
            for kind, tensor, mirror, level, harm in (
                ("gained", "an inference", "lost", Severity.MEDIUM, _STRAY_INFERENCE),
                ("lost", "a non-inference", "gained", Severity.LOW, _LOST_INFERENCE),
            )
        ),
        needs=Reached.RETURN,
        observe=lambda tensor: tensor.is_inference(),
        not_for_inference=("*",),
    )
)


def observed_flag(pair: Pair) -> Iterator[Difference]:
    """What the function saw when it read a mode."""
    for where, want, got in pair.paired("outputs"):
        seen, saw = pair.as_flag(want), pair.as_flag(got)
        if None not in (seen, saw) and seen != saw and want.kind == got.kind:
            yield Difference("reads_true" if saw else "reads_false", where, seen, saw, want.access)


ASPECTS.add(
    Aspect(
        "observed_flag",
        observed_flag,
        Severity.HIGH,
        tuple(
            Kind(
                kind,
                f"{{subject}} wrongly gives `{kind == 'reads_true'}`",
                Reading("bool($access)"),
                accounts_for=("value:*",),
                mirror=mirror,
                harm=_MISREAD.replace("FLAG", str(kind == "reads_true")),
            )
            for kind, mirror in (("reads_true", "reads_false"), ("reads_false", "reads_true"))
        ),
        needs=Reached.RETURN,
    )
)


def value(pair: Pair) -> Iterator[Difference]:
    """The structure, dtypes, shapes and numbers of the outputs."""
    expected, actual = pair.expected.outputs, pair.actual.outputs
    for where in expected | actual:
        if where not in expected or where not in actual:
            want, got = (s[where].form if where in s else "absent" for s in (expected, actual))
            yield Difference("structure", where, want, got, "output")
    flags = {difference.where for difference in observed_flag(pair)}
    for where, _, _ in pair.paired("outputs"):
        if where not in flags:
            yield from pair.contents("outputs", where)


_STRUCTURE = Reading("str(torch.utils._pytree.tree_structure(output))")
_WRONG_GRADIENT = ("gradient:wrong",)
_OTHER_DISTRIBUTION = ("randomness:distribution",)
ASPECTS.add(
    Aspect(
        "value",
        value,
        Severity.CRITICAL,
        (
            Kind(
                "wrong",
                "{subject} gives wrong values",
                Reading("$numbers"),
                accounts_for=_WRONG_GRADIENT + _OTHER_DISTRIBUTION,
                # An op that is dropped is not checked either.
                leads_to=("exception:*accepts",),
                harm="{names} [holds|hold] wrong numbers when compiled, and no error says so.",
            ),
            Kind(
                "form",
                "{subject} returns a wrong type or shape",
                Reading(_FORM.format("$access")),
                accounts_for=(*_WRONG_GRADIENT, "aliasing:lost"),
                severity=Severity.HIGH,
                harm="{names} [has|have] another type, dtype or shape when compiled than in eager.",
            ),
            Kind(
                "structure",
                "{subject} returns another structure",
                _STRUCTURE,
                severity=Severity.HIGH,
                accounts_for=_WRONG_GRADIENT,
                harm="The compiled function returns other items than eager does, so code that "
                "unpacks them may break.",
            ),
        ),
        needs=Reached.RETURN,
    )
)


def mutation(pair: Pair) -> Iterator[Difference]:
    """The inputs, parameters and buffers after the call."""
    for where, want in pair.expected.state.items():
        if where in pair.actual.state:
            yield from pair.contents("state", where)
        else:
            yield Difference("absent", where, want.form, "absent", want.access)
    for kind, where, had, has, access, *_ in pair.flag("state", "requires_grad"):
        shown = f"requires_grad={had}", f"requires_grad={has}"
        yield Difference(f"requires_grad_{kind}", where, *shown, access)
    for where, want, _ in pair.paired("state"):
        if where in pair.expected.bumped - pair.actual.bumped:
            yield Difference("version", where, "a raised version counter", "as it was", want.access)
    yield from python_state(pair)


def python_state(pair: Pair) -> Iterator[Difference]:
    """The numbers, strings and containers that either side changed."""
    expected, actual = pair.expected.values, pair.actual.values
    for where, either in (actual | expected).items():
        if where in expected and where in actual:
            yield from (found._replace(kind="wrong") for found in pair.contents("values", where))
        # Compilers leave private marks on what they are given.
        elif pair.numbers and (where in expected or "._" not in where):
            shown = pair.show(either) if either.elements else either.form[:200]
            sides = (shown, "as it was") if where in expected else ("as it was", shown)
            yield Difference("wrong", where, *sides, either.access)


ASPECTS.add(
    Aspect(
        "mutation",
        mutation,
        Severity.CRITICAL,
        (
            Kind(
                "requires_grad_gained",
                "{subject} makes {state} require grad",
                _TRACKED,
                accounts_for=("gradient:unexpected", "gradient:wrong"),
                mirror="requires_grad_lost",
                severity=Severity.HIGH,
                harm="The compiled call leaves {names} requiring grad, and eager does not, so "
                "later code sends gradients where it should not.",
            ),
            Kind(
                "requires_grad_lost",
                "{subject} leaves {state} detached",
                _TRACKED,
                accounts_for=("gradient:missing", "gradient:wrong"),
                mirror="requires_grad_gained",
                severity=Severity.HIGH,
                harm="The compiled call leaves {names} not requiring grad, unlike eager, so later "
                "gradients do not flow through [it|them].",
            ),
            Kind(
                "wrong",
                "{subject} leaves wrong values in {state}",
                Reading("$numbers"),
                unnamed="{subject} leaves wrong state",
                accounts_for=(
                    "value:wrong",
                    "gradient:wrong",
                    "exception:*accepts",
                    "mutation:version",
                ),
                harm="The compiled call leaves wrong values in {names}, and all that reads "
                "[it|them] later is wrong too.",
            ),
            Kind(
                "version",
                "{subject} skips the version bump of {state}",
                Reading("held._version > version", before="version = (held := $access)._version"),
                unnamed="{subject} skips a version bump",
                accounts_for=("exception:*accepts",),
                severity=Severity.HIGH,
                harm="The compiled call writes to {names} without raising [its|their] version "
                "counter, so autograd cannot tell that a saved tensor was overwritten.",
            ),
            Kind(
                "absent",
                "{subject} loses {state}",
                Reading(_FORM.format("$access")),
                accounts_for=("gradient:missing", "gradient:wrong"),
                severity=Severity.HIGH,
                harm="After the compiled call {names} [is|are] missing, and after eager's [it "
                "is|they are] there.",
            ),
            Kind(
                "*",
                "{subject} leaves {state} malformed",
                Reading(_FORM.format("$access")),
                severity=Severity.HIGH,
                harm="The compiled call leaves {names} with another type, dtype or shape than "
                "eager does.",
            ),
        ),
        needs=Reached.RETURN,
        persists=True,
        not_for_inference=("requires_grad_*", "version"),
    )
)


def gradient(pair: Pair) -> Iterator[Difference]:
    """The `.grad` of the inputs, parameters and buffers after backward."""
    expected, actual = pair.expected.gradients, pair.actual.gradients
    for where, either in (actual | expected).items():
        if where in expected and where in actual:
            yield from pair.contents("gradients", where, ".grad")
        elif where in expected:
            yield Difference("missing", where, pair.show(either), _NO_GRADIENT, either.access)
        else:
            kind = "zeros" if either.is_zero else "unexpected"
            yield Difference(kind, where, _NO_GRADIENT, pair.show(either), either.access)


_HAS_GRADIENT = Reading("$access.grad is not None", backward=True)
ASPECTS.add(
    Aspect(
        "gradient",
        gradient,
        Severity.CRITICAL,
        (
            Kind(
                "unexpected",
                "{subject} sends a gradient to {state}",
                _HAS_GRADIENT,
                unnamed="{subject} sends a stray gradient",
                accounts_for=_WRONG_GRADIENT + AUTOGRAD_CHECKS,
                mirror="missing",
                harm="{names} [gets a gradient|get gradients] when compiled and none in eager, so "
                "training would change what should stay frozen.",
            ),
            Kind(
                "missing",
                "{subject} sends no gradient to {state}",
                _HAS_GRADIENT,
                unnamed="{subject} loses a gradient",
                accounts_for=_WRONG_GRADIENT + AUTOGRAD_CHECKS,
                mirror="unexpected",
                harm="{names} [gets|get] no gradient when compiled, so training would not update "
                "[it|them].",
            ),
            Kind(
                "zeros",
                "{subject} sends zeros, not `None`, to {state}",
                _HAS_GRADIENT,
                unnamed="{subject} gives zeros for a `None` grad",
                # The same number, but an optimizer skips only a parameter that has none.
                severity=Severity.HIGH,
                harm="{names} [gets a gradient|get gradients] of zeros when compiled and none in "
                "eager, so weight decay and momentum would move [it|them].",
            ),
            Kind(
                "wrong",
                "{subject} sends a wrong gradient to {state}",
                Reading("$numbers", backward=True),
                unnamed="{subject} gives a wrong gradient",
                accounts_for=_OTHER_DISTRIBUTION,
                harm="{names} [gets a wrong gradient|get wrong gradients] when compiled, so "
                "training would take wrong steps.",
            ),
            Kind(
                "form",
                "{subject} gives {state} a malformed `.grad`",
                Reading(_FORM.format("$access.grad"), backward=True),
                severity=Severity.HIGH,
                harm="The gradient of {names} has another dtype, shape or layout when compiled "
                "than in eager.",
            ),
        ),
        needs=Reached.BACKWARD,
        not_for_inference=("*",),
    )
)


def aliasing(pair: Pair) -> Iterator[Difference]:
    """Two outputs or watched tensors that are one object, or share memory, on one side only."""
    expected, actual = pair.expected, pair.actual
    want, got = expected.outputs | expected.state, actual.outputs | actual.state
    for names in expected.aliases | actual.aliases:
        had, has = (side.aliases.get(names, "no shared memory") for side in (expected, actual))
        if had == has or not all(
            n in want and n in got and want[n].form == got[n].form for n in names
        ):
            continue
        if not any(map(pair.options.ignores, names)):
            both = names in expected.aliases and names in actual.aliases
            kind = "identity" if both else "gained" if names in actual.aliases else "lost"
            where, other = sorted(names, key=lambda name: name not in expected.outputs)
            access = f"{want[where].access}, {want[other].access}"
            yield Difference(kind, where, f"{had} with {other}", f"{has} with {other}", access)


_SHARING = Reading("len({t.untyped_storage().data_ptr() for t in ($access)}) == 1")
# An update of one then reaches the other, or fails to. And a copy has strides of its own.
_THROUGH_ALIAS = ("mutation:version", "layout:strides")
ASPECTS.add(
    Aspect(
        "aliasing",
        aliasing,
        Severity.HIGH,
        (
            Kind(
                "gained",
                "{subject} makes {state} share memory",
                _SHARING,
                accounts_for=_THROUGH_ALIAS,
                harm="{names} [shares|share] memory with another tensor when compiled and not in "
                "eager, so a write to one changes the other.",
            ),
            Kind(
                "lost",
                "{subject} stops {state} sharing memory",
                _SHARING,
                accounts_for=_THROUGH_ALIAS,
                harm="{names} [shares|share] memory with another tensor in eager and not when "
                "compiled, so a write to one no longer reaches the other.",
            ),
            Kind(
                "identity",
                "{subject} changes the identity of {state}",
                Reading("len({id(t) for t in ($access)}) == 1"),
                severity=Severity.LOW,
                harm="Whether {names} [is|are] the very same object as another tensor (by `is`) "
                "changes when compiled, so a hook or attribute may end up on the wrong one.",
            ),
        ),
        needs=Reached.RETURN,
        not_for_inference=("*",),
    )
)


def strides(tensor: Any) -> list[int] | None:
    """Those that say where an element lies, so none for a dimension of one element."""
    if str(tensor.layout) != "torch.strided" or tensor.is_nested or not tensor.numel():
        return None
    return [step * (size > 1) for size, step in zip(tensor.shape, tensor.stride(), strict=True)]


def layout(pair: Pair) -> Iterator[Difference]:
    """An output's strides, on which a later `view` depends."""
    for where, want, got in pair.paired("outputs"):
        had, has = want.properties.get("layout"), got.properties.get("layout")
        if want.form == got.form and None not in (had, has) and had != has:
            yield Difference("strides", where, f"strides {had}", f"strides {has}", want.access)


ASPECTS.add(
    Aspect(
        "layout",
        layout,
        Severity.LOW,
        (
            Kind(
                "strides",
                "{subject} gives {output} other strides",
                Reading("list($access.stride())"),
                harm="{names} [has|have] other strides when compiled, so a later `view` may raise."
                " The numbers are the same.",
            ),
        ),
        needs=Reached.RETURN,
        observe=strides,
        not_for_inference=("*",),
        is_note=True,
    )
)
