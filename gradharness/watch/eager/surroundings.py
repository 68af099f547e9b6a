"""What is in force on the program's thread as a call starts, and has to be on eager's too."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from gradharness.core.runner_names import DEVICES
from gradharness.watch.eager import draws
from gradharness.worker.state import modes


@dataclass(frozen=True)
class Surroundings:
    ambient: str
    has_grad: bool
    # For each device, whether autocast is on, and its dtype.
    autocast: dict[str, tuple[bool, torch.dtype]]
    # The default device, if one is set.
    device: torch.device | None
    # The names of the other torch function modes, which eager has to do without.
    function_modes: tuple[str, ...]
    random: draws.RandomStates

    @classmethod
    def now(cls) -> "Surroundings":
        # Private, in 2.6 and later: modes can be entered, but not listed.
        stack = {type(m).__name__: m for m in torch.overrides._get_current_function_mode_stack()}
        default = stack.pop("DeviceContext", None)
        return cls(
            modes.current(),
            torch.is_grad_enabled(),
            {d: (torch.is_autocast_enabled(d), torch.get_autocast_dtype(d)) for d in DEVICES},
            default and default.device,
            tuple(stack),
            draws.states(),
        )

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """For a thread that ends afterwards."""
        for device, (is_on, dtype) in self.autocast.items():
            torch.set_autocast_enabled(device, is_on)
            torch.set_autocast_dtype(device, dtype)
        # All threads share autocast's cache of weights, which is emptied when a depth returns to 0.
        torch.set_autocast_cache_enabled(False)
        torch.autocast_increment_nesting()
        try:
            with (
                torch.inference_mode(self.ambient.startswith("inference")),
                torch.set_grad_enabled(self.has_grad),
                self.device or contextlib.nullcontext(),
            ):
                yield
        finally:
            for device in self.autocast:
                torch.set_autocast_enabled(device, False)
