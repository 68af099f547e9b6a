"""Runs a case's history, and records each call of `fn` in it and then its end."""

import contextlib
import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from gradharness.core import limits
from gradharness.core.case import NAMED_HISTORY, GeneratedCase
from gradharness.core.conventions import CALL_SEED
from gradharness.core.result import END_OF_HISTORY, Replay
from gradharness.core.text import headline
from gradharness.worker.observe import gpu
from gradharness.worker.observe.randomness import random_state, reseed
from gradharness.worker.observe.session import OUTPUT, Session, note_modes
from gradharness.worker.observe.side import Observation, Unfit
from gradharness.worker.runners import Compiled
from gradharness.worker.state import modes
from gradharness.worker.state.changes import Before
from gradharness.worker.state.inputs import Inputs
from gradharness.worker.state.snapshot import leaves
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import WatchedState

_RETURNED = Place("history", "output")
# The errors that a named history sets out to provoke. Any other means that it does not fit.
_PROVOKED = re.compile(r"(?is)\A(?!.*During a grad).*(in-?place|inference tensor)")


class _Stop(BaseException):
    """Ends the history, whatever it catches."""


class HistoryCalls:
    def __init__(self, session: Session) -> None:
        self._session, self._side, self._loaded = session, session.side, session.loaded
        self._calls: list[Observation] = []
        self._end = Observation(0, END_OF_HISTORY)
        self._replay: Replay | None = None
        # The inputs of every call, and the leaves behind those of the first.
        self._inputs: list[tuple[Place, Any]] = []
        self._sources: dict[Place, torch.Tensor] = {}
        self._builds: dict[str, tuple[Compiled | None, object]] = {}
        self._contexts = contextlib.ExitStack()
        self._has_drawn = False
        case = self._side.case
        self._is_named = self._loaded.history_name == NAMED_HISTORY or isinstance(
            case, GeneratedCase
        )
        self._own_error: BaseException | None = None

    def run(self) -> tuple[list[Observation], Replay]:
        session, end = self._session, self._end
        if self._side.for_inference:
            raise Unfit("it is for inference, and so takes no history")
        before, returned = Before(WatchedState.of(self._loaded.fn)), None
        reseed(CALL_SEED)
        with modes.ambient("grad"):
            end.modes_before, end.internals_before = modes.modes(), modes.internals()
            try:
                with self._contexts:
                    returned = self._loaded.run_history(_stand_in(self._loaded.fn, self._call))
                gpu.wait()
            except _Stop:
                pass
            except Unfit:
                raise
            except BaseException as error:  # noqa: BLE001 - it is the case's or a compiler's code
                if not (self._calls or self._is_named):
                    raise self._loaded.failed("history failed before it called fn", error) from None
                session.note_failure(end, _stage(error), error)
            note_modes(end)
        if self._own_error:
            raise self._own_error
        if self._is_named and self._side.own_changes is None:
            self._check_fit()
        if self._replay is None:
            raise self._loaded.invalid(self._loaded.history_name, "never calls its argument `fn`")
        end.call, end.drew = len(self._calls), self._drew()
        if not (session.cannot_go_on(end) or session.broke_autograd(end) or end.failure):
            with session.own_work():
                self._record_end(returned, before)
        end.broke_process |= any(seen.broke_process for seen in self._calls)
        if self._side.own_changes is None:
            self._check_returned()
        return [*self._calls, end], self._replay

    def _record_end(self, returned: Any, before: Before) -> None:
        state = WatchedState([*self._inputs, (Place("fn", "fn"), self._loaded.fn)])
        self._session.record(self._end, list(leaves(_RETURNED, returned)), state, before)
        self._session.record_gradients(self._end, (state.tensors | self._sources).items())

    def _check_fit(self) -> None:
        if (failure := self._end.failure) and not (
            self._calls and _PROVOKED.search(failure.message)
        ):
            raise Unfit(f"the history does not fit the case. {headline(failure.message)}")

    def _check_returned(self) -> None:
        for where, seen in self._end.outputs.items():
            if seen.kind == "opaque" and not self._loaded.options.ignores(where):
                raise self._loaded.invalid(
                    self._loaded.history_name,
                    f"returns {seen.form}, which cannot be compared. Return tensors, numbers, "
                    "strings, containers of those, or nothing",
                )

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        session, raised = self._session, list[BaseException]()
        # A checkpoint calls it again in backward, and stops it by an exception at any point.
        if session.compiled and (modes.in_backward() or len(self._calls) == limits.CALLS):
            self._end.unrecorded |= not modes.in_backward()
            with session.pins() if not modes.in_backward() else contextlib.nullcontext():
                return session.compiled.call(*args, **kwargs)
        self._calls.append(seen := Observation(len(self._calls), modes.current()))
        with self._own_work():
            inputs = self._loaded.named(args, kwargs)
            before = self._prepare(seen, inputs)
            state_was = random_state()
        is_new = session.compiled is None
        output = session.forward(seen, inputs, raised=raised.append)
        if is_new and session.compiled:
            # A compiler may compile backward too, which the history runs when it likes.
            self._contexts.enter_context(session.compiled.context())
        with self._own_work():
            if is_new:
                self._builds[seen.ambient] = session.compiled, self._hooks()
            if session.compiled is None or session.cannot_go_on(seen):
                raise _Stop
            self._has_drawn |= random_state() != state_was
            seen.drew = self._drew()
            if before:
                outputs = list(leaves(OUTPUT, output)) if seen.returned else []
                with session.own_work():
                    session.record(seen, outputs, WatchedState.of(self._loaded.fn, inputs), before)
            session.announce(call=len(self._calls), ambient=END_OF_HISTORY)
        if raised:
            raise raised.pop()
        return output

    def _prepare(self, seen: Observation, inputs: Inputs) -> Before | None:
        """None inside a torch.func transform, whose tensors cannot be read from there."""
        session = self._session
        if self._replay is None:
            self._replay = session.replay(inputs)
            if self._replay.calls:
                session.announce(replay=self._replay)
        session.announce(runner=self._side.runner, call=seen.call, ambient=seen.ambient)
        if session.runner.is_tracer:
            self._choose_build(seen.ambient)
        if modes.in_transform():
            return None
        suffix = f"[call {seen.call}]" * bool(seen.call)
        own = [
            (Place(name + suffix, f"calls[{seen.call}].{access}"), value)
            for name, access, value in inputs.named
        ]
        self._inputs += own
        # Those of a later call may lie behind an earlier one's graph, which a compiler reshapes.
        if not seen.call:
            self._sources.update(WatchedState(own).sources())
        state = WatchedState.of(self._loaded.fn, inputs)
        session.prepare(state, self._sources.values(), seen.call)
        return Before(state)

    def _choose_build(self, ambient: str) -> None:
        """A tracer's build is a real call, and what it builds holds only for a call like that."""
        session = self._session
        if session.runner.one_build_per_mode:
            session.compiled, hooks = self._builds.get(ambient, (None, self._hooks()))
        else:
            _, hooks = next(iter(self._builds.values()), (None, self._hooks()))
        if hooks != self._hooks():
            raise Unfit("a traced graph is specialised to the hooks that the modules had")
        runs_it = session.compiled is None and not session.runner.reads_source
        if runs_it and (modes.in_transform() or modes.has_saved_tensors_hooks()):
            raise Unfit("a tracer cannot build inside a transform, a checkpoint or a pack hook")

    def _hooks(self) -> object:
        modules = WatchedState.of(self._loaded.fn).modules.values()
        return [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in modules]

    def _drew(self) -> str:
        """Nothing reseeds, so once the sides have drawn otherwise, all that follows may differ."""
        return random_state() if self._has_drawn else ""

    @contextlib.contextmanager
    def _own_work(self) -> Iterator[None]:
        """Its failure is not the history's to catch, nor to be blamed for."""
        try:
            with modes.lifted():
                yield
        except Exception as error:
            self._own_error = error
            raise _Stop from error


def _stand_in(fn: Any, call: Callable[..., Any]) -> Any:
    """It has the attributes of `fn`, as a compiled module has."""

    class StandIn:
        __class__ = property(lambda _: type(fn))
        __call__ = forward = staticmethod(call)

        def __getattr__(self, name: str) -> Any:
            found = getattr(fn, name)
            if not isinstance(fn, torch.nn.Module) or getattr(found, "__self__", None) is not fn:
                return found
            # As in `fn.eval()(x)`, which must not reach the uncompiled module.
            return lambda *args, **kwargs: self if (r := found(*args, **kwargs)) is fn else r

        def __setattr__(self, name: str, value: object) -> None:
            setattr(fn, name, value)

    return call if inspect.isroutine(fn) else StandIn()


def _stage(error: BaseException) -> str:
    names = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    return "backward" if "_engine_run_backward" in names else "call"
