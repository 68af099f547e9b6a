"""Programs that are grown from torch's operators: what is kept, and how they shrink."""

import pytest
import torch
from gradharness.collect.growing import defined

from gradharness.collect import grown
from gradharness.collect.cases import requested
from gradharness.core.request import Request
from gradharness.core.result import Mismatch, Outcome, Status
from gradharness.grammar.constructs.operands import LAYOUTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import Block, Operator, Program, Step, contexts, decode, encode

X = "torch.tensor([[0.5, 1.0], [1.5, -2.5]])"


def step(code):
    return Step("operator", operator=Operator(code.partition("(")[0][4:], code, (), ()))


def program(*codes, x=X):
    return Program(tuple(map(step, codes)), calls=("grad",), x=x)


@pytest.mark.parametrize(
    ("codes", "x", "is_defined"),
    [
        (["{a}.sin()", "{a}.t()", "{a}.add_(x)"], X + ".requires_grad_()", True),
        (["{a}.argmax()"], X, True),
        (["{a}.mul(0.3)", "{a}.sin()"], X + ".bfloat16()", True),
        (["{a}.floor()"], X, False),
        (["{a}[:1].expand(2, 2)", "{a}.argmax(0)"], X, False),
        (["{a}.sub(1)", "{a}.relu()"], X + ".requires_grad_()", False),
        (["{a}.log()"], X, False),
        (["{a}.add(torch.rand(2))"], X, False),
        (["{a}.view(3)"], X, False),
        (["{a}[1:, 0].copy_(x[:-1, 0])"], "torch.arange(8).view(4, 2)", False),
    ],
)
def test_a_result_that_rests_on_a_tie_a_draw_or_an_overlap_is_not_defined(codes, x, is_defined):
    assert defined.is_defined(program(*codes, x=x)) == is_defined
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_keeps_the_shape_and_is_not_the_plain_one(layout):
    laid = eval(f"torch.ones(2, 3, dtype=torch.complex64){layout}")
    assert laid.shape == (2, 3)
    assert not laid.is_contiguous() or laid.storage_offset() or laid.is_neg() or laid.is_conj()


def test_a_grown_program_shrinks_to_the_operator_and_the_layout_at_fault(made_up_run):
    def outcome(case, runner, fresh):
        is_wrong = ".erf()" in case.source and LAYOUTS["gapped"] in case.source
        found = (Mismatch(0, "grad", "value", "wrong", "output", "1", "2"),) * is_wrong
        return Outcome(Status.MISMATCH if found else Status.AGREE, "", mismatches=found)

    body = (step("{a}.cos()"), Block("no_grad", (step("{a}.erf()"), step("{a}.tan()"))))
    x = X + LAYOUTS["transposed"] + LAYOUTS["gapped"]
    case = to_case(Program(body, calls=("grad",), x=x))
    (finding,) = made_up_run([case], ["export"], outcome).findings
    assert decode(finding.witness.program) == program("{a}.erf()", x=X + LAYOUTS["gapped"])
    assert finding.title == "`erf` gives wrong values"


def interpreter(tmp_path, script):
    (path := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return (str(path),)


def test_a_crash_costs_one_program(tmp_path):
    line = encode(program("{a}.add(NUMBER)")).replace("NUMBER", "'$6'")
    pythons = interpreter(tmp_path, f"echo '{line}' > \"$4\"; kill -SEGV $$")
    sources = [case.source for case in grown.cases(5, 0, pythons)]
    assert [f"add({n})" in source for n, source in zip((0, 2, 4), sources, strict=True)] == [
        True
    ] * 3


def test_an_interpreter_that_cannot_grow_programs_leaves_them_to_the_grammar(tmp_path, capsys):
    pythons = interpreter(tmp_path, "echo OpInfo needs expecttest >&2; exit 1")
    assert len(requested(Request(fuzz=4, pythons=pythons)).cases) == 4
    assert "OpInfo needs expecttest" in capsys.readouterr().err


@pytest.mark.integration
@pytest.mark.slow
def test_a_seed_gives_the_same_programs_which_run_and_mostly_have_a_context():
    cases = grown.cases(40, 1, ())
    assert grown.cases(10, 1, ()) == cases[:10]
    programs = [decode(case.program) for case in cases]
    assert all(map(defined.runs, programs))
    assert sum(bool(contexts(each.body)) for each in programs) > len(programs) / 2
