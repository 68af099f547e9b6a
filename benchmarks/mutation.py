"""The mutation score: how many planted faults are reported, on the models suite."""

import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace

import torch

from benchmarks import faults, models, watched_models
from benchmarks.measure import judge
from gradharness.core.result import FAILING, Outcome, Status
from gradharness.worker.runners import Runner, Subject
from gradharness.worker.setup.load import LoadedCase
from gradharness.worker.state import modes
from gradharness.worker.state.snapshot import leaves
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import WatchedState

REPORTED, HARMLESS, MISSED = "reported", "changes nothing", "MISSED"


def main(arguments: list[str]) -> None:
    parser = models.parser("mutation")
    parser.add_argument("--on", default="dynamo", choices=["dynamo", "aot_eager", "inductor"])
    parser.add_argument("--fault", action="append", choices=[*faults.AROUND, *faults.WITHIN])
    options = parser.parse_args(arguments)
    # The other compilers' graphs are no longer the ones that these faults edit.
    names = options.fault or [*faults.AROUND, *(faults.WITHIN if options.on == "dynamo" else ())]
    verdicts, idle = Counter(), set(names)
    work = functools.partial(_under_watch if options.watch else _verdicts, options.on, names)
    for model, fault, verdict, why in models.each_model(options, work):
        verdicts[verdict] += 1
        idle -= {fault} if verdict != HARMLESS else set()
        if verdict not in (REPORTED, HARMLESS):
            print(f"  {fault} on {model}: {verdict} ({why})", flush=True)
    print(f"  {len(names)} faults, {verdicts.total():,} pairs: {dict(verdicts)}")
    print(f"  faults that changed no model: {sorted(idle)}")
    score = 100 * verdicts[REPORTED] / (verdicts.total() - verdicts[HARMLESS])
    judge("pairs reported, in percent of those that the fault changes", score, least=98)
    judge("pairs that agree though the change is above the resolution", verdicts[MISSED], most=0)


def _verdicts(on: str, names: list[str], model: models.Model) -> list[tuple[str, str, str, str]]:
    planted, rows = SimpleNamespace(name=None), []
    with models.graphs_kept(on) as runner:
        runner.backend = functools.partial(_switching, runner.backend, planted)
        # What the compiler itself gets wrong is no credit to the comparison.
        anyway = {(m.site, m.actual) for m in model.evaluate(on).mismatches}
        sound = dict(_direct(model, runner))
        for planted.name in names:
            outcome = model.evaluate(on)
            change = lambda: _change(sound, dict(_direct(model, runner)))  # noqa: E731
            rows.append((str(model), planted.name, *_verdict(outcome, anyway, change)))
    return rows


def _under_watch(on: str, names: list[str], model: models.Model) -> list[tuple[str, str, str, str]]:
    planted, rows = SimpleNamespace(name=None), []
    sound_backend = torch._dynamo.lookup_backend("eager" if on == "dynamo" else on)

    def backend(graph, inputs):
        return _switching(sound_backend, planted, graph, inputs, faults.UNDER_WATCH)

    runs = watched_models.with_each_fault(model, backend, planted, [None, *names])
    without, sound = next(runs)
    anyway = {(m.site, m.actual) for m in without.mismatches}
    for name, (outcome, seen) in zip(names, runs, strict=True):
        change = functools.partial(_change, sound, seen)
        rows.append((str(model), name, *_verdict(outcome, anyway, change)))
    return rows


def _verdict(outcome: Outcome, anyway: set, change: Callable) -> tuple[str, str]:
    why = f"{outcome.status}, with a resolution of {outcome.resolution}"
    if outcome.status in FAILING and {(m.site, m.actual) for m in outcome.mismatches} - anyway:
        return REPORTED, why
    size, where = change()
    why += f"; it changes {where} by {size:.2g}"
    if size and outcome.status is Status.INCONCLUSIVE:
        return str(outcome.status), why
    if size and outcome.status in FAILING:
        return "a mismatch without the fault too, and no other with it", why
    if 0 < size < (outcome.resolution or 0):
        return "below the resolution", why
    return MISSED if size else HARMLESS, why


def _switching(backend, planted, graph, inputs, in_their_place=()):
    """One compile serves every fault, since which is planted is looked up as the graph runs."""
    compiled = backend(graph, inputs)

    @functools.cache
    def with_fault(name):
        if name in faults.WITHIN:
            return faults.WITHIN[name](torch.fx.GraphModule(graph, copy.deepcopy(graph.graph)))
        return (faults.AROUND | dict(in_their_place))[name](compiled) if name else compiled

    return lambda *args: with_fault(planted.name)(*args)


def _direct(model: models.Model, runner: Runner) -> Iterator[tuple[str, object]]:
    """All that a caller could see, with other cotangents than gradharness's and no comparison."""
    models.leave_autocast()
    case = LoadedCase(model.case, "cpu")
    for call, mode in enumerate(case.options.calls):
        inputs = case.inputs(call)
        state = WatchedState.of(case.fn, inputs)
        for tensor in state.tensors.values():
            tensor.grad = None
        versions = {p.name: t._version for p, t in state.tensors.items() if not t.is_inference()}
        compiled = runner.build(Subject(case.fn, inputs.args, inputs.kwargs, state))
        try:
            with modes.ambient(mode):
                output = compiled.call(*inputs.args, **inputs.kwargs)
                yield f"the modes after call {call}", modes.modes()
            outputs = [(p, t) for p, t in leaves(Place("output", ""), output) if torch.is_tensor(t)]
            tracked = [t for _, t in outputs if t.requires_grad and case.options.backward]
            generator = torch.Generator().manual_seed(call)
            weights = (torch.randn(t.shape[::-1], generator=generator).to(t).T for t in tracked)
            torch.autograd.backward(tracked, list(weights))
        except RuntimeError as error:
            yield f"the error of call {call}", str(error)
            continue
        for place, t in itertools.chain(outputs, WatchedState.of(case.fn, inputs).tensors.items()):
            name = f"{place.name} in call {call}"
            written = not t.is_inference() and t._version > versions.get(place.name, math.inf)
            yield f"the flags of {name}", (t.dtype, t.requires_grad, t.is_inference(), written)
            yield name, t.detach().clone()
            yield f"the gradient of {name}", t.grad if t.is_leaf else None


def _change(sound: dict[str, object], faulty: dict[str, object]) -> tuple[float, str]:
    """The largest relative error of a whole tensor, and where. Any other difference is infinite."""

    def size(want: object, got: object) -> float:
        if not (torch.is_tensor(want) and torch.is_tensor(got)):
            return 0.0 if type(want) is type(got) and want == got else math.inf
        error = (got.double() - want.double()).norm() / want.double().norm()
        return 0.0 if torch.equal(want, got) else float(error.nan_to_num(math.inf))

    return max((size(sound.get(name), faulty.get(name)), name) for name in sound | faulty)
