"""In the worker: turns what `check` packed into a case's `fn` and `make_inputs`."""

import contextlib
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from gradharness.live import tensors
from gradharness.store.migrations import pickles
from gradharness.worker.setup import distributed
from gradharness.worker.setup.load import argument_names
from gradharness.worker.state.inputs import Inputs
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import Reached, WatchedState

SUFFIX = ".pt"


@dataclass
class Payload:
    fn: Callable[..., Any]
    # A namespace of `args` and `kwargs`, or the user's own `make_inputs`.
    inputs: Any
    # As (module or class, name, value), what has to be set again after an import.
    assignments: list[tuple[object, str, Any]]
    # The classes that went by value and were registered as pytree containers, with how.
    containers: list[tuple[type, tuple[Any, ...]]]
    default_dtype: torch.dtype
    fingerprints: dict[str, str]
    # For TORCH_COMPILE and its like, the entries that cannot be written in the case's file.
    objects: Mapping[str, dict[str, Any]]
    # The settings that are made by a call, each with its keywords; and autocast's dtypes.
    switches: Sequence[tuple[Callable[..., Any], dict[str, Any]]]
    autocast: Mapping[str, torch.dtype]
    sharded: Sequence[tuple[torch.nn.Module, dict[str, Any]]]


class _Sent(WatchedState):
    """Without what an object leaves out of its own pickle, as a Lightning module its trainer."""

    def _reached_by_object(self, place: Place, value: Any) -> Reached:
        dropped = {id(vars(value)[name]) for name in left_out_of_pickle(value)}
        reached = super()._reached_by_object(place, value)
        return ((at, held) for at, held in reached if id(held) not in dropped)


def left_out_of_pickle(value: Any) -> list[str]:
    """The attributes that its own `__getstate__` drops."""
    # An optimizer and DDP are not pickled by their own methods.
    if has_own_state(value) and not str(type(value).__module__).startswith("torch."):
        with contextlib.suppress(Exception):  # it is pickling's to report
            sent = value.__getstate__()
            return [
                k for k, held in vars(value).items() if held is not None and sent.get(k) is None
            ]
    return []


def has_own_state(value: object) -> bool:
    own = getattr(type(value), "__getstate__", None)
    plain = (getattr(object, "__getstate__", None), torch.nn.Module.__getstate__, None)
    return own not in (*plain, torch.optim.Optimizer.__getstate__) and not isinstance(value, type)


def watched(fn: Callable[..., Any], inputs: Any) -> WatchedState:
    roots = [(Place("fn", "fn"), fn)]
    if callable(inputs):
        return _Sent([*roots, (Place("make_inputs", "make_inputs"), inputs)])
    given = Inputs.of(argument_names(fn, len(inputs.args)), inputs.args, inputs.kwargs)
    return _Sent([*roots, *((Place(name, access), value) for name, access, value in given.named)])


def load_objects(
    case_file: str, path: Sequence[str], case: dict[str, Any] | None = None
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The `fn` and `make_inputs` of a case that `check` or `watch` has pickled."""
    payload, state = load(case_file, path, {} if case is None else case)
    if callable(payload.inputs):
        return payload.fn, payload.inputs
    return payload.fn, _fresh_each_call(payload.fn, payload.inputs, state)


def load(case_file: str, path: Sequence[str], case: dict[str, Any]) -> tuple[Payload, WatchedState]:
    """Reads the payload that lies beside the case, whose globals `case` are.

    `path` is where the caller's modules lie.
    """
    sys.path[:0] = path
    payload: Payload = read(Path(case_file).with_suffix(SUFFIX))
    vars(payload).update(pickles.ADDED_TO_PAYLOAD | vars(payload))
    for owner, name, value in payload.assignments:
        setattr(owner, name, value)
    for cls, (flatten, unflatten, with_keys) in payload.containers:
        if cls in _pytree.SUPPORTED_NODES:  # its base class has registered it, as ModelOutput does
            continue
        _pytree.register_pytree_node(
            cls,
            flatten,
            unflatten,
            serialized_type_name=f"{cls.__module__}.{cls.__qualname__}",
            flatten_with_keys_fn=with_keys,
        )
    torch.set_default_dtype(payload.default_dtype)
    state = watched(payload.fn, payload.inputs)
    for place, tensor in state.tensors.items():
        arrived = tensors.fingerprint(tensor)
        if (sent := payload.fingerprints.get(place.access, arrived)) != arrived:
            raise ValueError(f"pickling changed {place.name}: it was {sent}, and is {arrived}")
    for name, objects in payload.objects.items():
        case[name] = case.get(name, {}) | objects
    for switch, keywords in payload.switches:
        switch(**keywords)
    for device, dtype in payload.autocast.items():
        torch.set_autocast_dtype(device, dtype)
    for module, keywords in payload.sharded:
        distributed.sharded(module, **keywords)
    return payload, watched(payload.fn, payload.inputs) if payload.sharded else state


def read(file: Path) -> Any:
    return torch.load(file, _resizable, pickle_module=pickles, weights_only=False)


def _resizable(storage: Any, device: str) -> Any:
    """One from torch.load cannot grow, and a `resize_` that fails leaves its tensor too long."""
    if device == "cpu":
        return storage.clone()
    # The objects may name their GPU. On a machine that lacks it, another has to do.
    if (index := torch.device(device).index or 0) < torch.cuda.device_count():
        torch.cuda.set_device(index)
    return storage.cuda()


def _fresh_each_call(
    fn: Callable[..., Any], inputs: types.SimpleNamespace, state: WatchedState
) -> Callable[[], Any]:
    """Tensors among the inputs start each call as they were given. Models among them persist."""
    objects = (value for _, value in state.objects.values())
    lasting = [v for v in objects if callable(v) or isinstance(v, torch.optim.Optimizer)]
    persistent = WatchedState([(Place("", ""), [fn, *lasting])])
    shared = [*persistent.tensors.values(), *(value for _, value in persistent.objects.values())]
    return lambda: tensors.copied(inputs, shared)
