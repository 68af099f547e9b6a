"""Lists this torch's operators from its OpInfo database, each with one call fit for a case."""

import contextlib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from gradharness.core.case import Case, GeneratedCase
from gradharness.core.text import headline
from gradharness.grammar.tree import decode, operators
from gradharness.worker.grow import spelling, tables
from gradharness.worker.grow.spelling import OPERAND, Arguments, Unprintable, made, value_of
from gradharness.worker.grow.tables import tensors_in
from gradharness.worker.process.settings import configure
from gradharness.worker.state.failure import text_of

_SAMPLES = 60
_READABLE_ELEMENTS, _MOST_ELEMENTS = 40, 1000
# With fewer in the first tensor, a result in the wrong place cannot show.
_TELLING_ELEMENTS = 4
# A relative change of the inputs, of about a hundred roundings, and how far results may then move.
_NUDGE, _DRIFT = 1e-5, 1e-2

# A sample's hurdles, in order. An operator is skipped for the last at which a sample fell.
_REASONS = (
    _NO_SAMPLE := "has no float32 sample with a tensor on a CPU",
    _LARGE := f"has no sample of {_MOST_ELEMENTS:,} elements or fewer",
    _RAISES := "raises on its samples",
    _UNPRINTABLE := "cannot be printed as literals",
    _NO_TENSOR := "returns no dense tensor",
    _RANDOM := "draws random numbers",
    _UNDEFINED := "has undefined output",
    _UNSTEADY := "has no well-conditioned sample",
    _BLIND := "gives only zeros, in which no fault shows",
)


class Skipped(Exception):
    """The message is one of `_REASONS`."""


def main(answer: str, cache: str) -> None:
    """Writes the listing to the file `answer`, or else a string that says why there is none."""
    configure()
    try:
        text = json.dumps(_cached(Path(cache)))
    except ImportError as error:
        text = json.dumps(str(error))
    Path(answer).write_text(text)


def _cached(folder: Path) -> object:
    sources = (Path(file).read_bytes() for file in (__file__, spelling.__file__, tables.__file__))
    key = hashlib.sha256(b"".join([*sources, str(torch.version.git_version).encode()]))
    kept = folder / f"operators-{torch.__version__}-{key.hexdigest()[:12]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    if problem := tables.problem():
        raise ImportError(problem)
    found = listing(tables.operators())
    with contextlib.suppress(OSError):  # it only saves time
        folder.mkdir(parents=True, exist_ok=True)
        (partial := kept.with_suffix(f".{os.getpid()}")).write_text(json.dumps(found))
        partial.replace(kept)
    return found


def lacked(case: Case) -> str:
    """Why this torch cannot run the case's operator, which another may have listed."""
    if not isinstance(case, GeneratedCase) or '"operator":{' not in case.program:
        return ""
    for operator in operators(decode(case.program).body):
        try:
            # Any other was grown, and may need the results before it.
            if "x" in operator.inputs:
                with torch.no_grad():
                    value_of(operator.code, made(operator.assignments))
        except Exception as error:  # noqa: BLE001 - each way of lacking it has its own type
            return f"this torch lacks the call of {operator.name}: {headline(text_of(error))}"
    return ""


def listing(database: Iterable[Any]) -> dict[str, dict[str, Any]]:
    """For each operator's name, its call or why it is skipped."""
    found: dict[str, dict[str, Any]] = {}
    for info in database:
        try:
            call = _chosen(info)
            found[info.full_name] = call | {"others": [*_others(info, call), *_refused(info)]}
        except Skipped as skipped:
            found[info.full_name] = {"skipped": str(skipped)}
    return found


def _chosen(info: Any) -> dict[str, Any]:
    """The smallest sample that clears every hurdle, if possible tracked and with no result 0."""
    if tables.leaves_unwritten(info):
        raise Skipped(_UNDEFINED)
    samples, reasons = _samples(info), [_NO_SAMPLE]
    for tracked in (True, False):
        fit = []
        for sample in samples:
            try:
                fit.append(call := _call(info, sample, tracked))
            except Skipped as skipped:
                reasons.append(str(skipped))
            else:
                if call["telling"]:
                    return call
        if fit:
            return fit[0]
    raise Skipped(max(reasons, key=_REASONS.index))


def _others(info: Any, chosen: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each other way in which its samples call it, as far as they clear the hurdles."""
    by_way: dict[str, Any] = {}
    for sample in _samples(info):
        given = [sample.input, sample.args, sample.kwargs]
        by_way.setdefault(repr(tree_map_only(torch.Tensor, torch.Tensor.dim, given)), sample)
    for sample in by_way.values():
        with contextlib.suppress(Skipped):
            call = _call(info, sample, "requires_grad" in chosen["makes"]["x"])
            if (call["code"], call["makes"]) != (chosen["code"], chosen["makes"]):
                yield {key: call[key] for key in ("code", "makes", "aliases")}


def _refused(info: Any) -> Iterator[dict[str, Any]]:
    """Its error inputs, for which the compiled call must raise too."""
    for refused in tables.samples(lambda: info.error_inputs("cpu")):
        sample, arguments = refused.sample_input, Arguments(tracked=False)
        if not 0 < sum(_sizes(sample)) <= _MOST_ELEMENTS:
            continue
        try:
            args = [arguments.text(value) for value in (sample.input, *sample.args)]
            codes = list(spelling.calls(info.name, args, arguments.keywords(sample.kwargs)))
        except Unprintable:
            continue
        if code := next((c for c in codes if _raises(refused, c, arguments.makes)), None):
            yield {"code": code, "makes": arguments.makes, "aliases": False}


def _raises(refused: Any, code: str, makes: Mapping[str, str]) -> bool:
    try:
        value_of(code, made(makes))
    except Exception as error:  # noqa: BLE001 - most spellings name nothing
        is_meant = isinstance(error, refused.error_type)
        return is_meant and bool(re.search(refused.error_regex or "", str(error)))
    return False


def _samples(info: Any) -> list[Any]:
    if torch.float32 not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    try:
        drawn = info.sample_inputs("cpu", torch.float32, requires_grad=info.supports_autograd)
        samples = [s for s in itertools.islice(drawn, _SAMPLES) if min(_sizes(s), default=0)]
    except Exception:  # noqa: BLE001 - some need a package that OpInfo does not
        return []
    # Not where there are indices, which a kernel may follow out of bounds.
    floats = (s for s in samples if all(t.is_floating_point() for t in _arguments(s)))
    samples += [_cropped(s) for s in floats if sum(_sizes(s)) > _READABLE_ELEMENTS]
    return sorted(samples, key=lambda s: (_sizes(s)[0] < _TELLING_ELEMENTS, sum(_sizes(s))))


def _cropped(sample: Any) -> Any:
    """With a corner of each tensor, which most operators take as well as the whole."""

    def corner(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[(slice(3),) * tensor.ndim] if tensor.layout is torch.strided else tensor

    parts = {"input": sample.input, "args": sample.args, "kwargs": sample.kwargs}
    return SimpleNamespace(**tree_map_only(torch.Tensor, corner, parts))


def _call(info: Any, sample: Any, tracked: bool) -> dict[str, Any]:
    if sum(_sizes(sample)) > _MOST_ELEMENTS:
        raise Skipped(_LARGE)
    if tables.writes_twice(info, sample):
        raise Skipped(_UNDEFINED)
    arguments = Arguments(tracked)
    try:
        args = [arguments.text(value) for value in (sample.input, *sample.args)]
        keywords = arguments.keywords(sample.kwargs)
    except Unprintable:
        raise Skipped(_UNPRINTABLE) from None
    makes = arguments.makes
    try:
        given = made(makes) | {"op": info.op}
        wanted = tensors_in(value_of(f"op({', '.join([*args, *keywords])})", given))
    except Exception:  # noqa: BLE001 - as a sample may once it is rounded, or tracked
        raise Skipped(_RAISES) from None
    if not any(t.numel() for t in wanted) or any(t.layout is not torch.strided for t in wanted):
        raise Skipped(_NO_TENSOR)
    if (code := _giving(wanted, spelling.calls(info.name, args, keywords), makes)) is None:
        raise Skipped(_UNPRINTABLE)
    numbers = _steady_numbers(code, makes)
    if not any(tensor.any() for tensor in numbers):
        raise Skipped(_BLIND)
    in_place = None
    if info.inplace_variant and tracked and args[0] == OPERAND:
        method = f"{OPERAND}.{info.name}_({', '.join([*args[1:], *keywords])})"
        with torch.no_grad():
            in_place = _giving(wanted, [method], makes)
    # A named tuple is one more thing to compile, which is not the operator's.
    named = type(value := value_of(code, inputs := made(makes))) not in (torch.Tensor, tuple, list)
    return {
        "code": f"tuple({code})" if named else code,
        "makes": makes,
        "in_place": in_place,
        "aliases": bool(_storages(value) & _storages(inputs)),
        "differentiable": any(tensor.requires_grad for tensor in wanted),
        "telling": all(tensor.any() for tensor in numbers),
    }


def _giving(
    wanted: list[torch.Tensor], codes: Iterable[str], makes: Mapping[str, str]
) -> str | None:
    """The first of the expressions whose tensors are those."""
    for code in codes:
        state = torch.get_rng_state()
        try:
            got = tensors_in(value_of(code, made(makes)))
        except Exception:  # noqa: BLE001 - most spellings name nothing
            continue
        if not torch.equal(state, torch.get_rng_state()):
            raise Skipped(_RANDOM)
        if [t.dtype for t in got] == [t.dtype for t in wanted] and _near(got, wanted, 0):
            return code
    return None


def _steady_numbers(code: str, makes: Mapping[str, str]) -> list[torch.Tensor]:
    """Its outputs and gradients, unless a tie, a kink or a pole lets rounding decide them."""
    try:
        exact, *nudged = (list(_numbers(code, makes, by)) for by in (0, _NUDGE, -_NUDGE))
    except Exception:  # noqa: BLE001 - its backward may be missing
        raise Skipped(_RAISES) from None
    if not all(t.isfinite().all() for t in exact) or not all(_near(n, exact) for n in nudged):
        raise Skipped(_UNSTEADY)
    return [tensor for tensor in exact if tensor.numel()]


def _numbers(code: str, makes: Mapping[str, str], nudge: float) -> Iterator[torch.Tensor]:
    generator, inputs = torch.Generator().manual_seed(0), made(makes)
    for tensor in inputs.values():
        if tensor.is_floating_point():
            tensor.data *= 1 + nudge * torch.randn(tensor.shape, generator=generator)
    yield from (outputs := tensors_in(value_of(code, inputs)))
    if roots := [out for out in outputs if out.requires_grad]:
        weights = [(torch.rand(out.shape, generator=generator) + 0.5).to(out) for out in roots]
        torch.autograd.backward(roots, weights)
        yield from (tensor.grad for tensor in inputs.values() if tensor.grad is not None)


def _near(got: list[torch.Tensor], wanted: list[torch.Tensor], drift: float = _DRIFT) -> bool:
    def near(a: torch.Tensor, b: torch.Tensor) -> bool:
        a, b = (tensor.detach().to(torch.complex128).nan_to_num() for tensor in (a, b))
        return not b.numel() or bool((a - b).abs().max() <= drift * b.abs().max())

    return [t.shape for t in got] == [t.shape for t in wanted] and all(map(near, got, wanted))


def _storages(value: object) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors_in(value) if tensor.numel()}


def _arguments(sample: Any) -> list[torch.Tensor]:
    return tensors_in([sample.input, sample.args, sample.kwargs])


def _sizes(sample: Any) -> list[int]:
    return [tensor.numel() for tensor in _arguments(sample)]
