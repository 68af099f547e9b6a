"""Makes eager's random operators give the numbers that Inductor's code for the CPU gives.

Inductor takes one seed from torch's generator for each such operator. An element's number is then
Philox 4x32 of that seed and the element's place. It is worked out here with plain operators, since
compiling anything would show in the program's caches.
"""

import functools
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

# Private, in 2.6 and later: nothing public sees operators.
from torch.utils._python_dispatch import TorchDispatchMode

# From "Parallel random numbers: as easy as 1, 2, 3" (Salmon and others, 2011).
_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10
_WORD = 0xFFFFFFFF
_TO_UNIFORM = 4.6566127342e-10
# Elements at a time, which fit in the processor's cache.
_CHUNK = 1 << 16

Numbers = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def is_possible() -> bool:
    """Whether Inductor has compiled or loaded anything."""
    return "torch._inductor.compile_fx" in sys.modules


def is_ambiguous(sizes: Sequence[int], as_inductor: int) -> bool:
    """Whether a generator could end in Inductor's state although the numbers were others.

    `sizes` are those of the random operators' results, and `as_inductor` counts the operators that
    took a seed. Inductor takes all its seeds first, so beside other draws their order is unknown.
    """
    # Two numbers take as much from the generator as one seed does. That also holds for those of
    # an operator such as `exponential_`, which is not known here and for which Inductor takes one.
    return 0 < as_inductor < len(sizes) or any(size <= 2 for size in sizes)


class InductorStream:
    """Serves all the eager runs of one check, which draw the same numbers again and again."""

    def __init__(self) -> None:
        self._masks: dict[object, torch.Tensor] = {}

    def run(self, name: str, args: tuple[Any, ...], own: Callable[[], Any]) -> Any:
        """The result of the operator with that name, or None if Inductor leaves it to eager.

        `own` runs it as it is, which gives a result of the right form.
        """
        if name not in _OPERATORS or any(not t.is_cpu for t in args if isinstance(t, torch.Tensor)):
            return None
        if name == "bernoulli_.float":
            return self._dropout_mask(args[0], 1 - (*args, 0.5)[1])
        if name == "dropout":
            tensor, rate, is_training = args
            if not (is_training and 0 < rate < 1):
                return None
            return tensor * self._dropout_mask(torch.empty_like(tensor), rate) * (1 / (1 - rate))
        state = torch.get_rng_state()
        result = own()
        torch.set_rng_state(state)
        if name == "native_dropout":
            mask = self._dropout_mask(torch.empty_like(args[0]), args[1])
            return (args[0] * mask * (1 / (1 - args[1])), mask.bool()) if args[2] else result
        if not result.is_cpu:
            return result
        numbers = _drawn(result, _seed(), _normal if "randn" in name or "normal" in name else _even)
        numbers = numbers.to(torch.promote_types(numbers.dtype, result.dtype))
        given = [*args[1:], *[0, 1][len(args) - 1 :]]
        if name == "uniform_":
            low, high = given
            numbers = numbers * (high - low) + low
        elif name == "normal_":
            mean, deviation = given
            numbers = numbers * deviation + mean
        return result.copy_(numbers)

    def _dropout_mask(self, like: torch.Tensor, rate: float) -> torch.Tensor:
        if like.element_size() == 2 and _rounds_thresholds():
            rate = torch.tensor(rate, dtype=like.dtype, device="cpu").item()
        key = (seed := _seed()), like.shape, like.stride(), rate
        if key not in self._masks:
            self._masks[key] = _drawn(like, seed, _even) > rate
        return like.copy_(self._masks[key])


class InductorRandom(TorchDispatchMode):
    """A context in which eager code on a CPU draws the random numbers that Inductor would."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._stream, self._as_inductor = InductorStream(), 0
        self._sizes: list[int] = []

    @property
    def is_ambiguous(self) -> bool:
        return is_ambiguous(self._sizes, self._as_inductor)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        own = functools.partial(func, *args, **(kwargs or {}))
        is_random = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        if not is_random or own.keywords.get("generator") is not None:
            return own()
        before = torch.get_rng_state()
        result = self._stream.run(func.__name__.removesuffix(".default"), args, own)
        self._as_inductor += result is not None
        result = own() if result is None else result
        if not before.equal(torch.get_rng_state()):
            self._sizes.append((result[0] if isinstance(result, tuple) else result).numel())
        return result


# Eager's dropout on a CPU fills its mask with the first. In inference mode it is the second.
_OPERATORS = (
    *("bernoulli_.float", "dropout", "native_dropout"),
    *("rand", "rand_like", "randn", "randn_like", "uniform_", "normal_"),
)


def _rounds_thresholds() -> bool:
    """Whether Inductor rounds a number to 16 bits before it compares a tensor of 16 bits with it.

    Private. Torch 2.6 does not, and nothing but the function's own code says so.
    """
    lowering = importlib.import_module("torch._inductor.lowering")
    return "bfloat16" in lowering.promote_constants.__code__.co_names


def _seed() -> int:
    return int(torch.randint(-(2**63), 2**63 - 1, [1], device="cpu")) & _WORD


def _drawn(like: torch.Tensor, seed: int, numbers: Numbers) -> torch.Tensor:
    places = torch.arange(like.numel(), device="cpu").split(_CHUNK)
    flat = torch.cat([numbers(*_philox(seed, chunk)) for chunk in places])
    # Private: before it came, elements were counted by their indices and not as they lie in memory.
    if hasattr(importlib.import_module("torch._inductor.decomposition"), "_rand_like"):
        return flat.as_strided(like.shape, torch.empty_like(like, device="meta").stride())
    return flat.view(like.shape)


def _philox(seed: int, places: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The first two of its four words. A product wraps around in int64, and keeps its bits."""
    a, (b, c, d), key = places, [torch.zeros_like(places)] * 3, (seed, 0)
    for _ in range(_ROUNDS):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a = (second >> 32).bitwise_xor_(b).bitwise_xor_(key[0]).bitwise_and_(_WORD)
        c = (first >> 32).bitwise_xor_(d).bitwise_xor_(key[1]).bitwise_and_(_WORD)
        b, d = second, first
        key = (key[0] + _KEY_STEPS[0]) & _WORD, (key[1] + _KEY_STEPS[1]) & _WORD
    return a, b


def _even(word: torch.Tensor, _: torch.Tensor | None = None) -> torch.Tensor:
    return (word & 0x7FFFFFFF).to(torch.float32) * _TO_UNIFORM


def _normal(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """By Box and Muller."""
    # Rounded from float64, since torch's float32 logarithm is less exact than that of C.
    radius = (-2 * (1 - _even(first)).double().log().float().double()).sqrt()
    return (radius * (2 * math.pi * (1 - _even(second)).double()).cos()).to(torch.float32)
