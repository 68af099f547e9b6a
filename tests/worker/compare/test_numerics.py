import pytest
import torch

from gradharness.worker.compare import excerpt
from gradharness.worker.compare.numerics import Judge, Rounding, Tolerance

NAN, INF = float("nan"), float("inf")


def judge(expected, exact, suspect=None, rtol=None, atol=None):
    return Judge(expected, Tolerance.of(expected.dtype, rtol, atol), Rounding(exact), suspect)


def rounded(size, noise=0.004, flips=0, seed=0):
    """A float64 result, and two bfloat16 ones that each have noise and flips of their own."""
    generator = torch.Generator().manual_seed(seed)
    exact = torch.randn(size, generator=generator, dtype=torch.float64)
    sides = [exact + noise * torch.randn(size, generator=generator) for _ in range(2)]
    for side in sides:
        side[torch.randperm(size, generator=generator)[:flips]] += 1
    return exact, *(side.bfloat16() for side in sides)


@pytest.mark.parametrize(
    ("expected", "actual", "exact", "differs"),
    [
        ([NAN, INF], [NAN, INF], [NAN, INF], False),
        ([1.0], [NAN], [1.0], True),
        ([NAN], [1.0], [NAN], True),
        ([INF], [-INF], [INF], True),
        ([INF], [1.0], [INF], True),
        ([NAN], [1.0], [1.0], False),
        ([1.001, 2.0], [0.998, 2.0], [1.0, 2.0], False),
        ([1.001, 2.0], [1.1, 2.0], [1.0, 2.0], True),
        ([1e8, 1.0], [1e8, 1.5], [1e8 + 3, 1.0], True),
        ([0.0], [0.001], [0.0], True),
        ([1e-7, 2e-7], [2e-7, 4e-7], [1e-7, 2e-7], True),
        ([3e-8, 0.0], [-6e-8, 9e-8], [1e-17, 0.0], False),
        ([0.0], [6e-8], [1e-17], False),
        ([1], [2], [1], True),
    ],
)
def test_a_difference_counts_only_beyond_eagers_own_error(expected, actual, exact, differs):
    judged = judge(torch.tensor(expected), torch.tensor(exact, dtype=torch.float64))
    assert (judged.fault(torch.tensor(actual)) is not None) == differs


@pytest.mark.parametrize("size", [500, 100_000])
@pytest.mark.parametrize("flips", [0, 5])
def test_other_rounding_and_other_flips_are_no_fault(size, flips):
    for seed in range(5):
        exact, expected, actual = rounded(size, flips=flips, seed=seed)
        assert judge(expected, exact, actual).fault(actual) is None


@pytest.mark.parametrize("size", [5000, 100_000])
@pytest.mark.parametrize("factor", [-1, 0, 0.9, 1.1])
def test_a_few_flips_do_not_excuse_the_bulk(size, factor):
    exact, expected, actual = rounded(size, flips=5)
    assert judge(expected, exact, actual * factor).fault(actual * factor) is not None


@pytest.mark.parametrize("size", [500, 100_000])
def test_one_wrong_element_is_found_among_noise(size):
    exact, expected, actual = rounded(size)
    actual[321] += 1
    assert judge(expected, exact, actual).fault(actual) == 321


def test_tolerances_of_zero_turn_every_excuse_off():
    exact, expected, _ = rounded(500)
    assert judge(expected, exact).fault(exact.bfloat16()) is None
    assert judge(expected, exact, rtol=0, atol=0).fault(exact.bfloat16()) is not None


def test_the_resolution_is_an_error_that_is_reported_and_a_third_of_it_is_not():
    exact, expected, _ = rounded(5000, flips=5)
    judged = judge(expected, exact)
    resolution = judged.resolution()
    assert resolution <= 0.1
    assert judged.fault(expected * (1 + resolution)) is not None
    assert judged.fault(expected * (1 + resolution / 3)) is None


@pytest.mark.parametrize("factor", [-1, 0, 2])
def test_a_gross_fault_shows_even_amid_noise(factor):
    for seed in range(5):
        exact, expected, actual = rounded(500, noise=0.3, seed=seed)
        judged = judge(expected, exact)
        assert judged.is_noise
        assert judged.fault(actual) is None
        assert judged.fault(actual * factor) is not None


def test_a_small_noisy_tensor_that_is_halved_is_told_from_other_noise():
    for seed in range(10):
        exact, expected, actual = rounded(24, noise=0.2, seed=seed)
        judged = judge(expected, exact)
        assert judged.fault(actual) is None
        assert judged.fault(expected / 2) is not None


def test_nan_throughout_has_no_resolution():
    assert judge(torch.full((3,), NAN), torch.full((3,), NAN)).resolution() is None


def test_mere_noise_has_no_resolution():
    exact, expected, _ = rounded(500, noise=3)
    assert judge(expected, exact).resolution() is None


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tolerances_are_those_of_torch_testing(dtype):
    tolerance = Tolerance.of(dtype, None, None)
    assert (tolerance.rtol, tolerance.atol) == torch.testing._comparison.default_tolerances(dtype)


def test_a_large_tensor_is_shown_from_its_worst_element():
    assert excerpt.show(torch.arange(100.0), 98) == "[98, 99] from element 98 of 100"
