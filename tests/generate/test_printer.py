from hypothesis import given, settings

from gradharness.generate.printer import case_id, to_source
from gradharness.generate.strategies import programs
from gradharness.generate.tree import (
    Block,
    Context,
    Form,
    Op,
    Operand,
    Program,
    Step,
    decode,
    encode,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def test_a_helper_takes_and_returns_only_what_it_needs():
    inner = (Step(Op.MUL, Operand.UNTRACKED, returned=False), Step(Op.ADD), Step(Op.PROBE))
    body = (Block(Context.NO_GRAD, inner, Form.BARE_DECORATOR), Step(Op.VIEW))
    program = Program(body, module=True, calls=("no_grad",))
    assert (
        case_id(program) == "gen/module(bare_decorator.no_grad(_mul_data+add+probe)+view)@no_grad"
    )
    assert (
        to_source(program)
        == """\
import torch

CALLS = ["no_grad"]


@torch.no_grad
def helper(data, x):
    a = data * 2
    b = a + x
    grad_on = torch.is_grad_enabled()
    return b, grad_on


class Model(torch.nn.Module):
    def forward(self, x, data):
        b, grad_on = helper(data, x)
        c = b.t()
        return b, grad_on, c


fn = Model()


def make_inputs():
    x = torch.tensor([[0.1, 0.2], [0.3, 0.4]], requires_grad=True)
    data = torch.tensor([[0.5, 0.6], [0.7, 0.8]])
    return x, data
"""
    )


@seeded
@given(programs())
def test_every_program_runs_when_nothing_is_tracked(program):
    import torch

    namespace = {}
    with torch.no_grad():
        exec(to_source(program).replace("requires_grad=True", ""), namespace)
        try:
            namespace["fn"](*namespace["make_inputs"]())
        except RuntimeError as error:
            # The one thing that eager rejects even of untracked tensors.
            assert "inference tensor" in str(error)  # noqa: PT017


@seeded
@given(programs())
def test_a_program_survives_the_journal(program):
    assert decode(encode(program)) == program


def test_a_long_id_is_cut_and_stays_unique():
    long = (Block(Context.GRAD_OFF, (Step(Op.MUL),)),) * 20
    ids = {case_id(Program((*long, Step(op)))) for op in Op}
    assert len(ids) == len(Op)
    assert max(map(len, ids)) < 140
