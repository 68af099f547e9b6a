"""In the worker: turns what `check` packed into a case's `fn` and `make_inputs`."""

import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree

from gradharness.live import tensors
from gradharness.worker.state.load import Inputs, argument_names
from gradharness.worker.state.walk import Place
from gradharness.worker.state.watched import State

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


def watched(fn: Callable[..., Any], inputs: Any) -> State:
    roots = [(Place("fn", "fn"), fn)]
    if callable(inputs):
        return State([*roots, (Place("make_inputs", "make_inputs"), inputs)])
    given = Inputs.of(argument_names(fn, len(inputs.args)), inputs.args, inputs.kwargs)
    return State([*roots, *((Place(name, access), value) for name, access, value in given.named)])


def unpack(case_file: str, path: Sequence[str]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Reads the payload that lies beside the case. `path` is where the caller's modules lie."""
    sys.path[:0] = path
    payload: Payload = torch.load(
        Path(case_file).with_suffix(SUFFIX), _resizable, weights_only=False
    )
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
    if callable(payload.inputs):
        return payload.fn, payload.inputs
    return payload.fn, _fresh_each_call(payload.fn, payload.inputs, state)


def _resizable(storage: Any, device: str) -> Any:
    """One from torch.load cannot grow, and a `resize_` that fails leaves its tensor too long."""
    return storage.clone() if device == "cpu" else None


def _fresh_each_call(
    fn: Callable[..., Any], inputs: types.SimpleNamespace, state: State
) -> Callable[[], Any]:
    """Tensors among the inputs start each call as they were given. Models among them persist."""
    objects = (value for _, value in state.objects.values())
    lasting = [v for v in objects if callable(v) or isinstance(v, torch.optim.Optimizer)]
    persistent = State([(Place("", ""), [fn, *lasting])])
    kept = [*persistent.tensors.values(), *(value for _, value in persistent.objects.values())]
    return lambda: tensors.copied(inputs, kept)
