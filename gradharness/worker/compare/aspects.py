"""One pure function for each aspect, over an eager and a compiled observation of one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

from gradharness.core.options import Options
from gradharness.core.result import Aspect, Mismatch
from gradharness.worker.compare import numerics
from gradharness.worker.observe.calls import Observation
from gradharness.worker.runners.base import Freezing
from gradharness.worker.state.snapshot import Snapshot

_NO_GRADIENT = "no gradient"


@dataclass(frozen=True)
class Pair:
    expected: Observation
    actual: Observation
    options: Options
    # The same call in float64. A function, since it is run only if some numbers differ.
    exact: Callable[[], Observation | None] = lambda: None
    # False where the numbers have a reason to differ: other random draws, or other state.
    numbers: bool = True
    # Whether the source reads a mode, so that a scalar 0 or 1 among the outputs is a probe.
    probes: bool = False

    def mismatch(
        self, aspect: Aspect, kind: str, where: str, want: object, got: object, access: str = ""
    ) -> Mismatch:
        call = self.expected
        return Mismatch(call.call, call.ambient, aspect, kind, where, str(want), str(got), access)


def compare(pair: Pair) -> list[Mismatch]:
    aspects = [exception, mode_after, process_state, graph, optimisation]
    if pair.expected.returned and pair.actual.returned and pair.actual.outputs:
        aspects += [requires_grad, is_inference, observed_flag, value, mutation]
        if pair.expected.failure is None and pair.actual.failure is None:
            aspects.append(gradient)
    found = (mismatch for aspect in aspects for mismatch in aspect(pair))
    return [mismatch for mismatch in found if not pair.options.ignores(mismatch.where)]


def exception(pair: Pair) -> Iterator[Mismatch]:
    """One side raises and the other does not. When both do, type and wording do not matter."""
    want, got = pair.expected.failure, pair.actual.failure
    if got and got.refused:
        return
    # Raising only in backward is not the same as raising in the call, so compare how far each got.
    if want and got and pair.expected.returned == pair.actual.returned:
        return
    if got and (want is None or pair.expected.returned):
        kind = f"{'backward_raises' if pair.actual.returned else 'raises'}:{got.type}"
        yield pair.mismatch(Aspect.EXCEPTION, kind, got.stage, "no exception", got.message)
    elif want:
        kind = "backward_accepts" if pair.expected.returned else "accepts"
        yield pair.mismatch(Aspect.EXCEPTION, kind, want.stage, want.message, "no exception")


def mode_after(pair: Pair) -> Iterator[Mismatch]:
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
        yield pair.mismatch(Aspect.MODE_AFTER, kind, f"{mode} mode", want, got, access)


def process_state(pair: Pair) -> Iterator[Mismatch]:
    """State outside the function that the compiler changed and eager did not."""
    for access, got in pair.actual.changed_internals.items():
        if pair.expected.changed_internals.get(access) != got:
            want = pair.actual.internals_before.get(access, "works")
            yield pair.mismatch(Aspect.PROCESS_STATE, "changed", access, want, got, access)


def graph(pair: Pair) -> Iterator[Mismatch]:
    """A malformed exported graph."""
    for defect in pair.actual.graph_defects:
        yield pair.mismatch(Aspect.GRAPH, "malformed", "graph", "a well-formed graph", defect)


def optimisation(pair: Pair) -> Iterator[Mismatch]:
    """Right results, at a price that the grad state should not have cost."""
    if pair.actual.freezing is Freezing.SKIPPED:
        want = "frozen, as with no_grad around the call"
        yield pair.mismatch(Aspect.OPTIMISATION, "not_frozen", "freezing", want, "not frozen")
    if kind := pair.actual.cache_miss:
        want, got = "no recompile and no fallback", f"a {kind} after warm-up"
        yield pair.mismatch(Aspect.OPTIMISATION, kind, "repeated call", want, got)


def requires_grad(pair: Pair) -> Iterator[Mismatch]:
    """An output that is on the tape in one run and off it in the other."""
    return _flag(pair, Aspect.REQUIRES_GRAD, "outputs", "requires_grad", "")


def is_inference(pair: Pair) -> Iterator[Mismatch]:
    """An output that is an inference tensor in one run and an ordinary one in the other."""
    return _flag(pair, Aspect.IS_INFERENCE, "outputs", "is_inference", "")


def observed_flag(pair: Pair) -> Iterator[Mismatch]:
    """What the function saw when it read a mode."""
    for where, want, got in _paired(pair, "outputs"):
        seen, saw = _as_flag(pair, want), _as_flag(pair, got)
        if None not in (seen, saw) and seen != saw and want.kind == got.kind:
            kind = "reads_true" if saw else "reads_false"
            yield pair.mismatch(Aspect.OBSERVED_FLAG, kind, where, seen, saw, want.access)


def value(pair: Pair) -> Iterator[Mismatch]:
    """The structure, dtypes, shapes and numbers of the outputs."""
    expected, actual = pair.expected.outputs, pair.actual.outputs
    for where in expected | actual:
        if where not in expected or where not in actual:
            want, got = (
                side[where].form if where in side else "absent" for side in (expected, actual)
            )
            yield pair.mismatch(Aspect.VALUE, "structure", where, want, got, "output")
    flags = {mismatch.where for mismatch in observed_flag(pair)}
    for where, _, _ in _paired(pair, "outputs"):
        if where not in flags:
            yield from _contents(pair, Aspect.VALUE, "outputs", where)


def mutation(pair: Pair) -> Iterator[Mismatch]:
    """The inputs, parameters and buffers after the call."""
    for where, want in pair.expected.state.items():
        if where in pair.actual.state:
            yield from _contents(pair, Aspect.MUTATION, "state", where)
        else:
            yield pair.mismatch(Aspect.MUTATION, "absent", where, want.form, "absent", want.access)
    yield from _flag(pair, Aspect.MUTATION, "state", "requires_grad", "requires_grad_")


def gradient(pair: Pair) -> Iterator[Mismatch]:
    """The `.grad` of the inputs, parameters and buffers after backward."""
    expected, actual = pair.expected.gradients, pair.actual.gradients
    for where, either in (actual | expected).items():
        if where in expected and where in actual:
            yield from _contents(pair, Aspect.GRADIENT, "gradients", where)
        elif where in expected:
            shown = _show(either)
            yield pair.mismatch(
                Aspect.GRADIENT, "missing", where, shown, _NO_GRADIENT, either.access
            )
        else:
            kind = "zeros" if either.data is not None and not either.data.any() else "unexpected"
            yield pair.mismatch(
                Aspect.GRADIENT, kind, where, _NO_GRADIENT, _show(either), either.access
            )


def _paired(pair: Pair, group: str) -> Iterator[tuple[str, Snapshot, Snapshot]]:
    actual = getattr(pair.actual, group)
    for where, want in getattr(pair.expected, group).items():
        if where in actual:
            yield where, want, actual[where]


def _flag(pair: Pair, aspect: Aspect, group: str, flag: str, prefix: str) -> Iterator[Mismatch]:
    for where, want, got in _paired(pair, group):
        had, has = getattr(want, flag), getattr(got, flag)
        if want.kind == got.kind == "tensor" and had != has:
            kind = prefix + ("gained" if has else "lost")
            shown = [f"{flag}={state}" if prefix else state for state in (had, has)]
            yield pair.mismatch(aspect, kind, where, shown[0], shown[1], want.access)


def _as_flag(pair: Pair, seen: Snapshot) -> bool | None:
    if seen.kind == "bool":
        return seen.form == "True"
    if pair.probes and pair.numbers and seen.data is not None and seen.data.ndim == 0:
        return {0: False, 1: True}.get(seen.data.item())  # type: ignore[arg-type]
    return None


def _contents(pair: Pair, aspect: Aspect, group: str, where: str) -> Iterator[Mismatch]:
    want, got = getattr(pair.expected, group)[where], getattr(pair.actual, group)[where]
    if want.kind == got.kind == "opaque" or (want.kind == got.kind == "plain" and not pair.numbers):
        return
    if want.form != got.form:
        kind = "wrong" if want.kind == got.kind == "plain" else "form"
        yield pair.mismatch(aspect, kind, where, want.form[:200], got.form[:200], want.access)
    elif want.numbers is not None and got.numbers is None:
        yield pair.mismatch(aspect, "form", where, _show(want), _show(got), want.access)
    elif want.numbers is not None and pair.numbers and not want.is_identical(got):

        def exact() -> torch.Tensor | None:
            seen: Snapshot | None = getattr(pair.exact(), group, {}).get(where)
            return seen.data if seen else None

        expected, actual = want.data, got.data
        assert expected is not None
        assert actual is not None
        # A Python float has usually come out of a float32 tensor.
        dtype = torch.float32 if want.form == "float" else expected.dtype
        tolerance = numerics.Tolerance.of(dtype, pair.options.rtol, pair.options.atol)
        mask = numerics.differing(expected, actual, tolerance, exact)
        if mask.any():
            shown = [numerics.show(data, mask) for data in (expected, actual)]
            found = pair.mismatch(aspect, "wrong", where, shown[0], shown[1], want.access)
            yield replace(found, gap=numerics.gap(expected, actual, mask))


def _show(seen: Snapshot) -> str:
    return "a tensor with no data" if seen.data is None else numerics.show(seen.data)
