"""The compiler's settings that are on in this torch, and turning some of them off."""

import contextlib
import importlib
import re
import sys
from collections.abc import Iterator, Sequence

# Private, in 2.6 and later. Each with a module that is loaded only once that compiler has run.
_CONFIGS = {
    "torch._functorch.config": "torch._functorch.aot_autograd",
    "torch._inductor.config": "torch._inductor.graph",
    "torch._export.config": "torch.export._trace",
    "torch._dynamo.config": "torch._dynamo",
}
_LEFT_ON = re.compile(
    # They report or check, and change no result.
    r"(^|[._])(log|logging|debug|progress|report|record|warning|asserts?|error|raise|check)(_|$)"
    r"|^(trace|test_configs)\.|^_test|same_two_models|benchmark|autotune"
    # Without them less is compiled, or nothing.
    r"|^capture_|^trace_numpy$|^enable_trace_|^implicit_fallbacks$|^replay_side_effects$"
    # Without them the compiler fails on its own code, which would cost every sweep a bisection.
    r"|^fake_tensor_(allow_meta|disable_inference_mode)$|^enable_faithful_generator_behavior$"
    # They are for hardware that gradharness does not run on, or a runner sets them itself.
    r"|^(rocm|cutlass|xpu)\.|^freezing$|^triton\.cudagraphs$"
)


def that_are_on(device: str) -> list[str]:
    """Read from the tested torch, so that a pass which it has just gained is among them."""
    return [
        f"{config}.{name}"
        for config, sign in _CONFIGS.items()
        if config in sys.modules and sign in sys.modules
        for name, value in sys.modules[config].get_config_copy().items()
        if value is True and not _LEFT_ON.search(name)
        if device == "cuda" or not name.startswith("triton.")
    ]


@contextlib.contextmanager
def turned_off(names: Sequence[str]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name in names:
            config = next(config for config in _CONFIGS if name.startswith(config))
            key = name.removeprefix(f"{config}.")
            undo.enter_context(importlib.import_module(config).patch(key, False))
        yield
