"""Spares a compiler work that no result depends on, and that no option turns off.

All of it is private. Where a torch lacks a name, that work is simply done. A repro has none of it.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable

import torch
import torch._dynamo.guards
import torch._dynamo.utils
import torch._functorch.config
from torch._decomp.decompositions_for_rng import PhiloxStateTracker

_CONFIG_LOGS = (
    "_get_dynamo_config_for_logging",
    "_scrubbed_inductor_config_for_logging",
    "_compiler_config_for_logging",
    "_functorch_config_for_logging",
)
OF_INDUCTOR = ("torch._inductor.compile_fx", "sympy.physics.units")
_reset_random_state: Callable[[], None] = PhiloxStateTracker.reset


def skip_bookkeeping() -> None:
    # Dynamo flushes the CPU's cache after each compile, only to log how long guards take. That is
    # a third of the time of a small compile.
    if hasattr(torch._dynamo.guards, "profile_guard_manager"):
        vars(torch._dynamo.guards)["profile_guard_manager"] = lambda *args: 0.0
    # It also writes out every setting as JSON, for metrics that nothing here reads.
    for name in _CONFIG_LOGS:
        if hasattr(torch._dynamo.utils, name):
            vars(torch._dynamo.utils)[name] = lambda: None
    PhiloxStateTracker.reset = staticmethod(_reset_if_used)  # type: ignore[method-assign]
    # The graph caches hash each part of a key once more, for a log that explains a miss.
    if pickler := getattr(
        sys.modules.get("torch._inductor.codecache"), "FxGraphCachePickler", None
    ):
        pickler.debug_lines = lambda *args: []


def import_ahead(*modules: str) -> None:
    """What a compiler imports only once it needs it, and so would in every new child."""
    for module in modules:
        with contextlib.suppress(ImportError):  # not every build has each
            importlib.import_module(module)


def set_up_inductor() -> None:
    """Does what Inductor's first compile in a process does, for a self-test that has none."""
    import_ahead(*OF_INDUCTOR)
    # On a CUDA build, autograd refuses to run in a fork if a compile came before its first run.
    torch.ones((), requires_grad=True).backward()
    view = torch.fx.symbolic_trace(lambda x: (x.t(),))  # it needs no kernel
    with contextlib.suppress(Exception):  # a case that needs Inductor meets the error again
        torch._inductor.compile(view, [torch.ones(2, 2)])
        # That compile has no cache key. The first key hashes all of torch and Triton, for seconds.
        codecache = importlib.import_module("torch._inductor.codecache")
        codecache.torch_key()
        codecache.CacheBase.get_system()


def _reset_if_used() -> None:
    """AOTAutograd makes twelve fake tensors for each graph, which only this setting reads."""
    if torch._functorch.config.functionalize_rng_ops:
        _reset_random_state()
