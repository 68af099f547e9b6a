"""`--fuzz`: its rounds on made-up workers, and its programs on real ones."""

import subprocess
import sys
from dataclasses import replace

import pytest

from gradharness.app.fuzz import Fuzzer
from gradharness.core.request import Request
from gradharness.core.result import Mismatch, Outcome, Status, Target
from gradharness.core.task import Grow
from gradharness.execute.schedule import UNDRAWN
from gradharness.grammar.constructs.operands import LAYOUTS
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import (
    Block,
    Operator,
    Program,
    Step,
    contexts,
    decode,
    encode,
    operators,
)
from gradharness.store.merge import merge

X = "torch.tensor([[0.5, 1.0], [1.5, -2.5]])"
WRONG = Outcome(
    Status.MISMATCH, "", mismatches=(Mismatch(0, "grad", "value", "wrong", "output", "1", "2"),)
)
RIGHT = Outcome(Status.AGREE, "")


def step(name, arguments="", **more):
    return Step("operator", operator=Operator(name, f"{{a}}.{name}({arguments})", (), (), **more))


def made_up(asked, runner, fresh):
    """Every third program has `erf`, which the compiler gets wrong."""
    if not isinstance(asked, Grow):
        return WRONG if ".erf(" in asked.source else RIGHT
    number = int(asked.seed.split()[1])
    program = Program((step("cos" if number % 3 else "erf"),), calls=("grad",), x=f"{X} * {number}")
    return replace(RIGHT, grown=encode(program))


@pytest.fixture
def fuzz(made_up_run):
    """The run, with what its workers were asked to grow in `tasks`."""

    def run(count, outcome=made_up, jobs=1, **more):
        tasks = {}

        def heard(asked, *rest):
            tasks.update({asked.seed: asked} if isinstance(asked, Grow) else {})
            return outcome(asked, *rest)

        deadline = {"deadline": more.pop("deadline")} if "deadline" in more else {}
        done = made_up_run(
            [], ["export"], heard, asked={"fuzz": count} | more, jobs=jobs, **deadline
        )
        done.tasks = tasks
        return done

    return run


def test_the_draws_do_not_depend_on_the_number_of_jobs(fuzz):
    assert fuzz(100).tasks == fuzz(100, jobs=4).tasks


def test_shards_merge_into_the_programs_of_a_whole_run(fuzz):
    shards = [(f"shard {n}", fuzz(20, shard=(n, 2))) for n in (1, 2)]
    whole, merged = fuzz(20), merge(shards)
    assert list(merged.cases) == list(whole.cases)


def test_out_of_time_it_draws_no_more_and_counts_the_rest(fuzz):
    run = fuzz(1_000_000, deadline=0)
    (info,) = run.asked
    assert (len(run.cases), info.left_out) == (25, {UNDRAWN: 1_000_000 - 25})


def test_a_crash_in_eager_costs_one_draw(fuzz):
    def crashing(asked, *rest):
        is_lost = isinstance(asked, Grow) and asked.seed == "0 1"
        return Outcome(Status.CRASH, "killed") if is_lost else made_up(asked, *rest)

    run = fuzz(3, crashing)
    assert (len(run.results), "0 1 1" in run.tasks) == (3, True)


def test_a_grown_program_shrinks_to_the_operator_and_the_layout_at_fault(made_up_run):
    def outcome(case, runner, fresh):
        return WRONG if ".erf()" in case.source and LAYOUTS["gapped"] in case.source else RIGHT

    body = (step("cos"), Block("no_grad", (step("erf"), step("tan"))))
    x = X + LAYOUTS["transposed"] + LAYOUTS["gapped"]
    (finding,) = made_up_run([to_case(Program(body, x=x))], ["export"], outcome).findings
    assert decode(finding.witness.program) == Program(
        (step("erf"),), calls=("grad",), x=X + LAYOUTS["gapped"]
    )


def test_a_fault_in_the_layout_of_a_later_input_is_not_blamed_on_the_operator(made_up_run):
    def outcome(case, runner, fresh):
        return WRONG if LAYOUTS["negated"] in case.source else RIGHT

    def case(name):
        call = Operator(name, f"{{a}}.{name}(x2)", ("x2",), (X + LAYOUTS["negated"],))
        return to_case(Program((Step("operator", operator=call),), calls=("grad",), x=X))

    (finding,) = made_up_run([case("add"), case("mm")], ["export"], outcome).findings
    assert not operators(decode(finding.witness.program).body)


def test_the_statements_that_only_make_an_operand_give_way_to_an_input(made_up_run):
    def outcome(case, runner, fresh):
        return WRONG if ".erf()" in case.source and "half()" in case.source else RIGHT

    body = step("half"), step("erf", operand="torch.ones(2).half()")
    (finding,) = made_up_run([to_case(Program(body, x=X))], ["export"], outcome).findings
    assert [each.name for each in operators(decode(finding.witness.program).body)] == ["erf"]


def test_one_wrong_operator_does_not_hide_behind_another_fault_with_its_symptom(made_up_run):
    def outcome(case, runner, fresh):
        return WRONG if ".erf()" in case.source or ".t()" in case.source else RIGHT

    case = to_case(Program((step("erf"), Step("view", "x")), calls=("grad",)))
    assert len(made_up_run([case], ["export"], outcome).findings) == 2


def test_real_programs_repeat_agree_with_eager_and_mostly_have_a_context(engine, tmp_path):
    eager = Target("eager", "cpu", "here")
    (first,) = Fuzzer(Request(fuzz=25, seed=1)).rounds(engine)
    again = engine.run(Grow("1 7"), eager, fresh=True).grown
    assert again == first[7].program
    outcomes = engine.map(lambda case: engine.evaluate(case, eager), first.values())
    assert {outcome.status for _, outcome in outcomes} <= {Status.AGREE, Status.INCONCLUSIVE}
    programs = [decode(case.program) for case in first.values()]
    assert sum(bool(contexts(each.body)) for each in programs) > len(programs) / 2
    assert len({operator.name for each in programs for operator in operators(each.body)}) > 40
    for number, case in first.items():
        (tmp_path / f"case{number}.py").write_text(case.source)
    ruff = sys.executable, "-m", "ruff", "check", "--isolated", "--select=F82,F401,F811"
    subprocess.run([*ruff, tmp_path], check=True)
