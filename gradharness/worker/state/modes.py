"""Reads and restores the thread-local state that a call can leave changed."""

import contextlib
from collections.abc import Iterator

import torch

# Private, in 2.6 and later: nothing public steps out of the caller's modes.
from torch.overrides import _pop_mode, _push_mode
from torch.utils._python_dispatch import _disable_current_modes

from gradharness.core.case import AUTOCAST, grad_mode
from gradharness.core.text import headline
from gradharness.worker.state.failure import describe

INFERENCE = "torch.is_inference_mode_enabled()"

_NESTING = "(torch.autocast_increment_nesting(), torch.autocast_decrement_nesting())[1]"
_AUTOCAST_DEVICES = ("cpu", "cuda")


def modes() -> dict[str, bool]:
    """The modes that user code switches, by the expression that reads each."""
    return {
        "torch.is_grad_enabled()": torch.is_grad_enabled(),
        INFERENCE: torch.is_inference_mode_enabled(),
        **{
            f"torch.is_autocast_enabled({device!r})": torch.is_autocast_enabled(device)
            for device in _AUTOCAST_DEVICES
        },
    }


def internals() -> dict[str, str]:
    """The rest of the state that decides how an operator runs, by the expression that reads each.

    The private names are in 2.6 and later; torch has no public view of the dispatcher.
    """
    return {
        "torch._C._dispatch_tls_local_include_set()": str(
            torch._C._dispatch_tls_local_include_set()
        ),
        "torch._C._dispatch_tls_local_exclude_set()": str(
            torch._C._dispatch_tls_local_exclude_set()
        ),
        "torch._C._len_torch_dispatch_stack()": str(torch._C._len_torch_dispatch_stack()),
        "torch._C._len_torch_function_stack()": str(torch._C._len_torch_function_stack()),
        # Autocast keeps its casts of weights until this is back at 0. Only changing it reads it.
        _NESTING: str((torch.autocast_increment_nesting(), torch.autocast_decrement_nesting())[1]),
        "torch.get_default_dtype()": str(torch.get_default_dtype()),
        "torch.is_anomaly_enabled()": str(torch.is_anomaly_enabled()),
        "torch.are_deterministic_algorithms_enabled()": str(
            torch.are_deterministic_algorithms_enabled()
        ),
    }


def changed_internals(before: dict[str, str], modes_before: dict[str, bool]) -> dict[str, str]:
    """The internals that differ from `before`, less what a leaked mode accounts for."""
    leaked = [name for name, on in modes().items() if on != modes_before[name]]
    # Inference mode and autocast are implemented as dispatch keys; grad mode is not.
    moves_keys = any("grad" not in name for name in leaked)
    return {
        name: value
        for name, value in internals().items()
        if value != before[name] and not (moves_keys and ("tls_local" in name or name == _NESTING))
    }


def current() -> str:
    """The ambient mode that is in force."""
    mode = "grad" if torch.is_grad_enabled() else "no_grad"
    mode = "inference" if torch.is_inference_mode_enabled() else mode
    return mode + AUTOCAST * any(map(torch.is_autocast_enabled, _AUTOCAST_DEVICES))


@contextlib.contextmanager
def ambient(mode: str, device: str = "cpu") -> Iterator[None]:
    """Runs the block under an ambient mode, and afterwards undoes whatever modes it leaked."""
    autocast = {device: torch.is_autocast_enabled(device) for device in _AUTOCAST_DEVICES}
    casts = torch.autocast(device) if mode.endswith(AUTOCAST) else contextlib.nullcontext()
    mode = grad_mode(mode)
    try:
        # Entered even to keep inference mode off: leaving it is the only way to end a leaked one.
        with (
            torch.inference_mode(mode == "inference"),
            torch.set_grad_enabled(mode == "grad"),
            casts,
        ):
            yield
    finally:
        for each, enabled in autocast.items():
            torch.set_autocast_enabled(each, enabled)


@contextlib.contextmanager
def lifted() -> Iterator[None]:
    """Outside the caller's dispatch modes and function modes, of which a default device is one."""
    stack = [_pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    try:
        with _disable_current_modes():
            yield
    finally:
        for mode in reversed(stack):
            _push_mode(mode)


def random_state_kept() -> contextlib.AbstractContextManager[None]:
    """That of the CPU and of the GPU in use."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    return torch.random.fork_rng(gpus)


def autograd_fault() -> str:
    """What is wrong with plain autograd in this process, or nothing.

    A failed compile can break the process in ways that no flag shows.
    """
    try:
        x = torch.ones(1, requires_grad=True)
        (x.view(1) * 2 + x.detach()).backward()
        works = x.grad is not None and x.grad.item() == 2
    except Exception as error:  # noqa: BLE001 - any failure here is the compiler's doing
        return headline(describe(error))
    return "" if works else "a wrong gradient"


def in_backward() -> bool:
    # Private, in 2.6 and later, as is the next: nothing public says where a call stands.
    return bool(torch._C._current_graph_task_id() != -1)


def in_transform() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


def has_saved_tensors_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True
