"""Decides which calls of one compiled thing are recorded: the first in each state, in order."""

import inspect
import itertools
import json
import os
import sys
import tempfile
import time
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

# Private, in 2.6 and later: nothing public steps out of the caller's dispatch modes.
from torch.utils._python_dispatch import _disable_current_modes

from gradharness.core import conventions, limits
from gradharness.core.case import Case, Origin
from gradharness.core.errors import InputError
from gradharness.core.options import Options
from gradharness.core.result import fields_of
from gradharness.core.runner_specs import AS_COMPILED
from gradharness.core.seen import SEEN_NAME, Seen
from gradharness.live.recording import Recording
from gradharness.live.replay import lasting
from gradharness.live.unpack import watched
from gradharness.watch.places import Place, environ_at_start
from gradharness.worker.state import compiled, distributed, modes
from gradharness.worker.state.failure import describe, headline
from gradharness.worker.state.watched import State

_training, _requires_grad = attrgetter("training"), attrgetter("requires_grad")
_calls = itertools.count(1)
_stop_after = int(os.environ.get(conventions.STOP_VARIABLE) or 0)
# So that what is compiled anew in each turn of a loop has one watcher. That lives as long as the
# compiled thing does, or is the last one of its place.
_watchers: weakref.WeakValueDictionary[object, "Watcher"] = weakref.WeakValueDictionary()
_latest: dict[Place, "Watcher"] = {}
_recorded: Counter[object] = Counter()


def of_compile(place: Place, made: Any, context: Any) -> "Watcher":
    try:
        keywords = compiled.keywords_of(context)
    except (AttributeError, TypeError) as error:  # a later torch must not fail the program
        found = Watcher(place, made, AS_COMPILED, {})
        found.give_up(f"its options cannot be read: {headline(describe(error))}")
        return found
    # Thunder's backend has a runner of its own, which patches what Thunder needs.
    if type(keywords["backend"]).__module__.startswith("thunder."):
        return _watcher(place, compiled.original(made), "thunderfx", {})
    return _watcher(place, compiled.original(made), AS_COMPILED, {"TORCH_COMPILE": keywords})


def of_export(place: Place, given: inspect.BoundArguments) -> tuple["Watcher", Any, Any]:
    """With the example's arguments and keywords."""
    keywords, defaults = dict(given.arguments), given.signature.parameters
    module, args, kwargs, strict = map(keywords.pop, ("mod", "args", "kwargs", "strict"))
    own = {name: value for name, value in keywords.items() if value != defaults[name].default}
    runner = "export_strict" if strict else "export"
    return Watcher(place, module, runner, {"TORCH_EXPORT": own}), args, kwargs or {}


def of_thunder(place: Place, fn: Any, keywords: dict[str, Any]) -> "Watcher":
    if keywords.get("executors"):  # a copy of an executor would be unknown to Thunder
        keywords = keywords | {"executors": [getattr(e, "name", e) for e in keywords["executors"]]}
    return _watcher(place, fn, "thunder", {"THUNDER_JIT": keywords})


def _watcher(place: Place, fn: Any, runner: str, tables: dict[str, Any]) -> "Watcher":
    key = place, id(getattr(fn, "__self__", fn)), id(getattr(fn, "__func__", fn)), repr(tables)
    if (found := _watchers.get(key)) is None:
        if place not in _latest and place.is_users:
            _write(None, place, runner, "cpu", _unchecked("it was never called"), False)
        found = _watchers[key] = _latest[place] = Watcher(place, fn, runner, tables)
    return found


class Watcher:
    _last: object

    def __init__(
        self, place: Place, fn: Callable[..., Any], runner: str, tables: dict[str, Any]
    ) -> None:
        self._place, self._fn, self._runner, self._tables = place, fn, runner, tables
        # False once it is an exported program that is called, which has no train or eval mode.
        self.follows_model = True
        self._modules: dict[int, torch.nn.Module] = {}
        self._parameters: dict[int, torch.Tensor] = {}
        self._start()

    def note(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Before each call, so it must be quick where there is nothing to do."""
        if _stop_after and next(_calls) > _stop_after:
            raise SystemExit(0)
        if self._is_done:
            return
        state = self._state(args, kwargs)
        is_checked = len(self._steps.get(state, ())) >= limits.WATCHED_PER_STATE
        if is_checked and (state == self._last or (self._last, state) in self._changes):
            self._last = state
        elif not (modes.in_backward() or torch.compiler.is_compiling()):
            self._record(state if is_checked else None, args, kwargs)

    def give_up(self, problem: str) -> None:
        self._is_done = True
        self._save(problem)

    def _start(self) -> None:
        self._process, self._is_done, self._started = os.getpid(), False, time.time()
        self._folder: Path | None = None
        self._recording: Recording | None = None
        # The recorded calls in each state, and the changes of state that are among them.
        self._steps: dict[object, list[tuple[str, int]]] = {}
        self._changes: set[tuple[object, object]] = set()
        self._last = None

    def _state(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        return (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
            torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
            self.follows_model and bytes(map(_training, self._modules.values())),
            self.follows_model and bytes(map(_requires_grad, self._parameters.values())),
            *[
                id(value) if isinstance(value, torch.nn.Module) else value.requires_grad
                for value in (*args, *kwargs.values())
                if isinstance(value, (torch.Tensor, torch.nn.Module))
            ],
        )

    def _record(self, known: object, args: Any, kwargs: Any) -> None:
        """The call; or if its state is `known`, the return to that. It never fails the program."""
        if self._process != os.getpid():
            self._start()
            known = None
        try:
            with warnings.catch_warnings(action="ignore"):
                self._add(known, args, kwargs)
            problem = ""
        except Exception as error:  # noqa: BLE001 - pickling runs the program's own code
            is_told = isinstance(error, InputError)
            problem = (
                str(error) if is_told else f"it cannot be recorded: {headline(describe(error))}"
            )
        self.give_up(problem) if problem else self._save("")

    def _add(self, state: object, args: Any, kwargs: Any) -> None:
        if modes.in_transform():
            raise InputError(
                "it is called inside a torch.func transform, whose tensors cannot be read"
            )
        if self._recording and len(self._recording.calls) == limits.WATCHED_CALLS:
            raise InputError(f"it has met more states than {limits.WATCHED_CALLS} calls can hold")
        if self._recording and state is not None:
            self._recording.calls.append(self._steps[state][-1])
        else:
            reached = watched(self._fn, lasting(args, kwargs))
            recording = self._recording_for(reached, args, kwargs)
            self._modules |= {id(module): module for module in reached.modules.values()}
            parameters = (t for t in reached.tensors.values() if isinstance(t, torch.nn.Parameter))
            self._parameters |= {id(parameter): parameter for parameter in parameters}
            state = self._state(args, kwargs)
            with _disable_current_modes():
                call = recording.add(reached if self.follows_model else None, args, kwargs)
            self._steps.setdefault(state, []).append(call)
        self._changes.add((self._last, state))
        self._last = state

    def _recording_for(self, reached: State, args: Any, kwargs: Any) -> Recording:
        if self._recording and (not self.follows_model or self._recording.fits(reached)):
            return self._recording
        self._start()
        kind = self._place, getattr(self._fn, "__code__", type(self._fn))
        _recorded[kind] += 1
        if _recorded[kind] > limits.WATCHED_PER_PLACE:
            self._started = 0 if _recorded[kind] > limits.WATCHED_PER_PLACE + 1 else self._started
            raise InputError(f"only the first {limits.WATCHED_PER_PLACE} like it were recorded")
        # Private, in 2.6 and later: inside DDP, dynamo splits a graph where the buckets end.
        if self._runner == AS_COMPILED and DistributedDataParallel._get_active_ddp_module():
            self._runner += "+ddp" * isinstance(self._fn, torch.nn.Module)
        self._folder = _new_folder()
        self._recording = Recording(
            self._folder, self._fn, Options.read(self._tables), args, kwargs
        )
        return self._recording

    def _save(self, problem: str) -> None:
        runner, device, case = self._runner, "cpu", _unchecked(problem)
        if (recording := self._recording) and recording.calls:
            case, device = recording.case(), recording.device
            later = (f"later calls were not checked: {problem}",) * bool(problem)
            case = replace(case, omitted=case.omitted + later)
            # The program runs one export under all its modes.
            runner += "+once" * (not self.follows_model and len(dict(recording.calls)) > 1)
        if self._started:
            _write(self._folder, self._place, runner, device, case, True, self._started)


def _unchecked(why: str) -> Case:
    return Case("", "", Origin.USER, watched=True, omitted=(why,))


def _new_folder() -> Path:
    return Path(tempfile.mkdtemp(dir=os.environ[conventions.WATCH_VARIABLE]))


def _write(
    folder: Path | None,
    place: Place,
    runner: str,
    device: str,
    case: Case,
    is_called: bool,
    at: float = 0,
) -> None:
    rank = torch.distributed.get_rank() if distributed.is_in_use() else 0
    environ = dict(os.environ.items() - environ_at_start.items())
    seen = Seen(place.name, rank, at, is_called, runner, device, case, environ)
    try:
        # Whole or not at all, since the program may be killed at any time.
        part = (folder or _new_folder()) / "part"
        part.write_text(json.dumps(seen, default=fields_of), encoding="utf-8")
        part.replace(part.with_name(SEEN_NAME))
    except OSError as error:  # a full disk must not end a training run
        print(f"gradharness: {place.name} cannot be recorded: {error}", file=sys.stderr)
