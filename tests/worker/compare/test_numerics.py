import pytest
import torch

from gradharness.worker.compare import numerics

FLOAT32 = numerics.Tolerance.of(torch.float32, None, None)
NAN, INF = float("nan"), float("inf")


def counts(expected, actual, exact):
    expected, actual = torch.tensor(expected), torch.tensor(actual)
    exact = torch.tensor(exact, dtype=torch.float64)
    return bool(numerics.differing(expected, actual, FLOAT32, lambda: exact).any())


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
    assert counts(expected, actual, exact) == differs


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_tolerances_are_those_of_torch_testing(dtype):
    tolerance = numerics.Tolerance.of(dtype, None, None)
    assert (tolerance.rtol, tolerance.atol) == torch.testing._comparison.default_tolerances(dtype)


def test_a_large_tensor_is_shown_from_its_first_difference():
    tensor = torch.arange(100.0)
    assert numerics.show(tensor, tensor > 97) == "[98, 99] from element 98 of 100"
