"""What screening suspects, with faults planted in the table of decompositions."""

import pytest
import torch

from gradharness.grammar.tree import Operator, Program, Step
from gradharness.worker.grow import screen

X = "torch.tensor([[0.5, 0.1], [0.7, 0.2]]).t().requires_grad_()"
aten = torch.ops.aten


def differences(*codes, x=X, **options):
    steps = (Step("operator", operator=Operator("made up", code, (), ())) for code in codes)
    with torch.random.fork_rng():
        return screen.differences(Program(tuple(steps), calls=("grad",), x=x), **options)


@pytest.mark.parametrize(
    ("operator", "decomposition", "found"),
    [
        (aten.sin.default, lambda x: (x - torch.pi / 2).cos(), []),
        (aten.sin.default, lambda x: x.tan(), ["values"]),
        (aten.cos.default, lambda x: x.tan(), ["values"]),  # which only the gradient shows
        (aten.sin.default, lambda x: (x - torch.pi / 2).cos().contiguous(), ["strides"]),
        (aten.sin.default, lambda x: (x - torch.pi / 2).cos().double(), ["shape or dtype"]),
        (aten.sin.default, lambda x: x.view(3), ["raises"]),
    ],
)
def test_a_decomposition_is_held_to_eager(monkeypatch, operator, decomposition, found):
    monkeypatch.setattr(screen, "_table", lambda: {operator: decomposition})
    assert differences("{a}.sin()") == found


def test_a_check_that_a_decomposition_lacks_is_suspected_only_when_asked_for(monkeypatch):
    refused = "torch.linalg.cholesky(-{a})"
    monkeypatch.setattr(screen, "_table", dict)
    assert differences(refused) == []
    unchecked = {aten._linalg_check_errors.default: lambda *args, **kwargs: None}
    monkeypatch.setattr(screen, "_table", lambda: unchecked)
    (name,) = differences(refused, x=X + ".detach()")
    assert name.startswith(screen.ACCEPTS)
    assert differences(refused, with_refused=False) == []


def test_a_write_that_is_lost_as_it_is_made_pure_is_suspected(monkeypatch):
    write = {"x": X + ".detach()"}
    assert differences("{a}[0]", "{a}.add_(1)", **write) == []
    monkeypatch.setattr(torch.func, "functionalize", lambda fn: lambda x: fn(x.clone()))
    assert differences("{a}[0]", "{a}.add_(1)", **write) == ["values"]


@pytest.mark.parametrize("code", ["torch.rand_like({a})", "{a}.nonzero()", "{a}.view(3)"])
def test_random_numbers_a_graph_break_and_an_error_on_both_sides_are_not_suspected(code):
    assert differences(code) == []
