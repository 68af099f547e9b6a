"""Choosing and printing samples, from made-up entries of OpInfo."""

from types import SimpleNamespace

import pytest
import torch

from gradharness.collect.operators import from_listings
from gradharness.worker.process import opinfo

X = torch.tensor([[0.5, -1.5], [2.5, 3.75]])


def sample(first, *args, **kwargs):
    return SimpleNamespace(input=first, args=args, kwargs=kwargs)


def listed(name, *samples, op=None, **more):
    info = {
        "name": name,
        "full_name": name,
        "op": op or getattr(torch, name),
        "supported_dtypes": lambda device: {torch.float32},
        "sample_inputs": lambda *_, **__: iter(samples),
        "error_inputs": lambda device: [],
        "supports_autograd": True,
        "inplace_variant": None,
    }
    with torch.random.fork_rng():
        return opinfo.listing([SimpleNamespace(**info | more)])[name]


@pytest.mark.parametrize(
    ("name", "given", "op", "code"),
    [
        ("sum", sample(X, (0,), keepdim=True), None, "torch.sum({a}, (0,), keepdim=True)"),
        ("cat", sample([X, X]), None, "torch.cat([{a}, x2])"),
        ("max", sample(X, 0), None, "tuple(torch.max({a}, 0))"),
        ("ones_like", sample(X, device="cpu"), None, "torch.ones_like({a})"),
        ("view", sample(X, (4,)), torch.Tensor.view, "{a}.view((4,))"),
        ("mT", sample(X), lambda x: x.mT, "{a}.mT"),
        ("einsum", sample([X], "ii"), lambda x, e: torch.einsum(e, x), 'torch.einsum("ii", [{a}])'),
    ],
)
def test_a_call_is_spelled_so_that_it_gives_what_opinfo_does(name, given, op, code):
    call = listed(name, given, op=op)
    assert (call["code"], call["aliases"]) == (code, name in ("view", "mT"))


@pytest.mark.parametrize(
    ("name", "given", "op", "why"),
    [
        ("sin", sample(X), torch.cos, "cannot be printed"),
        ("sin", sample(X, len), lambda x, _: x.sin(), "cannot be printed"),
        ("rand_like", sample(X), None, "random"),
        ("equal", sample(X, X), None, "no dense tensor"),
        ("zeros_like", sample(X), None, "only zeros"),
        ("log", sample(X), None, "well-conditioned"),
        ("argmax", sample(torch.ones(4)), None, "well-conditioned"),
        ("floor", sample(X * 4), None, "well-conditioned"),
        ("put", sample(X, torch.tensor([1, 1]), X[0]), None, "undefined"),
        ("arange", sample(3), None, "no float32 sample with a tensor"),
    ],
)
def test_an_operator_with_no_fit_sample_is_skipped_with_the_reason(name, given, op, why):
    assert why in listed(name, given, op=op)["skipped"]


def test_the_smallest_sample_that_can_show_a_fault_is_taken_and_a_large_one_is_cropped():
    unfit = sample(X[0].abs()), sample(X)
    call = listed("log", sample(torch.full((20, 20), 2.0)), *unfit, inplace_variant=True)
    assert call["makes"] == {"x": f"torch.tensor({[[2.0] * 3] * 3}, requires_grad=True)"}
    assert (call["in_place"], call["differentiable"]) == ("{a}.log_()", True)


def test_a_printed_case_runs_and_only_a_torch_that_lacks_its_operator_says_so(monkeypatch):
    call = listed("lerp", sample(X, X * 2, weight=0.25), inplace_variant=True)
    cases = from_listings([{"lerp": call}]).cases
    for case in cases:
        loaded = case.load()
        assert loaded.fn(*loaded.make_inputs()) is not None
        assert not opinfo.lacked(case)
    monkeypatch.delattr(torch, "lerp")
    assert "lacks the call of lerp: AttributeError" in opinfo.lacked(cases[0])


def test_each_other_way_to_call_it_and_each_error_input_is_a_case_too():
    def refused(given, text):
        return SimpleNamespace(sample_input=given, error_type=IndexError, error_regex=text)

    errors = [refused(sample(X, 5), "out of range"), refused(sample(X, 0), "it does not raise")]
    samples = sample(X, 0), sample(X * 2, 0), sample(X, 1)
    call = listed("cumsum", *samples, error_inputs=lambda device: errors)
    assert [other["code"][-2] for other in call["others"]] == ["1", "5"]
    *_, last = from_listings([{"cumsum": call}]).cases
    with pytest.raises(IndexError):
        last.load().fn(*last.load().make_inputs())


def test_unwritten_memory_is_skipped_whether_or_not_the_table_says_so():
    said = listed("sin", sample(X), has_nondeterministic_output=True)
    assert "skipped" in said
    assert listed("empty_like", sample(X)) == said
