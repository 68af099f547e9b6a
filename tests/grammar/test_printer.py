import subprocess
import sys

from hypothesis import given, settings

from gradharness.grammar import suites
from gradharness.grammar.constructs import STATEMENTS
from gradharness.grammar.naming import case_id
from gradharness.grammar.printer import to_source
from gradharness.grammar.strategies import programs
from gradharness.grammar.tree import (
    Block,
    Program,
    Scope,
    Step,
    decode,
    encode,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def test_a_helper_takes_and_returns_only_what_it_needs():
    inner = (Step("mul", "data", returned=False), Step("add"), Step("probe"))
    body = (Block("no_grad", inner, "bare_decorator"), Step("view"))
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


def test_control_flow_binds_what_is_read_after_it():
    early = Block("no_grad", (Step("mul"), Step("return")), "stored")
    body = (
        Scope("loop", (Step("sin"),)),
        Scope("if_grad", (early,)),
        Step("add"),
    )
    assert """
def fn(x):
    guard = torch.no_grad()
    a = x
    for _ in range(2):
        a = a.sin()
    b = a
    if torch.is_grad_enabled():
        with guard:
            b = a * 2
            if b.numel() > 1:
                return a, b, b
    c = b + x
    return a, b, c
""" in to_source(Program(body))


def test_no_program_has_an_undefined_name_or_a_spare_import(tmp_path):
    for number, case in enumerate(suites.build("standard").cases[::5]):
        (tmp_path / f"case{number}.py").write_text(case.source)
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=F82,F401,F811",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@seeded
@given(programs())
def test_a_program_survives_the_journal(program):
    assert decode(encode(program)) == program


def test_a_long_id_is_cut_and_stays_unique():
    long = (Block("set_grad_enabled_false", (Step("mul"),)),) * 20
    ids = {case_id(Program((*long, Step(op)))) for op in STATEMENTS.names}
    assert len(ids) == len(STATEMENTS.names)
    assert max(map(len, ids)) < 140
