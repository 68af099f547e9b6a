"""The settings of torch that are in force in the caller, and which of them a worker can have."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from gradharness.core.options import is_setting
from gradharness.core.runner_names import DEVICES
from gradharness.worker.state.modes import has_saved_tensors_hooks

_CONFIGS = (
    "torch._dynamo.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch._export.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)
# A worker has its own folders, processes and logs.
_NOT_THE_PROGRAMS = re.compile(
    r"^_|^trace\.|(remote|dir)_cache|cache_dir|compile_threads|worker_"
    r"|(^|_)log(s|ging)?(_|$)|verbose|repro_"
)
# With torch's own value of each.
_BACKENDS = {
    "mkldnn.enabled": True,
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_accumulation": False,
}
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn")

Switch = tuple[Callable[..., Any], dict[str, Any]]


@dataclass(frozen=True)
class Settings:
    # As TORCH_CONFIG; and those that are set by a call, each with its keywords.
    config: dict[str, Any]
    switches: list[Switch]
    # A sentence for each that a worker will not have.
    lost: list[str]


def in_force() -> Settings:
    changed = dict(_changed())
    lost = [name for name, value in changed.items() if not is_setting(value)]
    config = {name: value for name, value in changed.items() if name not in lost}
    told = [f"{name} was in force, and is not in the check" for name in (*lost, *_uncarried())]
    return Settings(config, list(_switches()), told)


def autocast_dtypes() -> dict[str, torch.dtype]:
    """Of the devices that have it on."""
    return {d: torch.get_autocast_dtype(d) for d in DEVICES if torch.is_autocast_enabled(d)}


def _changed() -> Iterator[tuple[str, Any]]:
    for home in _CONFIGS:
        # Private, in 2.6 and later: nothing public says which settings were changed.
        config: Any = sys.modules.get(home)
        for key, entry in getattr(config, "_config", {}).items():
            if not _NOT_THE_PROGRAMS.search(key) and not config._is_default(key):
                with warnings.catch_warnings(action="ignore"):  # that it is deprecated
                    value = getattr(config, key, entry.default)
                if value != entry.default:  # a compile sets many, and puts them back
                    yield f"{home}.{key}", value
    for name, default in _BACKENDS.items():
        backend, _, key = name.rpartition(".")
        # Torch 2.6 lacks the last.
        if (value := getattr(attrgetter(backend)(torch.backends), key, default)) != default:
            yield f"torch.backends.{name}", value


def _switches() -> Iterator[Switch]:
    if torch.are_deterministic_algorithms_enabled():
        only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
        yield torch.use_deterministic_algorithms, {"mode": True, "warn_only": only_warns}
    for kernel in _ATTENTION:
        if not getattr(torch.backends.cuda, f"{kernel}_sdp_enabled")():
            yield getattr(torch.backends.cuda, f"enable_{kernel}_sdp"), {"enabled": False}
    if torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed():
        yield torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp, {"enabled": True}
    if not torch.backends.mha.get_fastpath_enabled():
        yield torch.backends.mha.set_fastpath_enabled, {"value": False}


def _uncarried() -> Iterator[str]:
    try:
        is_exact = torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # it was set for each backend apart
        is_exact = False
    if not is_exact:
        yield "a lower precision for float32 products"
    if torch.is_anomaly_enabled():
        yield "anomaly detection"
    if has_saved_tensors_hooks():
        yield "a pair of saved-tensor hooks"
    # Private, in 2.6 and later, as are the hooks below: they can be entered, but not listed.
    for mode in (
        *torch.overrides._get_current_function_mode_stack(),
        *_get_current_dispatch_mode_stack(),
    ):
        is_device = type(mode).__name__ == "DeviceContext"
        yield "a default device" if is_device else f"the mode {type(mode).__name__}"
    hooks = torch.nn.modules.module
    if (
        hooks._global_forward_hooks
        or hooks._global_forward_pre_hooks
        or hooks._global_backward_hooks
    ):
        yield "a hook on all modules"
