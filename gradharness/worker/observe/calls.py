"""Runs a case's calls on one side, eager or compiled, and records what each did."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from gradharness.core.case import Case
from gradharness.core.conventions import CALL_SEED, INPUT_SEED, LOAD_SEED
from gradharness.core.options import Options
from gradharness.core.result import Replay
from gradharness.worker import runners
from gradharness.worker.observe import gpu, steady
from gradharness.worker.observe.randomness import draws_since, reseed
from gradharness.worker.observe.widening import default_dtype_kept, float64_default, nudge, widen
from gradharness.worker.runners import Compiled, Subject
from gradharness.worker.runners.base import Freezing
from gradharness.worker.state import modes
from gradharness.worker.state.backward import backward, gradients_taken
from gradharness.worker.state.failure import Failure, classify, describe, is_from_triton_interpreter
from gradharness.worker.state.load import Inputs, InvalidCase, LoadedCase
from gradharness.worker.state.snapshot import Observers, Snapshot, leaves, snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import State, leaves_behind

_PLAIN_AUTOGRAD = "(torch.ones(1, requires_grad=True).detach() * 2).item()"

_OUTPUT = Place("output", "output")

_errors: list[BaseException] = []


@dataclass(frozen=True)
class Side:
    """One fresh load of a case, and the calls to make on it."""

    case: Case
    runner: str
    device: str
    # Only the calls under this ambient mode; "first" stands for the first call's. None for all.
    only: str | None = None
    # Convert the state and inputs to float64, and with `wide_default` what factories make too.
    wide: bool = False
    wide_default: bool = False
    # If not 0, the seed by which the state and inputs are moved in their last place.
    nudged: int = 0
    # For a compiled side, the internals that the case itself changes when it runs eagerly.
    own_changes: frozenset[str] | None = None
    # In place of the case's calls, only the one with this index, and under this mode.
    single_call: tuple[int, str] | None = None
    # The descriptor of the file in which all the sides keep their large tensors.
    spill: int | None = None


@dataclass
class Observation:
    """What one call did."""

    call: int
    ambient: str
    failure: Failure | None = None
    compiled: bool = False
    outputs: dict[str, Snapshot] = field(default_factory=dict)
    state: dict[str, Snapshot] = field(default_factory=dict)
    gradients: dict[str, Snapshot] = field(default_factory=dict)
    # The names in `state` that the next call will see again.
    persistent: frozenset[str] = frozenset()
    modes_before: dict[str, bool] = field(default_factory=dict)
    modes_after: dict[str, bool] = field(default_factory=dict)
    internals_before: dict[str, str] = field(default_factory=dict)
    changed_internals: dict[str, str] = field(default_factory=dict)
    graph_defects: tuple[str, ...] = ()
    freezing: Freezing = Freezing.NOT_DUE
    # What this call hit when it was repeated after warm-up.
    cache_miss: str = ""
    # A digest of the random state after the call, or nothing if the call drew no numbers.
    drew: str = ""
    # Whether a later call in the same process would give false mismatches.
    broke_process: bool = False
    failed_when_repeated: bool = False

    @property
    def returned(self) -> bool:
        return self.failure is None or self.failure.stage == "backward"

    @property
    def skipped_freezing(self) -> bool:
        return self.freezing is Freezing.SKIPPED

    @property
    def left_process_clean(self) -> bool:
        failed = self.failure or self.failed_when_repeated
        return not (failed or self.changed_internals or self.modes_after != self.modes_before)


@dataclass(frozen=True)
class Transcript:
    options: Options
    observations: list[Observation]
    replay: Replay


def observe(side: Side, observers: Observers, announce: Callable[..., None]) -> Transcript:
    """`announce` tells the controller what is about to run, in case the process never returns."""
    announce(runner=side.runner, call=0, ambient="grad")
    with default_dtype_kept():
        session = _Session(side, observers)
        calls = session.loaded.options.calls
        only = calls[0] if side.only == "first" else side.only
        wanted = [index for index, mode in enumerate(calls) if only in (None, mode)]
        if side.single_call:
            index, mode = side.single_call
            calls, wanted = (mode,) * (index + 1), [index]
        observations, replay = [], None
        for index in range(wanted[-1] + 1):
            # Also for another build's calls, since make_inputs may change the model.
            inputs = session.make_inputs(index)
            if index in wanted:
                if replay is None:
                    announce(replay=(replay := session.replay(inputs)))
                announce(runner=side.runner, call=index, ambient=calls[index])
                observations.append(session.call(index, calls[index], inputs))
                if observations[-1].broke_process:
                    break
        if side.own_changes is not None and not observations[-1].broke_process:
            # Last, so that the extra calls change nothing that is compared.
            for seen in {seen.ambient: seen for seen in reversed(observations)}.values():
                if seen.compiled and not seen.failure:
                    announce(runner=side.runner, call=seen.call, ambient=seen.ambient)
                    seen.cache_miss = session.cache_miss(seen)
    assert replay is not None
    return Transcript(session.loaded.options, observations, replay)


class _Session:
    def __init__(self, side: Side, observers: Observers) -> None:
        self._side = side
        self._snapshot = functools.partial(
            snapshot, spill=(spill := Spill(side.spill)), observers=observers
        )
        self._runner = runners.load(side.runner)
        self._runner.reset()
        self._compiled: Compiled | None = None
        self._build_failure: Failure | None = None
        self._spill = spill
        self._tensors: dict[Place, torch.Tensor] = {}
        if side.device == "cuda":
            gpu.start()
        reseed(LOAD_SEED)
        # A case that switches grad mode off as it loads must not change how the next one loads.
        with modes.ambient("grad"):
            self.loaded = LoadedCase(side.case, side.device)

    def make_inputs(self, index: int) -> Inputs:
        reseed(INPUT_SEED + index)
        for tensor in (self._tensors | State.of(self.loaded.fn).tensors).values():
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad = None
        with modes.ambient("grad"):
            return self.loaded.inputs(index)

    def replay(self, inputs: Inputs) -> Replay:
        reached = State.of(self.loaded.fn).outermost().items()
        tensors = State.of(self.loaded.fn, inputs).tensors.values()

        def of_type(cls: type, but: type | tuple[()] = ()) -> tuple[str, ...]:
            return tuple(
                p.access for p, v in reached if isinstance(v, cls) and not isinstance(v, but)
            )

        return Replay(
            calls=self.loaded.options.calls,
            takes_index=self.loaded.takes_index,
            positional=len(inputs.args),
            keywords=tuple(inputs.kwargs),
            namespace=inputs.namespace,
            modules=of_type(torch.nn.Module),
            parameters=of_type(torch.nn.Parameter),
            buffers=of_type(torch.Tensor, but=torch.nn.Parameter),
            elements=sum(t.numel() for t in tensors if not torch.nn.parameter.is_lazy(t)),
        )

    def call(self, index: int, mode: str, inputs: Inputs) -> Observation:
        seen = Observation(index, mode)
        before = State.of(self.loaded.fn, inputs).tensors
        sources = dict(leaf for item in before.items() for leaf in leaves_behind(*item))
        if self._side.wide:
            widen((before | sources).values())
        if self._side.nudged:
            nudge(before.values(), self._side.nudged)
        output = self._forward(seen, inputs)
        if _lost_device(seen):
            return seen
        if (own_changes := self._side.own_changes) is not None:
            if fault := modes.autograd_fault():
                seen.changed_internals[_PLAIN_AUTOGRAD], seen.broke_process = fault, True
                return seen
            inference = modes.INFERENCE
            stuck = seen.failure and seen.modes_after[inference] != seen.modes_before[inference]
            seen.broke_process = bool(stuck or seen.changed_internals.keys() - own_changes)
        if seen.returned:
            seen.drew = draws_since(CALL_SEED + index)

        outputs = list(leaves(_OUTPUT, output)) if seen.returned else []
        seen.outputs = {place.name: self._snapshot(place, value) for place, value in outputs}
        state = State.of(self.loaded.fn, inputs).tensors
        seen.state = {place.name: self._snapshot(place, t) for place, t in state.items()}
        seen.persistent = frozenset(place.name for place in State.of(self.loaded.fn).tensors)
        self._tensors = state | sources

        # Only in float64, which sets the peak of memory and is never compared for its own sake.
        with gradients_taken(self._tensors if self._side.wide else {}, self._spill, seen.gradients):
            self._backward(seen, outputs)
        if _lost_device(seen):
            return seen
        for place, tensor in self._tensors.items():
            if (gradient := _gradient(tensor)) is not None:
                seen.gradients[place.name] = snapshot(place, gradient, self._spill)
        for place, value in outputs:
            if isinstance(value, torch.Tensor) and value.retains_grad and value.grad is not None:
                seen.gradients[place.name] = snapshot(place, value.grad, self._spill)
        return seen

    def cache_miss(self, first: Observation) -> str:
        assert self._compiled is not None
        if self._compiled.is_whole and not self._runner.may_run_torchscript:
            return ""
        repeat = functools.partial(self._repeat, first)
        return steady.cache_miss(repeat, self._runner.may_run_torchscript)

    def _repeat(self, first: Observation, sign: bool, profile: bool) -> steady.Repeat | None:
        assert self._compiled is not None
        try:
            inputs = self.make_inputs(first.call)
        except InvalidCase:  # it need not be able to make more inputs than CALLS asks for
            return None
        everything = Place("all", ""), [self.loaded.fn, inputs.args, inputs.kwargs]
        signature = State([everything]).signature() if sign else None
        seen, compiles = Observation(first.call, first.ambient), self._compiled.compiles()
        with steady.fallbacks(profile) as fallbacks:
            output = self._forward(seen, inputs)
            self._backward(seen, leaves(_OUTPUT, output))
        if seen.failure:
            first.failed_when_repeated = True
            return None
        fell_back = bool(fallbacks) or not seen.compiled
        return steady.Repeat(signature, self._compiled.compiles() > compiles, fell_back)

    def _forward(self, seen: Observation, inputs: Inputs) -> Any:
        output = None
        wide = float64_default() if self._side.wide_default else contextlib.nullcontext()
        with wide, modes.ambient(seen.ambient):
            seen.modes_before, seen.internals_before = modes.modes(), modes.internals()
            if self._compiled is None and self._build_failure is None:
                with self._recording(seen, "build"):
                    fn = self.loaded.fn
                    subject = Subject(fn, inputs.args, inputs.kwargs, State.of(fn))
                    self._compiled = self._runner.build(subject)
                    seen.graph_defects = self._compiled.graph_defects
                self._build_failure = seen.failure
            if self._compiled is None:
                # Not built again: a second attempt trips over what the first left behind.
                seen.failure = self._build_failure
            else:
                reseed(CALL_SEED + seen.call)
                executions = self._compiled.executions()
                with self._recording(seen, "call"):
                    output = self._compiled.call(*inputs.args, **inputs.kwargs)
                seen.compiled = self._compiled.executions() > executions
                seen.freezing = self._compiled.freezing()
            seen.modes_after = modes.modes()
            seen.changed_internals = modes.changed_internals(
                seen.internals_before, seen.modes_before
            )
        return output

    def _backward(self, seen: Observation, outputs: Iterable[tuple[Place, Any]]) -> None:
        if seen.returned and self.loaded.options.backward:
            with self._recording(seen, "backward"), modes.ambient("grad"):
                backward(outputs, self.loaded.options.ignores)

    @contextlib.contextmanager
    def _recording(self, seen: Observation, stage: str) -> Iterator[None]:
        try:
            yield
            gpu.wait()
        except BaseException as error:  # noqa: BLE001 - what a compiler raises is the observation
            if self._side.own_changes is not None:
                _keep_alive(error)
            refused, message = self._runner.is_refusal(error, stage), describe(error)
            if self._side.runner != "eager" and is_from_triton_interpreter(error):
                refused, message = True, f"Triton's interpreter cannot be traced. {message}"
            seen.failure = Failure(stage, classify(error), message, refused)


def _lost_device(seen: Observation) -> bool:
    """After a sticky CUDA error nothing more can be read or run, and the worker is replaced."""
    fault = gpu.fault() if seen.failure else ""
    if fault:
        seen.changed_internals[gpu.PROBE], seen.broke_process = fault, True
    return bool(fault)


def _keep_alive(error: BaseException) -> None:
    """A failed compile can abandon a mode guard, whose destructor rewrites the dispatcher's state
    whenever it happens to run. So nothing that exists now is ever freed, and the modes read are
    those that a caller sees in its `except` block. The process is replaced after this case.
    """
    _errors.append(error)
    gc.freeze()


def _gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    return None if torch.nn.parameter.is_lazy(tensor) else tensor.grad
