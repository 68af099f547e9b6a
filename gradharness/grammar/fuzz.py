"""Draws programs from the strategies, the same ones for the same seed."""

import contextlib
import random
from typing import Any, ClassVar, NoReturn

from hypothesis import HealthCheck, Phase, given, settings

# Hypothesis documents these two, under this path, as the way to write a backend.
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from gradharness.grammar.printer import to_source
from gradharness.grammar.strategies import programs
from gradharness.grammar.tree import Program


class SeededChoices(PrimitiveProvider):
    """Makes every choice from one seeded stream.

    The default backend mixes in constants from whichever local modules are imported, so its
    cases for a seed would depend on how gradharness was installed and started.
    """

    stream: ClassVar[random.Random] = random.Random()

    def draw_boolean(self, p: float = 0.5) -> bool:
        return self.stream.random() < p

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **_: Any
    ) -> int:
        assert min_value is not None
        assert max_value is not None
        return self.stream.randint(min_value, max_value)

    def _unused(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("the program strategies draw only booleans and bounded integers")

    draw_float = draw_string = draw_bytes = _unused


class _Enough(BaseException):
    """Ends the drawing. Hypothesis would take an `Exception` for a failing test."""


def draw_programs(count: int, seed: int) -> list[Program]:
    """`count` distinct programs. A smaller count gives the start of the same list."""
    AVAILABLE_PROVIDERS["gradharness"] = f"{__name__}.{SeededChoices.__name__}"
    # As text, since Random takes no notice of an integer's sign.
    SeededChoices.stream = random.Random(str(seed))
    drawn: dict[str, Program] = {}

    @settings(
        backend="gradharness",
        max_examples=10 * count + 100,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(wide=True))
    def collect(program: Program) -> None:
        if len(drawn) == count:
            raise _Enough
        drawn.setdefault(to_source(program), program)

    with contextlib.suppress(_Enough):
        collect()
    return list(drawn.values())
