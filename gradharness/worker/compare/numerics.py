"""Decides whether two tensors differ by more than rounding, and how small a fault it would see.

A compiler may round in another order than eager, so its error against a float64 run is held to
eager's own. Two tests are needed. One ranks the elements by error, and sees anything from one wrong
element to a wrong bulk. The other takes the slope, and sees a scaling that each element's noise
would hide.
"""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

# (rtol, atol), as documented for torch.testing.assert_close.
_TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
    torch.complex32: (1e-3, 1e-5),
    torch.complex64: (1.3e-6, 1e-5),
    torch.complex128: (1e-7, 1e-7),
}
# An error counts if it is this many times eager's. Right compilers reach 2.7.
_CLEARLY = 4.0
# Below a relative error of `_SLIGHT` it takes `_SURELY` times, since a few samples can all be lucky
# and so little is at stake. Right compilers' slopes in bfloat16 are off by up to 0.032.
_SURELY, _SLIGHT = 16.0, 0.05
# A tensor is noise if eager's own error is this share of its norm. Below the second share, that may
# be a few flips in a tensor that still says something.
_NOISE, _MOSTLY_NOISE = 0.1, 0.5
# Errors above this come from 16-bit arithmetic.
_COARSE = 1e-4
# A larger tensor is judged on about this many of its elements, and on its worst ones.
_SAMPLE, _WORST = 1 << 15, 64
_RESOLUTIONS = [m * 10.0**e for e in range(-16, 0) for m in (1, 1.5, 2, 3, 4, 5, 6, 7, 8)] + [1.0]


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    # Whether atol is the dtype's, and so is lowered for a tensor that is small throughout.
    scales: bool = False
    # False if the case asks for the very same numbers.
    excuses: bool = True

    @classmethod
    def of(cls, dtype: torch.dtype, rtol: float | None, atol: float | None) -> "Tolerance":
        if rtol == atol == 0 or not (dtype.is_floating_point or dtype.is_complex):
            return cls(0.0, 0.0, excuses=False)
        # An 8-bit float may round to either neighbour.
        default = _TOLERANCES.get(dtype) or (torch.finfo(dtype).eps, 1e-5)
        rtol = default[0] if rtol is None else rtol
        return cls(rtol, default[1], scales=True) if atol is None else cls(rtol, atol)


@dataclass(frozen=True)
class Rounding:
    """What is known of eager's own error in one tensor."""

    # The result in float64.
    exact: torch.Tensor | None = None
    # More samples of the error, each as a result and what it would be without rounding.
    samples: Sequence[tuple[torch.Tensor, torch.Tensor]] = ()
    # Results for inputs that were moved by as much as 16 bits round.
    moved: Sequence[torch.Tensor] = ()
    # Whether the call's outputs are eager's bit for bit, so that no ReLU or rounding has flipped.
    alike: bool = False


class Judge:
    """Of one eager tensor. `suspect` is the one that it will be asked about, if that is known."""

    def __init__(
        self,
        expected: torch.Tensor,
        tolerance: Tolerance,
        rounding: Rounding,
        suspect: torch.Tensor | None = None,
    ) -> None:
        exact = expected if rounding.exact is None else rounding.exact
        pairs = [*[(expected, exact)] * (rounding.exact is not None), *rounding.samples]
        worst = [] if suspect is None else [(suspect, expected), *pairs]
        self._index, self._bulk = _elements(expected, worst)
        self._original = expected
        self._want, true = self._take(expected), self._take(exact)
        self._true, self._finite = true, true.isfinite() & self._want.isfinite()
        self._x = x = true.where(self._finite, 0)
        errors = [(self._take(got) - self._take(aim)).nan_to_num_(0, 0, 0) for got, aim in pairs]
        self._errors = torch.stack(errors or [torch.zeros_like(x)])
        self._moves = [(self._take(got) - x).nan_to_num_(0, 0, 0).abs_() for got in rounding.moved]
        self._alike = rounding.alike
        norm = float(x[: self._bulk].norm())
        error = float(self._errors[:, : self._bulk].norm()) / len(self._errors) ** 0.5
        self.noise = error / norm if norm else math.inf
        # The gradients of a mean over a large tensor all lie below atol.
        scaled = tolerance.scales and pairs and self.noise < _NOISE
        size = min(1.0, float(x.abs().max())) if scaled else 1.0
        self._tolerance = replace(tolerance, atol=tolerance.atol * size)

    @property
    def is_noise(self) -> bool:
        return self.noise >= _NOISE and self._tolerance.excuses

    def fault(self, actual: torch.Tensor) -> int | None:
        """The place in the flattened tensor of the worst element, if they differ."""
        worst = self._worst(self._take(actual))
        if worst is None:
            return None
        worst //= 2 if actual.is_complex() else 1
        return worst if self._index is None else int(self._index[worst])

    def is_outside_tolerance(self, actual: torch.Tensor) -> bool:
        return bool(_outside(self._want, self._take(actual), self._tolerance).any())

    def is_gross(self, actual: torch.Tensor) -> bool:
        """Whether it is so far off that more samples of the noise would change nothing."""
        error = (self._take(actual) - self._x).where(self._finite, 0).norm() / self._x.norm()
        return self.noise < 0.02 and not error < 0.25

    def resolution(self, least: float = 0.0) -> float | None:
        """The smallest relative error of the whole that it reports, if that is above `least`.

        None if a zeroed copy would pass, or if nothing in it is a finite number.
        """

        def reports(error: float) -> bool:
            copies = (self._want * (1 + sign * error) for sign in (-1, 1))
            return all(self._worst(self._as_stored(copy)) is not None for copy in copies)

        if not self._finite.any():
            return None
        if least and reports(least):
            return least
        if self._worst(torch.zeros_like(self._want)) is None:
            return None
        start = bisect.bisect_right(_RESOLUTIONS, least)
        found = bisect.bisect_left(_RESOLUTIONS, True, start, key=reports)
        return float(f"{_RESOLUTIONS[min(found, len(_RESOLUTIONS) - 1)]:.2g}")

    def _worst(self, got: torch.Tensor) -> int | None:
        outside = _outside(self._want, got, self._tolerance)
        if self._tolerance.excuses and outside.any():
            outside &= _outside(self._true, got, self._tolerance)
        if not outside.any():
            return None
        error = (got - self._x).where(outside, 0)
        broken = outside & ~(self._finite & got.isfinite())
        if broken.any():
            return int(broken.to(torch.uint8).argmax())
        if not self._tolerance.excuses:
            return int((got - self._want).where(outside, 0).abs().argmax())
        worst = self._by_rank(error.abs())
        return int(error.abs().argmax()) if worst is None and self._is_scaled(got, error) else worst

    def _by_rank(self, error: torch.Tensor) -> int | None:
        """The n-th largest error is held to eager's (n/4)-th, so a few flips excuse only a few."""
        own, scale = self._bounds
        excess = error.where(error > own, 0) / scale
        # The largest error alone settles most, and then nothing has to be sorted.
        count, worst = int(excess.count_nonzero()), int(excess.argmax())
        if not count:
            return None
        if excess[worst] > self._allowed_by_rank(1)[0]:
            return worst
        return worst if (excess.topk(count).values > self._allowed_by_rank(count)).any() else None

    @functools.cached_property
    def _bounds(self) -> tuple[torch.Tensor, torch.Tensor]:
        """For each element, the error that eager's own excuses, and the scale of its errors."""
        # Rounding error grows with an element's own size and, where terms cancel, with the
        # tensor's typical size.
        sizes = self._x.abs()
        typical = sizes[: self._bulk][sizes[: self._bulk] > 0]
        own = self._errors.abs().amax(0) * _CLEARLY
        if self._moves and self.noise > _COARSE and not self._alike:
            own = own.maximum(torch.stack(self._moves).amax(0) * 2)
        return own, sizes + (float(typical.median()) if len(typical) else 1.0)

    def _allowed_by_rank(self, count: int) -> torch.Tensor:
        """For that many of the largest errors, in falling order."""
        noise = self._errors.abs() / self._bounds[1]
        nonzero = int(noise.count_nonzero(1).max()) if self._alike else 0
        needed = max((count + 3) // 4, nonzero // 8 + 1)
        levels = noise.topk(needed).values.square().mean(0).sqrt()
        if nonzero:
            levels = levels.clamp(max=_SURELY * float(levels[nonzero // 8]))
        levels = levels[torch.arange(count) // 4]
        return _allowed(levels * (_SURELY / _CLEARLY) if self._is_loose else levels)

    def _is_scaled(self, got: torch.Tensor, error: torch.Tensor) -> bool:
        """Whether the slope lies off the span from the float64 result's to eager's."""
        if self.noise >= 1:
            return False
        if self._moves and self.noise > _COARSE and not self._alike:
            # An element that jumps when the inputs barely move may have jumped here too.
            moves = torch.stack(self._moves).amax(0)
            error = error.where((moves < _SURELY * moves.median()) | (error.abs() > 2 * moves), 0)
        x = self._x[: self._bulk]
        weights = x / x.square().sum()
        errors, slope = self._errors[:, : self._bulk], float(error[: self._bulk] @ weights)
        slopes = errors @ weights
        # As the samples show it, and as it would be if each element erred on its own.
        spread = max(slopes.square().mean(), (errors * weights).square().sum(1).mean()).sqrt()
        off = max(min(0, float(slopes[0])) - slope, slope - max(0, float(slopes[0])))
        loose = self._is_loose and not self._is_multiple(got)
        return off > float(spread * _SURELY if loose else _allowed(spread))

    @property
    def _is_loose(self) -> bool:
        """Flips that both sides share are noise against float64, and none between the two."""
        return self.is_noise and not (self._alike and self.noise < _MOSTLY_NOISE)

    def _is_multiple(self, got: torch.Tensor) -> bool:
        """Whether it differs from eager's along eager's own direction, as noise does not."""
        want, gap = (t.where(self._finite, 0)[: self._bulk] for t in (self._want, got - self._want))
        along = float(want @ gap / (want.norm() * gap.norm()))
        return self.noise < _MOSTLY_NOISE and want.count_nonzero().item() >= 8 and abs(along) > 0.95

    def _take(self, tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.reshape(-1)
        flat = flat if self._index is None else flat[self._index]
        if self._original.is_complex():
            return torch.view_as_real(flat.to(torch.complex128)).reshape(-1)
        return flat.to(torch.float64)

    def _as_stored(self, numbers: torch.Tensor) -> torch.Tensor:
        return numbers.to(
            self._original.real.dtype if self._original.is_complex() else self._original.dtype
        ).double()


def _allowed(noise: torch.Tensor) -> torch.Tensor:
    return (noise * _SURELY).clamp(max=_SLIGHT).maximum(noise * _CLEARLY)


def _outside(want: torch.Tensor, got: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """NaN equals NaN."""
    return ~torch.isclose(got, want, tolerance.rtol, tolerance.atol, equal_nan=True)


def _elements(
    expected: torch.Tensor, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]
) -> tuple[torch.Tensor | None, int | None]:
    """Of a large tensor: a fair sample and then where each pair differs most; the sample's length.

    The float64 temporaries of a whole embedding table would take gigabytes.
    """
    if expected.numel() <= _SAMPLE:
        return None, None
    # Among those that are not zero, as nearly all of an embedding's gradient is.
    step = int(expected.count_nonzero()) // _SAMPLE | 1
    fair = torch.cat([start + _every_nonzero(part, step) for start, (part,) in _chunks(expected)])
    fair = fair if len(fair) else torch.arange(_WORST)
    typical = float(expected.reshape(-1)[fair].abs().nan_to_num(0, 0).median()) or 1.0
    worst = [fair[:0]]
    for one, other in pairs:
        found = []
        for start, (a, b) in _chunks(one, other):
            a, b = (part.to(torch.promote_types(b.dtype, torch.float32)) for part in (a, b))
            error = (a - b).abs().div_(b.abs().add_(typical))
            if not error.amax().isfinite():
                error.nan_to_num_(math.inf).masked_fill_((a == b) | (a.isnan() & b.isnan()), 0)
            sizes, places = _largest(error)
            found.append((sizes, places + start))
        sizes, places = map(torch.cat, zip(*found, strict=True))
        worst.append(places[sizes.topk(_WORST).indices])
    extra = torch.cat(worst).unique()
    bulk = len(fair) * (2 if expected.is_complex() else 1)
    return torch.cat([fair, extra[~torch.isin(extra, fair)]]), bulk


def _every_nonzero(part: torch.Tensor, step: int) -> torch.Tensor:
    is_dense = part.count_nonzero() == len(part)
    return torch.arange(0, len(part), step) if is_dense else part.nonzero()[::step, 0]


def _largest(errors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """As `topk`, but several times faster: they all lie in the rows whose maxima are largest."""
    if len(errors) % _WORST or len(errors) <= _WORST**2:
        return errors.topk(min(_WORST, len(errors)))
    rows = errors.view(-1, _WORST).amax(1).topk(_WORST).indices
    places = (rows[:, None] * _WORST + torch.arange(_WORST)).view(-1)
    sizes, among = errors[places].topk(_WORST)
    return sizes, places[among]


def _chunks(*tensors: torch.Tensor) -> Iterator[tuple[int, tuple[torch.Tensor, ...]]]:
    size = _SAMPLE * 8
    parts = zip(*(tensor.reshape(-1).split(size) for tensor in tensors), strict=True)
    return ((number * size, chunk) for number, chunk in enumerate(parts))
