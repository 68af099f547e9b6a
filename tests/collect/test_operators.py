"""The operators suite: its cases, its interpreters, and how its findings fold."""

import json
import sys

import pytest

from gradharness.collect import operators
from gradharness.core.errors import InputError
from gradharness.core.result import Mismatch, Outcome, Status
from gradharness.grammar import tree
from gradharness.grammar.printer import to_source
from gradharness.grammar.tree import decode, steps
from gradharness.report import page, tables, terminal

NAMES = ("cos", "erf", "exp", "tan")


def call(name, **more):
    makes = {"x": "torch.tensor([0.5, 1.5], requires_grad=True)"}
    plain = {"code": f"torch.{name}({{a}})", "makes": makes, "in_place": None, "others": []}
    return plain | {"differentiable": True, "aliases": False} | more


@pytest.fixture
def python(tmp_path):
    """An interpreter that answers with this listing, or with why it has none."""

    def make(name, answer):
        line = f"echo '{json.dumps(answer)}' > \"$4\""
        (path := tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)
        return str(path)

    return make


def test_each_operator_gets_the_placements_that_suit_it_and_the_skipped_are_counted():
    listing = {"cos": call("cos", in_place="{a}.cos_()"), "cos.again": call("cos")}
    listing |= {"argmax": call("argmax", differentiable=False), "empty": {"skipped": "is odd"}}
    suite = operators.from_listings([listing])
    assert [case.id.split("/")[1] for case in suite.cases] == ["argmax", *["cos"] * 4, "cos_"]
    assert suite.skipped == {"the operator is odd: empty": 1}
    assert all(case.imports == {"torch"} for case in suite.cases)


def test_several_interpreters_give_the_union_and_one_that_cannot_list_costs_no_row(python, capsys):
    old = python("old", {"cos": call("cos"), "erf": {"skipped": "is odd"}})
    new = python("new", {"cos": call("sin"), "erf": call("erf")})
    suite = operators.suite([python("bare", "OpInfo needs expecttest"), f"label={old}", new])
    codes = {
        each.code for case in suite.cases for each in tree.operators(decode(case.program).body)
    }
    assert (codes, suite.skipped) == ({"torch.cos({a})", "torch.erf({a})"}, {})
    assert "bare cannot list its operators: OpInfo needs expecttest" in capsys.readouterr().err


def test_with_no_listing_one_broken_case_says_why(python):
    (case,) = operators.suite([python("bare", "OpInfo needs expecttest")]).cases
    assert "OpInfo needs expecttest" in case.defect
    with pytest.raises(InputError, match="not an executable file"):
        operators.suite(["old=/no/such/python"])


@pytest.fixture
def run_with(made_up_run):
    """The suite of `NAMES` on a compiler whose `fault(program)` is a symptom and a message."""

    def run(fault):
        def outcome(case, runner, fresh):
            program = decode(case.program)
            if not (found := fault(program)):
                return Outcome(Status.AGREE, "")
            aspect, kind, message = found
            mismatch = Mismatch(0, program.calls[0], aspect, kind, "output", "", message, "output")
            return Outcome(Status.MISMATCH, "", mismatches=(mismatch,))

        cases = operators.from_listings([{name: call(name) for name in NAMES}]).cases
        return made_up_run(cases, ["export"], outcome)

    return run


def test_a_fault_that_a_plain_program_shows_is_its_finding_and_lists_them(run_with, tmp_path):
    def merges_equal_ops(program):
        ops = [step.op for step in steps(program.body)]
        in_block = ops and getattr(program.body[0], "context", "") == "no_grad"
        return in_block and ops == ops[:1] * 2 and ("requires_grad", "lost", "False")

    run = run_with(merges_equal_ops)
    (finding,) = run.findings
    assert {step.op for step in steps(decode(finding.witness.program).body)} == {"mul"}
    built = tables.build(run)
    assert built.findings["operators"][0] == " ".join(NAMES)
    assert "[4 operators: cos, erf, exp, tan]" in terminal.summary(run, built, tmp_path)
    assert "<dd>cos, erf, exp, tan</dd>" in page.render(run, built, {}, {}, tmp_path)


def test_an_operator_that_is_no_view_is_not_taken_for_one(run_with):
    def fault(program):
        ops = {step.op for step in steps(program.body)}
        return ops & {"view", "operator"} and ("requires_grad", "lost", "False")

    findings = run_with(fault).findings
    assert ["operator" in finding.trigger for finding in findings] == [True] * len(NAMES)


def test_each_operator_that_fails_by_itself_is_a_finding(run_with):
    faults = {
        "cos": ("gradient", "wrong", "1"),
        "erf": ("gradient", "wrong", "2"),
        "exp": ("exception", "raises:KeyError", "KeyError: 'exp'"),
    }
    run = run_with(lambda p: next((faults.get(o.name) for o in tree.operators(p.body)), None))
    assert sorted(tables.build(run).findings["operators"]) == ["cos", "erf", "exp"]


def test_a_stored_program_with_one_operator_for_all_its_statements_prints_as_it_did():
    stored = (
        '{"body":[{"op":"operator","operand":"last","returned":true},{"op":"sin"}],"calls":["grad"],'
        '"operator":{"name":"cos","code":"{a}.cos()","inputs":["x"],"makes":["torch.ones(2)"]}}'
    )
    assert "    a = x.cos()\n    b = a.sin()\n" in to_source(decode(stored))


@pytest.mark.integration
def test_a_torch_without_the_requirements_names_them(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['expecttest'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (case,) = operators.suite([sys.executable]).cases
    assert "OpInfo needs expecttest. Run `pip install expecttest`" in case.defect


@pytest.mark.slow
def test_eager_agrees_on_this_torchs_operators(cli, tmp_path):
    arguments = "run", "--suite", "operators", "--runner", "eager"
    done = cli(tmp_path, *arguments, XDG_CACHE_HOME=str(tmp_path))
    assert done.code == 0, done.output
    results = done.table("results")
    assert (len(results) > 2000, set(results["status"])) == (True, {"agree"})
    assert "left out: the operator has undefined output" in done.output
