"""Which grown programs are kept, and how their inputs and changing values are printed."""

import faulthandler
import sys
from dataclasses import replace

import pytest
import torch

from gradharness.grammar.constructs.operands import LAYOUTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Operator, Program, Step
from gradharness.worker.grow import defined
from gradharness.worker.grow.inputs import resembling

X = "torch.tensor([[0.5, 1.0], [1.5, -2.5]])"


def program(*codes, x=X):
    steps = (Step("operator", operator=Operator("made up", code, (), ())) for code in codes)
    return Program(tuple(steps), calls=("grad",), x=x)


@pytest.mark.parametrize(
    ("codes", "x", "is_defined"),
    [
        (["{a}.sin()", "{a}.t()", "{a}.add_(x)"], X + ".requires_grad_()", True),
        (["{a}.argmax()"], X, True),
        (["{a}.mul(0.3)", "{a}.sin()"], X + ".bfloat16()", True),
        (["{a}.add(torch.rand(2))"], X, True),
        (["{a}.floor()"], X, False),
        (["{a}[:1].expand(2, 2)", "{a}.argmax(0)"], X, False),
        (["{a}.sub(1)", "{a}.relu()"], X + ".requires_grad_()", False),
        (["{a}.log()"], X, False),
        (["{a}.view(3)"], X, False),
        (["{a}.unbind()"] * 2, X, False),
        (["{a}.sin()", "torch.sum(x, 0, out={a})"], X, False),
        (["{a}[1:, 0].copy_(x[:-1, 0])"], "torch.arange(8).view(4, 2)", False),
        (["{a}.expand(3, 2, 2)", "{a}.fill_(1)"], X, True),
        (["{a}.as_strided((2, 2), (1, 1))", "{a}.mul_(3)"], X, False),
        (["{a}.sum(0)"], "torch.ones(0, 2)", True),
        (["{a}[2:]"], X, False),
        (["{a}.exp()"], X + ".sqrt()", True),
        (["{a}.exp()"], X + ".sqrt().requires_grad_()", False),
        (["{a}.add(0.2).int()"], X, True),
        (["{a}.add(0.2).int()"], X + ".sqrt()", False),
        (["{a}.add(0.2).byte()"], X, False),
        (["{a}.resize_(3)"], "torch.arange(4)", True),
        (["{a}.resize_(5)", "{a}.mul(0)"], "torch.arange(4)", False),
    ],
)
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_a_result_that_rests_on_a_tie_a_kink_or_an_overlap_is_not_defined(codes, x, is_defined):
    with torch.random.fork_rng():
        assert defined.is_defined(program(*codes, x=x)) == is_defined
    assert torch.is_grad_enabled()


def test_a_tensor_subclass_gets_no_noisy_copy_which_would_deadlock():
    jagged = Program((Step("sin", "jagged"),), calls=("grad",))
    # A thread that waits for one of torch's locks cannot be interrupted.
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    try:
        assert defined.is_defined(jagged)
    finally:
        faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_keeps_the_values_and_is_not_the_plain_one(layout):
    plain = torch.arange(6).view(2, 3).to(torch.complex64)
    laid = eval(f"plain{layout}")
    assert laid.equal(plain)
    assert not laid.is_contiguous() or laid.storage_offset() or laid.is_neg() or laid.is_conj()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8, torch.int64])
def test_a_stand_in_has_the_shape_the_dtype_and_the_range(dtype):
    tensor = torch.tensor([[2, 9, 4], [3, 5, 7]]).to(dtype).requires_grad_(dtype.is_floating_point)
    made = eval(resembling(tensor + 0))
    assert (made.shape, made.dtype, made.is_leaf) == ((2, 3), dtype, not tensor.requires_grad)
    assert 2 <= made.min() < made.max() <= 9


@pytest.mark.parametrize("holder", ["k2", "self.k2", 'OPTIONS["k2"]'])
def test_a_value_changes_between_calls_as_an_argument_an_attribute_or_a_global(holder):
    scaled = Operator("mul", "{a} * {value}", (), (), values=("2", "3"), holder=holder)

    def sums(operator):
        case = to_case(Program((Step("operator", operator=operator),), x=X)).load()
        given = (lambda _: case.make_inputs()) if not operator.varies else case.make_inputs
        return [float(case.fn(*given(call)).sum()) for call in range(3)]

    assert sums(scaled) == [1, 1.5, 1]
    assert sums(replace(scaled, values=("3",))) == [1.5] * 3
