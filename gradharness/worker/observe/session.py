"""One load of a case on one runner: builds it, calls it, and records what a call did."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.case import WatchedCase
from gradharness.core.conventions import LOAD_SEED
from gradharness.core.result import AUTOGRAD_CHECK, LACKS_HARDWARE, Draws, Replay
from gradharness.grammar import trigger
from gradharness.worker import runners
from gradharness.worker.narrow.survey import Surveyor
from gradharness.worker.observe import gpu, operations, pinning
from gradharness.worker.observe.inductor_stream import InductorRandom
from gradharness.worker.observe.randomness import reseed
from gradharness.worker.observe.side import Observation, Side, Unfit
from gradharness.worker.observe.widening import float64_default, nudge, widen
from gradharness.worker.runners import Compiled, Subject, cudagraphs
from gradharness.worker.setup import distributed, remarks
from gradharness.worker.setup.load import LoadedCase
from gradharness.worker.state import failure, modes, optimizers
from gradharness.worker.state.aliases import aliases
from gradharness.worker.state.changes import Before
from gradharness.worker.state.inputs import Inputs
from gradharness.worker.state.snapshot import Observers, Snapshot, snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import WatchedState

Announce = Callable[..., None]

OUTPUT = Place("output", "output")
_PLAIN_AUTOGRAD = "(torch.ones(1, requires_grad=True).detach() * 2).item()"
# How Inductor declines a kernel that it has only for vector instructions.
_NEEDS_AVX = "current platform is not supported for CPU"

_errors: list[BaseException] = []


class Session:
    def __init__(self, side: Side, observers: Observers, announce: Announce) -> None:
        self.side, self.announce, self.spill = side, announce, Spill(side.spill)
        self._snapshot = functools.partial(snapshot, spill=self.spill, observers=observers)
        self.runner = runners.load(side.runner)
        self.runner.reset()
        self.compiled: Compiled | None = None
        self._build_failure: failure.Failure | None = None
        self._values: dict[str, Snapshot] = {}
        self._nudged: dict[int, torch.Tensor] = {}
        self._from_build: set[Place] = set()
        self._is_lost = False
        # The first error that says that the GPU was full.
        self.full_gpu = ""
        if side.device == "cuda":
            gpu.start()
            if self.runner.may_be_inductor:
                cudagraphs.count_runs()
        reseed(LOAD_SEED)
        # A case that switches grad mode off as it loads must not change how the next one loads.
        with modes.ambient("grad"):
            self.loaded = LoadedCase(side.case, side.device)
            self._callee = distributed.wrapped(self.loaded.fn, side.wrapper)
        if not side.backward:
            self.loaded.options = replace(self.loaded.options, backward=False)
        if side.own_changes is not None:
            self.loaded.check_keywords()
        is_private = isinstance(side.case, WatchedCase)
        self.surveyor = Surveyor(self.loaded, is_private) if side.surveys else None
        if self.surveyor:
            self._callee = self.surveyor.call

    def replay(self, inputs: Inputs) -> Replay:
        if self.side.measures_rounding or self.side.own_changes is not None:
            return Replay()
        reached = WatchedState.of(self.loaded.fn).outermost().items()
        tensors = WatchedState.of(self.loaded.fn, inputs).tensors.values()
        settings = self.loaded.options.portable().torch_config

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
            strided=self.side.strided,
            warm_up_calls=self.side.warm_up_calls,
            history=self.loaded.history_name,
            settings=tuple(f"{name} = {value!r}" for name, value in settings.items()),
        )

    def prepare(self, state: WatchedState, sources: Iterable[torch.Tensor], call: int) -> None:
        """Before each call. `sources` are the leaves behind the state."""
        if self.side.device == "cuda":
            optimizers.make_capturable(state)
        if moved := self.side.nudge:
            # Once each, or a float64 run would move numbers that its twin has rounded since.
            new = {id(t): t for t in state.tensors.values() if id(t) not in self._nudged}
            nudge(new.values(), moved.seed * limits.CALLS + call, moved.coarse)
            self._nudged |= new
        if self.side.wide:
            widen([*state.tensors.values(), *sources])

    def forward(
        self,
        seen: Observation,
        inputs: Inputs,
        seed: int | None = None,
        raised: Callable[[BaseException], None] | None = None,
        counted: bool = False,
    ) -> Any:
        """In the modes that are in force. `raised` is given the error, if there is one."""
        output = None
        wide = float64_default() if self.side.wide_default else contextlib.nullcontext()
        with wide, self.pins() as stream:
            seen.modes_before, seen.internals_before = modes.modes(), modes.internals()
            if self.compiled is None and self._build_failure is None:
                state, options = WatchedState.of(self.loaded.fn), self.loaded.options
                is_tiny = self.side.case.shares_process
                subject = Subject(self._callee, inputs.args, inputs.kwargs, state, options, is_tiny)
                with self.recording(seen, "build", raised):
                    self.compiled = self.runner.build(subject)
                    seen.graph_defects = self.compiled.graph_defects
                self._build_failure = seen.failure
                is_traced = self.compiled and self.compiled.is_whole and self.side.runner != "eager"
                if is_traced and trigger.changes_python_state(self.side.case):
                    raise Unfit("a traced graph is specialised to the Python values that it read")
                if not (self.side.case.shares_process or self.side.runner == "eager"):
                    # As Lightning keeps torch.compile's keywords on the module. No call did that.
                    self._from_build = (
                        WatchedState.of(self.loaded.fn).values.keys() - state.values.keys()
                    )
            if (compiled := self.compiled) is None:
                # Not built again: a second attempt trips over what the first left behind.
                seen.failure = self._build_failure
            else:
                if seed is not None:
                    reseed(seed)
                executions, preparations = compiled.executions(), cudagraphs.preparations()
                counting = operations.counted(seen) if counted else contextlib.nullcontext()
                with self.recording(seen, "call", raised), compiled.context(), counting:
                    output = compiled.call(*inputs.args, **inputs.kwargs)
                seen.compiled = compiled.executions() > executions
                seen.missed_replay = cudagraphs.preparations() > preparations
                seen.graphs = compiled.graphs.take() if compiled.graphs else int(seen.compiled)
                seen.breaks = compiled.graphs.breaks if compiled.graphs else ()
                seen.freezing, seen.executors = compiled.freezing(), compiled.executors()
                remarks.printed(compiled.graph)
            note_modes(seen)
        seen.drew_ambiguously = isinstance(stream, InductorRandom) and stream.is_ambiguous
        return output

    def record(
        self,
        seen: Observation,
        outputs: list[tuple[Place, Any]],
        state: WatchedState,
        before: Before,
    ) -> None:
        seen.outputs = {place.name: self._snapshot(place, value) for place, value in outputs}
        seen.bumped, seen.were_lazy = before.bumped(state), before.lazy
        seen.written = seen.bumped | before.rebound(state)
        seen.state = {place.name: self._snapshot(place, t) for place, t in state.tensors.items()}
        changed = ((place, v) for place, v in before.values(state) if place not in self._from_build)
        self._values |= {place.name: self._snapshot(place, value) for place, value in changed}
        seen.values = dict(self._values)
        if not self.side.measures_rounding:
            seen.persistent = frozenset(
                place.name for place in WatchedState.of(self.loaded.fn).tensors
            )
            every = (*outputs, *state.tensors.items())
            seen.aliases = aliases((p.name, v) for p, v in every if isinstance(v, torch.Tensor))

    def record_gradients(
        self, seen: Observation, tensors: Iterable[tuple[Place, torch.Tensor]]
    ) -> None:
        for place, tensor in tensors:
            if (gradient := gradient_of(tensor)) is not None:
                seen.gradients[place.name] = snapshot(place, gradient, self.spill)

    def broke_autograd(self, seen: Observation) -> bool:
        """Also notes whether a compiler has left the process unfit in another way."""
        if (own_changes := self.side.own_changes) is None:
            return False
        if fault := modes.autograd_fault():
            seen.changed_internals[_PLAIN_AUTOGRAD], seen.broke_process = fault, True
            return True
        inference = modes.INFERENCE
        stuck = seen.failure and seen.modes_after[inference] != seen.modes_before[inference]
        seen.broke_process = bool(stuck or seen.changed_internals.keys() - own_changes)
        return False

    def cannot_go_on(self, seen: Observation) -> bool:
        """After a sticky CUDA error nothing more can be read or run, and the worker is replaced.

        A leaked setting costs the worker too, but that call's gradients are still compared.
        """
        if fault := gpu.fault() if seen.failure else "":
            if self.side.runner == "eager" and self.side.case.shares_process:
                raise gpu.LostInEager(f"eager leaves the GPU unusable: {fault}")
            seen.changed_internals[gpu.PROBE] = fault
            seen.broke_process = self._is_lost = True
        return self._is_lost

    def pins(self) -> contextlib.AbstractContextManager[object]:
        """Around the case's own code, in which the random operators may have to be replaced."""
        if self.side.draws is Draws.PINNED:
            return pinning.pinned(WatchedState.of(self.loaded.fn).globals)
        return InductorRandom() if self.side.draws is Draws.INDUCTORS else contextlib.nullcontext()

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """A death while eager's results are copied is ours. A compiler's may be corrupt."""
        ours = self.side.own_changes is None and not self.side.case.shares_process
        if ours:
            self.announce(runner="")
        yield
        if ours:
            self.announce(runner=self.side.runner)

    @contextlib.contextmanager
    def recording(
        self, seen: Observation, stage: str, raised: Callable[[BaseException], None] | None = None
    ) -> Iterator[None]:
        """Makes an exception in the block the observation's failure."""
        try:
            yield
            gpu.wait()
        except BaseException as error:
            if failure.is_ours(error):
                raise
            self.note_failure(seen, stage, error)
            if raised:
                raised(error)

    def note_failure(self, seen: Observation, stage: str, error: BaseException) -> None:
        refused, message = self.runner.is_refusal(error, stage), failure.describe(error)
        if failure.FULL_GPU.search(message):
            self.full_gpu = self.full_gpu or message
        harmless = refused and stage == "build" and self.runner.reads_source
        if self.side.own_changes is not None and not harmless:
            _keep_alive(error)
        if self.side.runner != "eager" and failure.is_from_triton_interpreter(error):
            refused, message = True, f"Triton's interpreter cannot be traced. {message}"
        if _NEEDS_AVX in message and "AVX" not in torch.backends.cpu.get_cpu_capability():
            refused, message = True, f"{LACKS_HARDWARE}. {message}"
        remarks.raised(error, message, self.side.runner)
        kind, meant = failure.classify(error), failure.is_deliberate(error)
        origin = remarks.origin(error, self.side.runner) if kind != AUTOGRAD_CHECK else ""
        seen.failure = failure.Failure(stage, kind, message, refused, meant, harmless, origin)
        self._is_lost |= any(
            refusal.ends_case and refusal.fits(error, stage) for refusal in self.runner.refusals
        )
        seen.broke_process |= self._is_lost


def note_modes(seen: Observation) -> None:
    seen.modes_after = modes.modes()
    seen.changed_internals = modes.changed_internals(seen.internals_before, seen.modes_before)


def gradient_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return None if torch.nn.parameter.is_lazy(tensor) else tensor.grad


def _keep_alive(error: BaseException) -> None:
    """A failed compile can abandon a mode guard, whose destructor rewrites the dispatcher's state
    whenever it happens to run. So nothing that exists now is ever freed, and the modes read are
    those that a caller sees in its `except` block. The process is replaced after this case.
    """
    _errors.append(error)
    gc.freeze()
