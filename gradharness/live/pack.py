"""In the caller: writes a callable and its inputs to one file, and changes nothing of theirs."""

import contextlib
import enum
import hashlib
import inspect
import pickle
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch

# Private, in 2.6 and later: nothing public says how a class was registered as a container.
from torch.utils import _pytree

from gradharness.core.errors import InputError, InvalidCase
from gradharness.core.options import TABLES, Options
from gradharness.core.text import is_literal
from gradharness.live import code, settings, tensors, wrappers
from gradharness.live.unpack import Payload, has_own_state, watched
from gradharness.worker.setup import distributed
from gradharness.worker.state.walk import Place, is_container
from gradharness.worker.state.watched import WatchedState, is_library, is_plumbing

_SETTINGS = (bool, int, float, str, type(None), torch.dtype, torch.device)


@dataclass(frozen=True)
class Packed:
    # The index of the GPU that its tensors are on, if any is.
    gpu: int | None
    # The installed modules that define the objects, which a worker can import ahead.
    modules: list[str]
    # The source of the user's own functions among them.
    sources: list[str]
    digest: str
    # With the settings that were in force; and a sentence for each thing that did not go along.
    options: Options
    omitted: tuple[str, ...]

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else "cuda"


def pack(
    fn: Callable[..., Any],
    inputs: Any,
    path: Path,
    options: Options | None = None,
    is_watched: bool = False,
) -> Packed:
    """The text of a watched program's files stays where it is."""
    try:
        state = watched(fn, inputs)
    except InvalidCase as error:
        raise InputError(str(error)) from None
    in_force, options = settings.in_force(), options or Options.read({})
    options = replace(options, torch_config=in_force.config | options.torch_config)
    gpu = _gpu(state)
    sender = _Sender(code.CodePickler(with_source=not is_watched))
    with torch.no_grad():
        whole = ((place, t) for place, t in state.tensors.items() if not wrappers.is_shard(t))
        prints = {place.access: tensors.fingerprint(tensor) for place, tensor in whole}
    containers = [
        (cls, node[1:])
        for cls, node in _pytree.SUPPORTED_NODES.items()
        if not sender.code.is_importable(sys.modules.get(cls.__module__))
        and any(value is cls for _, value in state.objects.values())
    ]
    assignments = [*_globals(state, sender.code), *_class_attributes(state, sender.code)]
    assignments += wrappers.compiled_in_place(state, but=fn)
    switches = list(in_force.switches)
    if distributed.is_in_use():  # its own code may ask for the rank
        switches.append((distributed.group, {}))
    objects = {
        name.upper(): {k: v for k, v in getattr(options, name).items() if not is_literal(v)}
        for name in TABLES
    }
    payload = Payload(
        *(fn, inputs, assignments, containers, torch.get_default_dtype(), prints),
        objects=objects,
        switches=switches,
        autocast=settings.autocast_dtypes(),
        sharded=wrappers.sharded(state),
    )
    sender.send(payload, state, path)
    reached = (value for _, value in state.objects.values())
    functions = [value for value in reached if isinstance(value, types.FunctionType)]
    sources = sorted(set(_sources([*functions, *sender.code.functions])))
    digest = hashlib.sha256(repr((sources, prints)).encode()).hexdigest()[:24]
    omitted = (*in_force.lost, *wrappers.left_out(state))
    return Packed(gpu, sorted(sender.modules), sources, digest, options, omitted)


class _Sender:
    def __init__(self, sent_code: code.CodePickler) -> None:
        self.code = sent_code
        self.modules: set[str] = set()
        # When pickling fails, this is what it failed on.
        self.latest: object = None
        self._by_value = contextlib.ExitStack()

    def send(self, payload: object, state: WatchedState, path: Path) -> None:
        try:
            self._save(payload, path)
        except (OSError, InputError):
            raise
        except Exception as error:
            raise InputError(_unsendable(self.latest, state, error)) from error

    def _save(self, payload: object, path: Path) -> None:
        reduce = self._reduce

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, value: Any) -> Any:
                return reduce(value) or super().reducer_override(value)

        # Through torch.save, which alone keeps tensors that share memory sharing it.
        module = types.SimpleNamespace(__name__=__name__, Pickler=Pickler)
        with self._by_value, path.open("wb") as file:
            torch.save(payload, file, pickle_module=module, pickle_protocol=tensors.PROTOCOL)

    def _reduce(self, value: Any) -> tuple[Any, ...] | None:
        self.latest = value
        if wrapped := wrappers.reduce(value):
            return wrapped
        if isinstance(value, torch.Tensor):
            return tensors.reduce(value)
        if isinstance(value, type):
            self._note(sys.modules.get(value.__module__))
        elif isinstance(value, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(
            value
        ):
            # It refuses only because plain pickle cannot name its class, which is made on the fly.
            return object.__new__, (type(value),), vars(value)
        elif getattr(type(value), "__getstate__", None) is torch.optim.Optimizer.__getstate__:
            # That drops the hooks and a subclass's attributes. A scheduler wraps `step` in a weak
            # reference, only so as to warn when the two are called out of order.
            own = {k: v for k, v in vars(value).items() if not _is_schedulers_wrapper(k, v)}
            return object.__new__, (type(value),), own
        elif callable(value) and _refuses(value):
            # As Accelerate's wrapper of `forward` does, so that it gets into no checkpoint.
            return object.__new__, (type(value),), vars(value)
        return self.code.reduce(value)

    def _note(self, module: types.ModuleType | None) -> None:
        if module is None or module.__name__ == "__main__":
            return
        if code.is_installed(module):
            self.modules |= set() if is_library(module.__name__) else {module.__name__}
        elif not self.code.is_importable(module):  # noqa: SIM102
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self._by_value.callback(cloudpickle.unregister_pickle_by_value, module)


def _refuses(value: object) -> bool:
    try:
        if has_own_state(value):
            value.__getstate__()
    except pickle.PicklingError:
        return True
    return False


def _is_schedulers_wrapper(name: str, value: object) -> bool:
    return name == "step" and hasattr(value, "_wrapped_by_lr_sched")


def _globals(state: WatchedState, sent: code.CodePickler) -> Iterator[tuple[object, str, Any]]:
    """The globals that the worker's own import would give as they were at first, not as now."""
    for namespace, name in {
        (id(space), name): (space, name) for space, name in state.globals
    }.values():
        module, value = sys.modules.get(namespace.get("__name__", "")), namespace[name]
        if module is None or vars(module) is not namespace or not sent.is_importable(module):
            continue
        if _holds_state(value) or (not code.is_installed(module) and _is_setting(value)):
            yield module, name, value


def _class_attributes(
    state: WatchedState, sent: code.CodePickler
) -> Iterator[tuple[object, str, Any]]:
    classes = (value for _, value in state.objects.values() if isinstance(value, type))
    for cls in dict.fromkeys(base for own in classes for base in own.__mro__):
        module = sys.modules.get(cls.__module__)
        if (
            code.is_installed(module)
            or not sent.is_importable(module)
            or issubclass(cls, enum.Enum)
        ):
            continue
        for name, value in vars(cls).items():
            if not name.startswith("__") and (isinstance(value, _SETTINGS) or _holds_state(value)):
                yield cls, name, value


def _holds_state(value: object) -> bool:
    if isinstance(value, type | types.FunctionType | staticmethod | classmethod):
        return False
    state = WatchedState([(Place("", ""), value)])
    return bool(state.tensors or state.modules)


def _is_setting(value: object) -> bool:
    """Flags, configurations and patched-in functions; but no sentinel, operator or connection."""
    if isinstance(value, (*_SETTINGS, types.FunctionType)):
        return True
    has_fields = bool(getattr(value, "__dict__", None)) and not is_plumbing(value)
    is_data = isinstance(value, set | frozenset | bytes) or type(value).__module__ == "numpy"
    if callable(value) or not (is_container(value) or has_fields or is_data):
        return False
    try:
        cloudpickle.dumps(value)
    except Exception:  # noqa: BLE001 - pickling runs the object's own code; its import makes it anew
        return False
    return True


def _gpu(state: WatchedState) -> int | None:
    gpu = None
    for place, tensor in state.tensors.items():
        device = tensor.device
        if device.type == "cuda" and gpu is None:
            gpu = device.index
        if device.type != "cpu" and (device.type, device.index) != ("cuda", gpu):
            beside = "" if gpu is None else f", and another tensor on cuda:{gpu}"
            raise InputError(
                f"{place.name} is on {device}{beside}. A check runs on the CPU or on one GPU."
            )
    return gpu


def _unsendable(culprit: object, state: WatchedState, error: Exception) -> str:
    kind = type(culprit).__name__
    places = (place for place, tensor in state.tensors.items() if tensor is culprit)
    place = state.objects.get(id(culprit), (next(places, None),))[0]
    what = f"{place.name}, a {kind}," if place else f"a {kind} that the callable reaches"
    return (
        f"{what} cannot be sent to the worker: {error}. Leave it out of what the callable "
        "reaches, or write a case file that makes it."
    )


def _sources(functions: list[types.FunctionType]) -> Iterator[str]:
    for function in functions:
        if not code.is_installed(sys.modules.get(function.__globals__.get("__name__", ""))):
            with contextlib.suppress(OSError, SyntaxError):
                yield textwrap.dedent(inspect.getsource(function.__code__))
