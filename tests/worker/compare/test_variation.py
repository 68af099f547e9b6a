import torch

from gradharness.core.limits import SAMPLED_CALLS
from gradharness.worker.compare.aspects.variation import unlike
from gradharness.worker.observe.variation import Variation

RTOL = 1.3e-6


def sampled(draw, seed=0):
    variation = Variation()
    torch.manual_seed(seed)
    for _ in range(SAMPLED_CALLS):
        variation.add("outputs", "output", draw())
    return variation.statistics["outputs", "output"]


def dropout(p=0.5):
    return lambda: torch.nn.functional.dropout(torch.linspace(-1, 2, 300), p)


def test_another_stream_is_alike_and_another_rate_is_not():
    assert not any(unlike(sampled(dropout()), sampled(dropout(), s), RTOL) for s in range(1, 6))
    assert unlike(sampled(dropout()), sampled(dropout(0.7)), RTOL)


def test_a_tensor_that_the_draws_do_not_reach_may_round_but_not_be_wrong_or_vary():
    bias = torch.tensor([1.004, -0.7, 0.602, -0.9])
    fixed = sampled(lambda: bias)
    assert not unlike(fixed, sampled(lambda: bias.bfloat16().float()), RTOL)
    assert unlike(fixed, sampled(lambda: bias / 2), RTOL) == "norm"
    assert unlike(fixed, sampled(lambda: bias + torch.randn(4) / 1000), RTOL) == "step"
