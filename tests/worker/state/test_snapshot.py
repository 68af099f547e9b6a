"""Every value that torch can make is copied, and a change in it is seen."""

import pickle

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from gradharness.core.options import Options
from gradharness.worker.compare.mismatches import mismatches
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe.side import Observation
from gradharness.worker.state.aliases import aliases
from gradharness.worker.state.snapshot import leaves, snapshot
from gradharness.worker.state.spill import Spill
from gradharness.worker.state.walk import Place

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OUTPUT = Place("output", "output")
DTYPES = {
    str(dtype): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
}


def differences(expected, actual):
    def observed(value):
        copies = {p.name: snapshot(p, leaf, Spill(None)) for p, leaf in leaves(OUTPUT, value)}
        return pickle.loads(pickle.dumps(Observation(0, "grad", outputs=copies)))

    found = mismatches(Pair(observed(expected), observed(actual), Options.read({})))
    return [str(mismatch.symptom) for mismatch in found]


def escaped(transform, value):
    kept = []
    transform(lambda tensor: kept.append(tensor * 1) or tensor.sum())(torch.full((2,), value))
    return kept[0]


def jagged_around_an_inference_tensor(value):
    rows = torch.nested.nested_tensor([torch.ones(2, 2), torch.ones(3, 2)], layout=torch.jagged)
    with torch.inference_mode():
        scaled = rows * value
    return scaled.detach()


def nested(depth, value):
    for _ in range(depth):
        value = [value]
    return value


def sparse(value, size=10**9):
    return torch.sparse_coo_tensor([[0, size - 1], [5, 7]], [1.0, value], (size, size))


@pytest.mark.parametrize("name", DTYPES)
def test_any_dtype_is_compared(name):
    one, other = (
        torch.full((16,), byte, dtype=torch.uint8).view(DTYPES[name]) for byte in (0, 122)
    )
    assert differences(other, other.view(torch.uint8).clone().view(DTYPES[name])) == []
    assert differences(one, other) == ["value:wrong"]


@pytest.mark.parametrize(
    "make",
    [
        sparse,
        lambda value: torch.tensor(value).to_sparse(),
        lambda value: sparse(value, 9).to_sparse_csr(),
        lambda value: torch.quantize_per_tensor(torch.tensor([value]), 0.1, 0, torch.qint8),
        lambda value: torch.nested.nested_tensor([torch.ones(2), torch.full((3,), value)]),
        jagged_around_an_inference_tensor,
        lambda value: TwoTensor(torch.ones(2), torch.full((2,), value)),
        lambda value: escaped(torch.func.vmap, value),
        lambda value: escaped(torch.func.grad, value),
        lambda value: torch.tensor([2**62 + int(value)]),
        lambda value: 10**5000 + int(value),
        lambda value: nested(3000, torch.tensor(value)),
    ],
    ids=[
        "coo",
        "sparse scalar",
        "csr",
        "quantized",
        "nested",
        "jagged",
        "subclass",
        "vmap",
        "grad",
        "int64",
        "huge",
        "deep",
    ],
)
def test_any_kind_of_value_is_compared_by_its_contents(make):
    assert differences(make(2.0), make(2.0)) == []
    assert differences(make(2.0), make(3.0)) == ["value:wrong"]


def test_only_tensors_with_an_element_in_common_alias():
    grid = torch.zeros(4, 4)
    parts = {"even": grid[:, ::2], "odd": grid[:, 1::2], "corner": grid[0, 0], "none": grid[:0]}
    assert [set(names) for names in aliases(parts.items())] == [{"even", "corner"}]


def test_a_dtensor_is_compared_by_its_contents(with_fault, tmp_path):
    case = """
        from torch import distributed
        from torch.distributed.tensor import DeviceMesh, DTensor, Replicate
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
        CALLS, mesh = ["grad"], DeviceMesh("cpu", [0])
        def fn(x): return x.cos()
        def make_inputs():
            return (DTensor.from_local(torch.randn(5), mesh, [Replicate()]).requires_grad_(),)
    """
    assert with_fault(case, "").status == "agree"
    assert {m.aspect for m in with_fault(case, "gradients_negated").mismatches} == {"gradient"}


def test_unusual_dtypes_pass_through_a_worker(evaluate):
    case = """
        CALLS = ["grad"]
        DTYPES = [torch.float8_e4m3fn, torch.float8_e5m2, torch.uint16, torch.uint64, torch.chalf]
        kept = [torch.ones(3).to(dtype) for dtype in DTYPES]
        def fn(x, given): return [(x * 9).to(dtype) for dtype in DTYPES], given[0].clone(), kept[1]
        def make_inputs(): return torch.rand(3), [torch.ones(3).to(dtype) for dtype in DTYPES]
    """
    outcome = evaluate(case, "dynamo")
    assert (outcome.status, outcome.uncompared) == ("agree", ()), outcome.detail


def test_an_inference_tensor_whose_data_is_assigned_is_still_compared(evaluate):
    case = """
        CALLS = ["no_grad"]
        def fn(cached):
            cached.data = cached.data * 2
            return cached + 1
        def make_inputs():
            with torch.inference_mode():
                return (torch.ones(2),)
    """
    assert evaluate(case, "eager").status == "agree"
