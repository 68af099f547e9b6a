"""The contexts that switch autograd on and off."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import Node, Program


@dataclass(frozen=True, kw_only=True)
class Context(Construct):
    """Its phrase is its call, without `torch.`."""

    basic: bool = True
    # The ambient mode that it gives, in which the caller could stand in for it.
    mode: str
    # Whether a call of it switches the mode without being entered.
    switches_when_called: bool = False

    @property
    def code(self) -> str:
        return f"torch.{self.phrase}"

    @property
    def function(self) -> str:
        return self.phrase.partition("(")[0]

    @property
    def turns_on(self) -> bool:
        return self.mode == "grad"

    @property
    def opposite(self) -> Context:
        """The plainest context that switches the other way."""
        return next(other for other in CONTEXTS if other.turns_on != self.turns_on)

    def against(self, *body: Node, **options: Any) -> Program:
        """Called twice, since caches show only then, in the mode that the context switches from."""
        return Program(body, calls=(self.opposite.mode,) * 2, **options)


CONTEXTS = Registry(
    Context("no_grad", "no_grad()", mode="no_grad"),
    Context("enable_grad", "enable_grad()", mode="grad"),
    Context(
        "set_grad_enabled_false",
        "set_grad_enabled(False)",
        mode="no_grad",
        plainer=("no_grad",),
        switches_when_called=True,
    ),
    Context(
        "set_grad_enabled_true",
        "set_grad_enabled(True)",
        mode="grad",
        plainer=("enable_grad",),
        switches_when_called=True,
    ),
    Context(
        "inference_mode",
        "inference_mode()",
        mode="inference",
        plainer=("no_grad",),
    ),
    Context(
        "inference_mode_false",
        "inference_mode(False)",
        mode="grad",
        plainer=("enable_grad",),
    ),
)
