"""Runs a case's calls on one side, eager or compiled, and records what each did."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.conventions import CALL_SEED, INPUT_SEED, LOAD_SEED
from gradharness.core.result import Replay
from gradharness.worker import runners
from gradharness.worker.observe import gpu, pinning, steady
from gradharness.worker.observe.randomness import draws_since, reseed
from gradharness.worker.observe.side import NoCalls, Observation, Side, Transcript
from gradharness.worker.observe.uncompiled import uncompiled
from gradharness.worker.observe.variation import Variation
from gradharness.worker.observe.widening import default_dtype_kept, float64_default, nudge, widen
from gradharness.worker.runners import Compiled, Subject
from gradharness.worker.state import backward, failure, modes
from gradharness.worker.state.aliases import aliases
from gradharness.worker.state.changes import Before
from gradharness.worker.state.load import Inputs, InvalidCase, LoadedCase
from gradharness.worker.state.snapshot import Observers, Snapshot, leaves, snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import State, leaves_behind

Announce = Callable[..., None]

_PLAIN_AUTOGRAD = "(torch.ones(1, requires_grad=True).detach() * 2).item()"
_OUTPUT = Place("output", "output")

_errors: list[BaseException] = []


def observe(side: Side, observers: Observers, announce: Announce) -> Transcript:
    """`announce` tells the controller what is about to run, in case the process never returns."""
    announce(runner=side.runner, call=0, ambient="grad")
    with default_dtype_kept(), contextlib.ExitStack() as stack:
        used = stack.enter_context(uncompiled()) if side.uncompiled else []
        session = _Session(side, observers, announce)
        calls = session.loaded.options.calls
        only = calls[0] if side.only == "first" else side.only
        wanted = {index: mode for index, mode in enumerate(calls) if only in (None, mode)}
        if side.for_inference and not (wanted := {i: m for i, m in wanted.items() if m != "grad"}):
            raise NoCalls
        wanted = dict([side.single_call] if side.single_call else side.sampled) or wanted
        observations, replay = [], None
        for index in range(max(wanted) + 1):
            # Also for another build's calls, since make_inputs may change the model.
            inputs = session.make_inputs(index)
            if index in wanted:
                if replay is None:
                    replay = session.replay(inputs)
                    if replay.calls:
                        announce(replay=replay)
                announce(runner=side.runner, call=index, ambient=wanted[index])
                run = session.sample if side.sampled else session.warmed_call
                observations.append(seen := run(Observation(index, wanted[index]), inputs))
                if seen.broke_process:
                    break
        is_plain = side.own_changes is not None and not (side.sampled or side.pinned)
        if is_plain and not observations[-1].broke_process:
            # Last, so that the extra calls change nothing that is compared.
            for seen in {seen.ambient: seen for seen in reversed(observations)}.values():
                if seen.compiled and not seen.failure:
                    announce(runner=side.runner, call=seen.call, ambient=seen.ambient)
                    seen.cache_miss = session.cache_miss(seen)
    assert replay is not None
    return Transcript(session.loaded.options, observations, replay, bool(used))


class _Session:
    def __init__(self, side: Side, observers: Observers, announce: Announce) -> None:
        self._side, self._announce, self._spill = side, announce, Spill(side.spill)
        self._snapshot = functools.partial(snapshot, spill=self._spill, observers=observers)
        self._runner = runners.load(side.runner)
        self._runner.reset()
        self._compiled: Compiled | None = None
        self._build_failure: failure.Failure | None = None
        self._tensors: dict[Place, torch.Tensor] = {}
        self._values: dict[str, Snapshot] = {}
        self._nudged: dict[int, torch.Tensor] = {}
        self._is_lost = False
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
        if self._side.measures_rounding or self._side.own_changes is not None:
            return Replay()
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
            strided=self._side.strided,
            warm_up_calls=self._side.warm_up_calls,
        )

    def warmed_call(self, seen: Observation, inputs: Inputs) -> Observation:
        """Both sides make the same warm-up calls, so their state stays in step."""
        for _ in range(self._side.warm_up_calls):
            early = self._call(Observation(seen.call, seen.ambient), inputs)
            if early.failure or early.broke_process:
                return early
            inputs = self.make_inputs(seen.call)
        return self._call(seen, inputs)

    def _call(self, seen: Observation, inputs: Inputs) -> Observation:
        side, state = self._side, State.of(self.loaded.fn, inputs)
        sources = dict(leaf for item in state.tensors.items() for leaf in leaves_behind(*item))
        if side.nudge:
            # Once each, or a float64 run would move numbers that its twin has rounded since.
            new = {id(t): t for t in state.tensors.values() if id(t) not in self._nudged}
            nudge(new.values(), side.nudge.seed * limits.CALLS + seen.call, side.nudge.coarse)
            self._nudged |= new
        if side.wide:
            widen((state.tensors | sources).values())
        before = Before(state)
        output = self._forward(seen, inputs, CALL_SEED + seen.call)
        if self._cannot_go_on(seen) or self._broke_autograd(seen):
            return seen
        if seen.returned:
            seen.drew = draws_since(CALL_SEED + seen.call)
        with self._own_work():
            outputs = list(leaves(_OUTPUT, output)) if seen.returned else []
            state = self._record(seen, outputs, inputs, before)
        self._tensors = state.tensors | sources
        kept = [item for item in state.tensors.items() if item[0].name in seen.state_roots]
        # Only in float64, which sets the peak of memory and is never compared for its own sake.
        with backward.gradients_taken(
            self._tensors if side.wide else {}, self._spill, seen.gradients
        ):
            self._backward(seen, outputs + kept)
        if self._cannot_go_on(seen):
            return seen
        retaining = [(p, v) for p, v in outputs if isinstance(v, torch.Tensor) and v.retains_grad]
        with self._own_work():
            for place, tensor in (*self._tensors.items(), *retaining):
                if (gradient := _gradient(tensor)) is not None:
                    seen.gradients[place.name] = snapshot(place, gradient, self._spill)
        return seen

    def sample(self, seen: Observation, inputs: Inputs) -> Observation:
        """Repeats the call from one state, and seeds only the first, as a training loop would."""
        variation = Variation()
        reseed(CALL_SEED + seen.call)
        for turn in range(-self._side.warm_up_calls, limits.SAMPLED_CALLS):
            with State.of(self.loaded.fn).preserved():
                with torch.random.fork_rng(range(torch.cuda.is_initialized())):
                    inputs = self.make_inputs(seen.call)
                outputs = list(leaves(_OUTPUT, self._forward(seen, inputs, seed=None)))
                starts = self._backward(seen, outputs)
                loss = sum(float(t.detach().float().mul(w.float()).sum()) for t, w in starts)
                if seen.failure or not (seen.compiled or turn < 0):
                    return seen
                for place, value in outputs:
                    if isinstance(value, torch.Tensor):
                        variation.add("outputs", place.name, value)
                for place, tensor in State.of(self.loaded.fn, inputs).tensors.items():
                    if (gradient := _gradient(tensor)) is not None:
                        variation.add("gradients", place.name, gradient, tensor, loss)
        seen.variation = variation.statistics
        return seen

    def cache_miss(self, first: Observation) -> str:
        assert self._compiled is not None
        if self._compiled.is_whole and not self._runner.may_run_torchscript:
            return ""
        repeat = functools.partial(self._repeat, first)
        return steady.cache_miss(repeat, self._runner.may_run_torchscript)

    def _record(
        self, seen: Observation, outputs: list[tuple[Place, Any]], inputs: Inputs, before: Before
    ) -> State:
        side, state = self._side, State.of(self.loaded.fn, inputs)
        seen.outputs = {place.name: self._snapshot(place, value) for place, value in outputs}
        seen.bumped = before.bumped(state)
        seen.written = seen.bumped | before.rebound(state)
        seen.state = {place.name: self._snapshot(place, t) for place, t in state.tensors.items()}
        self._values |= {place.name: self._snapshot(place, v) for place, v in before.values(state)}
        seen.values = dict(self._values)
        if side.state_roots is not None:
            seen.state_roots = side.state_roots.get(seen.call, ())
        elif side.from_state:
            seen.state_roots = before.tracked(state, seen.written)
        if not side.measures_rounding:
            seen.persistent = frozenset(place.name for place in State.of(self.loaded.fn).tensors)
            every = (*outputs, *state.tensors.items())
            seen.aliases = aliases((p.name, v) for p, v in every if isinstance(v, torch.Tensor))
        return state

    def _broke_autograd(self, seen: Observation) -> bool:
        """Also notes whether a compiler has left the process unfit in another way."""
        if (own_changes := self._side.own_changes) is None:
            return False
        if fault := modes.autograd_fault():
            seen.changed_internals[_PLAIN_AUTOGRAD], seen.broke_process = fault, True
            return True
        inference = modes.INFERENCE
        stuck = seen.failure and seen.modes_after[inference] != seen.modes_before[inference]
        seen.broke_process = bool(stuck or seen.changed_internals.keys() - own_changes)
        return False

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
            output = self._forward(seen, inputs, CALL_SEED + seen.call)
            self._backward(seen, leaves(_OUTPUT, output))
        if seen.failure:
            first.failed_when_repeated = True
            return None
        fell_back = bool(fallbacks) or not seen.compiled
        return steady.Repeat(signature, self._compiled.compiles() > compiles, fell_back)

    def _forward(self, seen: Observation, inputs: Inputs, seed: int | None) -> Any:
        output = None
        wide = float64_default() if self._side.wide_default else contextlib.nullcontext()
        with wide, self._pins(), modes.ambient(seen.ambient):
            seen.modes_before, seen.internals_before = modes.modes(), modes.internals()
            if self._compiled is None and self._build_failure is None:
                fn = self.loaded.fn
                subject = Subject(fn, inputs.args, inputs.kwargs, State.of(fn))
                with self._recording(seen, "build"):
                    self._compiled = self._runner.build(subject)
                    seen.graph_defects = self._compiled.graph_defects
                self._build_failure = seen.failure
            if self._compiled is None:
                # Not built again: a second attempt trips over what the first left behind.
                seen.failure = self._build_failure
            else:
                if seed is not None:
                    reseed(seed)
                executions = self._compiled.executions()
                with self._recording(seen, "call"), self._compiled.context():
                    output = self._compiled.call(*inputs.args, **inputs.kwargs)
                seen.compiled = self._compiled.executions() > executions
                seen.freezing, seen.executors = (
                    self._compiled.freezing(),
                    self._compiled.executors(),
                )
            seen.modes_after = modes.modes()
            seen.changed_internals = modes.changed_internals(
                seen.internals_before, seen.modes_before
            )
        return output

    def _backward(self, seen: Observation, tensors: Iterable[tuple[Place, Any]]) -> backward.Roots:
        options, starts = self.loaded.options, []
        if seen.returned and options.backward and not self._side.for_inference:
            assert self._compiled is not None
            count = self._compiled.backward_executions
            before = count() if count else 0
            # Each layout in every other call, since a compiler may get either wrong.
            strided = self._side.strided and seen.call % 2 == 0
            with self._pins(), self._recording(seen, "backward"), modes.ambient("grad"):
                starts = backward.roots(
                    (t for t in tensors if not options.ignores(t[0].name)), strided
                )
                with self._compiled.context():
                    backward.backward(starts)
            if count and starts and not seen.failure:
                seen.backward_compiled = count() > before
        return starts

    def _pins(self) -> contextlib.AbstractContextManager[None]:
        if not self._side.pinned:
            return contextlib.nullcontext()
        return pinning.pinned(State.of(self.loaded.fn).globals)

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        """A death while eager's results are copied is ours. A compiler's may be corrupt."""
        ours = self._side.own_changes is None and not self._side.case.shares_process
        if ours:
            self._announce(runner="")
        yield
        if ours:
            self._announce(runner=self._side.runner)

    @contextlib.contextmanager
    def _recording(self, seen: Observation, stage: str) -> Iterator[None]:
        try:
            yield
            gpu.wait()
        except BaseException as error:
            if failure.is_ours(error):
                raise
            refused, message = self._runner.is_refusal(error, stage), failure.describe(error)
            harmless = refused and stage == "build" and self._runner.reads_source
            if self._side.own_changes is not None and not harmless:
                _keep_alive(error)
            if self._side.runner != "eager" and failure.is_from_triton_interpreter(error):
                refused, message = True, f"Triton's interpreter cannot be traced. {message}"
            kind, meant = failure.classify(error), failure.is_deliberate(error)
            seen.failure = failure.Failure(stage, kind, message, refused, meant, harmless)
            self._is_lost |= any(
                refusal.ends_case and refusal.fits(error, stage)
                for refusal in self._runner.refusals
            )
            seen.broke_process |= self._is_lost

    def _cannot_go_on(self, seen: Observation) -> bool:
        """After a sticky CUDA error nothing more can be read or run, and the worker is replaced.

        A leaked setting costs the worker too, but that call's gradients are still compared.
        """
        if fault := gpu.fault() if seen.failure else "":
            seen.changed_internals[gpu.PROBE] = fault
            seen.broke_process = self._is_lost = True
        return self._is_lost


def _keep_alive(error: BaseException) -> None:
    """A failed compile can abandon a mode guard, whose destructor rewrites the dispatcher's state
    whenever it happens to run. So nothing that exists now is ever freed, and the modes read are
    those that a caller sees in its `except` block. The process is replaced after this case.
    """
    _errors.append(error)
    gc.freeze()


def _gradient(tensor: torch.Tensor) -> torch.Tensor | None:
    return None if torch.nn.parameter.is_lazy(tensor) else tensor.grad
