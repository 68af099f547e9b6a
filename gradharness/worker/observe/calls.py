"""Makes the calls that a case lists, each on new inputs and with a backward after it."""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.case import grad_mode
from gradharness.core.conventions import CALL_SEED, INPUT_SEED
from gradharness.core.errors import InvalidCase
from gradharness.core.result import Draws, Replay
from gradharness.worker.observe import steady
from gradharness.worker.observe.randomness import draws_since, reseed
from gradharness.worker.observe.session import OUTPUT, Session, gradient_of
from gradharness.worker.observe.side import Observation, Unfit
from gradharness.worker.observe.variation import Variation
from gradharness.worker.setup import distributed
from gradharness.worker.state import backward, modes
from gradharness.worker.state.changes import Before
from gradharness.worker.state.inputs import Inputs
from gradharness.worker.state.snapshot import leaves
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import WatchedState


class Calls:
    def __init__(self, session: Session) -> None:
        self._session, self._side, self._loaded = session, session.side, session.loaded
        self._tensors: dict[Place, torch.Tensor] = {}

    def run(self) -> tuple[list[Observation], Replay]:
        side, announce, wanted = self._side, self._session.announce, self._wanted()
        observations, replay = [], None
        for index in range(max(wanted) + 1):
            # Also for another build's calls, since make_inputs may change the model.
            inputs = self._make_inputs(index)
            if index in wanted:
                if replay is None:
                    replay = self._session.replay(inputs)
                    if replay.calls:
                        announce(replay=replay)
                announce(runner=side.runner, call=index, ambient=wanted[index])
                run = self._sample if side.sampled else self._warmed_call
                observations.append(seen := run(Observation(index, wanted[index]), inputs))
                if seen.broke_process:
                    break
        is_plain = side.own_changes is not None and not side.sampled and side.draws is Draws.OWN
        if is_plain and not observations[-1].broke_process:
            # Last, so that the extra calls change nothing that is compared.
            for seen in {seen.ambient: seen for seen in reversed(observations)}.values():
                if seen.compiled and not seen.failure:
                    announce(runner=side.runner, call=seen.call, ambient=seen.ambient)
                    seen.cache_miss = self._cache_miss(seen)
                    if side.case.is_written and not (seen.cache_miss or seen.failed_when_repeated):
                        seen.operations = self._operations_outside(seen)
        assert replay is not None
        return observations, replay

    def _wanted(self) -> dict[int, str]:
        side, calls = self._side, self._loaded.options.calls
        only = calls[0] if side.only == "first" else side.only
        wanted = {index: mode for index, mode in enumerate(calls) if only in (None, mode)}
        if side.for_inference:
            wanted = {index: mode for index, mode in wanted.items() if grad_mode(mode) != "grad"}
            if not wanted:
                raise Unfit("it is for inference, and every call has grad on")
        return dict([side.single_call] if side.single_call else side.sampled) or wanted

    def _make_inputs(self, index: int) -> Inputs:
        reseed(INPUT_SEED + index)
        for tensor in (self._tensors | WatchedState.of(self._loaded.fn).tensors).values():
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad = None
        with modes.ambient("grad"):
            return self._loaded.inputs(index)

    def _warmed_call(self, seen: Observation, inputs: Inputs) -> Observation:
        """Both sides make the same warm-up calls, so their state stays in step."""
        for _ in range(self._side.warm_up_calls):
            early = self._call(Observation(seen.call, seen.ambient), inputs)
            if early.failure or early.broke_process:
                return early
            inputs = self._make_inputs(seen.call)
        return self._call(seen, inputs)

    def _call(self, seen: Observation, inputs: Inputs) -> Observation:
        session, side, state = self._session, self._side, WatchedState.of(self._loaded.fn, inputs)
        sources = state.sources()
        session.prepare(state, sources.values(), seen.call)
        before = Before(state, self._tensors.values())
        output = self._forward(seen, inputs, CALL_SEED + seen.call, side.counted)
        if session.cannot_go_on(seen) or session.broke_autograd(seen):
            return seen
        if seen.returned:
            seen.drew = draws_since(CALL_SEED + seen.call)
        with session.own_work():
            outputs = list(leaves(OUTPUT, output)) if seen.returned else []
            session.record(seen, outputs, state := WatchedState.of(self._loaded.fn, inputs), before)
        if side.state_roots is not None:
            seen.state_roots = side.state_roots.get(seen.call, ())
        elif side.from_state:
            seen.state_roots = before.tracked(state, seen.written)
        self._tensors = state.tensors | sources
        kept = [item for item in state.tensors.items() if item[0].name in seen.state_roots]
        # Only in float64, which sets the peak of memory and is never compared for its own sake.
        with backward.gradients_taken(
            self._tensors if side.wide else {}, session.spill, seen.gradients
        ):
            self._backward(seen, outputs + kept)
        if session.cannot_go_on(seen):
            return seen
        if distributed.is_in_use():  # FSDP puts other parameters in place, which get the gradients
            self._tensors |= WatchedState.of(self._loaded.fn, inputs).tensors
        retaining = [(p, v) for p, v in outputs if isinstance(v, torch.Tensor) and v.retains_grad]
        with session.own_work():
            session.record_gradients(seen, (*self._tensors.items(), *retaining))
        return seen

    def _sample(self, seen: Observation, inputs: Inputs) -> Observation:
        """Repeats the call from one state, and seeds only the first, as a training loop would."""
        variation = Variation()
        reseed(CALL_SEED + seen.call)
        for turn in range(-self._side.warm_up_calls, limits.SAMPLED_CALLS):
            with WatchedState.of(self._loaded.fn).preserved():
                with modes.random_state_kept():
                    inputs = self._make_inputs(seen.call)
                outputs = list(leaves(OUTPUT, self._forward(seen, inputs, seed=None)))
                starts = self._backward(seen, outputs)
                loss = sum(float(t.detach().float().mul(w.float()).sum()) for t, w in starts)
                if seen.failure or not (seen.compiled or turn < 0):
                    return seen
                for place, value in outputs:
                    if isinstance(value, torch.Tensor):
                        variation.add("outputs", place.name, value)
                for place, tensor in WatchedState.of(self._loaded.fn, inputs).tensors.items():
                    if (gradient := gradient_of(tensor)) is not None:
                        variation.add("gradients", place.name, gradient, tensor, loss)
        seen.variation = variation.statistics
        return seen

    def _cache_miss(self, first: Observation) -> str:
        compiled, profiled = self._session.compiled, self._session.runner.may_run_torchscript
        assert compiled is not None
        if compiled.is_whole and not profiled:
            return ""
        return steady.cache_miss(functools.partial(self._repeat, first), profiled)

    def _repeat(self, first: Observation, sign: bool, profile: bool) -> steady.Repeat | None:
        compiled = self._session.compiled
        assert compiled is not None
        try:
            inputs = self._make_inputs(first.call)
        except InvalidCase:  # it need not be able to make more inputs than CALLS asks for
            return None
        everything = Place("all", ""), [self._loaded.fn, inputs.args, inputs.kwargs]
        signature = WatchedState([everything]).signature() if sign else None
        seen, compiles = Observation(first.call, first.ambient), compiled.compiles()
        with steady.fallbacks(profile) as fallbacks:
            output = self._forward(seen, inputs, CALL_SEED + seen.call)
            self._backward(seen, leaves(OUTPUT, output))
        if seen.failure:
            first.failed_when_repeated = True
            return None
        fell_back = bool(fallbacks) or not seen.compiled
        return steady.Repeat(signature, compiled.compiles() > compiles, fell_back)

    def _operations_outside(self, first: Observation) -> int | None:
        """In a call of its own, since one that compiles runs the compiler's operations too."""
        compiled = self._session.compiled
        assert compiled is not None
        if compiled.graphs is None:
            return 0
        try:
            inputs = self._make_inputs(first.call)
        except InvalidCase:
            return None
        seen, compiles = Observation(first.call, first.ambient), compiled.compiles()
        output = self._forward(seen, inputs, CALL_SEED + seen.call, counted=True)
        if distributed.is_in_use():  # a wrapper expects a backward before the next call
            self._backward(seen, leaves(OUTPUT, output))
        return None if seen.failure or compiled.compiles() > compiles else seen.operations

    def _forward(
        self, seen: Observation, inputs: Inputs, seed: int | None, counted: bool = False
    ) -> Any:
        with modes.ambient(seen.ambient, self._side.device):
            return self._session.forward(seen, inputs, seed, counted=counted)

    def _backward(self, seen: Observation, tensors: Iterable[tuple[Place, Any]]) -> backward.Roots:
        session, options, starts = self._session, self._loaded.options, []
        if seen.returned and options.backward and not self._side.for_inference:
            assert session.compiled is not None
            count = session.compiled.backward_executions
            before = count() if count else 0
            # Each layout in every other call, since a compiler may get either wrong.
            strided = self._side.strided and seen.call % 2 == 0
            with session.pins(), session.recording(seen, "backward"), modes.ambient("grad"):
                starts = backward.roots(
                    (t for t in tensors if not options.ignores(t[0].name)), strided
                )
                with session.compiled.context():
                    backward.backward(starts)
            if count and starts and not seen.failure:
                seen.backward_compiled = count() > before
        return starts
