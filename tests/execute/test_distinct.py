"""Inductor gets each distinct graph, and is spared the programs that bring it none."""

import random
import time
from dataclasses import replace

import pytest

from gradharness.core.result import Outcome, Status, Target
from gradharness.execute.distinct import REPEATED
from gradharness.grammar.printer import to_case
from gradharness.grammar.suites import Suite
from gradharness.grammar.tree import MUL, SIN, Block, Program, Step, decode
from gradharness.report.gaps import gaps

PROGRAMS = [Program((MUL,) * n, calls=("grad",)) for n in range(1, 13)]


def suite_of(programs):
    cases = tuple(map(to_case, programs))
    return Suite(cases, unsampled=frozenset(case.id for case in cases))


def three_graphs(case, runner, fresh):
    return Outcome(Status.AGREE, "", graph_digests=(str(len(decode(case.program).body) % 3),))


def on_inductor(run):
    results = (r for r in run.results.values() if r.target.runner == "inductor")
    return {result.case: result.outcome.graph_digests for result in results}


@pytest.mark.parametrize("runners", [["inductor"], ["aot_eager", "inductor"]])
def test_each_graph_is_run_once_and_the_rest_are_accounted_for(made_up_run, runners):
    run = made_up_run(suite_of(PROGRAMS), runners, three_graphs)
    assert sorted(on_inductor(run).values()) == [("0",), ("1",), ("2",)]
    assert [gap[1:] for gap in gaps(run)] == [("left out", REPEATED, 9)]
    assert len(run.pool.attempts) == len(set(run.pool.attempts))


def test_which_case_ends_first_does_not_decide(made_up_run):
    delays = random.Random(0)

    def uneven(*arguments):
        time.sleep(delays.random() / 100)
        return three_graphs(*arguments)

    alone, together = (
        made_up_run(suite_of(PROGRAMS), ["inductor"], uneven, jobs=n) for n in (1, 6)
    )
    assert on_inductor(alone) == on_inductor(together)


def test_a_resumed_run_picks_and_counts_as_a_whole_one_does(made_up_run):
    arguments = suite_of(PROGRAMS), ["inductor"], three_graphs
    whole, run = made_up_run(*arguments), made_up_run(*arguments, deadline=0)
    assert len(run.not_run) == 11
    for _ in range(2):
        run = made_up_run(*arguments, earlier=run)
        assert (on_inductor(run), gaps(run)) == (on_inductor(whole), gaps(whole))


@pytest.mark.parametrize("digests", [None, ("",)])
def test_a_graph_that_is_not_known_counts_as_new(made_up_run, digests):
    outcome = Outcome(Status.AGREE, "", graph_digests=digests)
    assert len(on_inductor(made_up_run(suite_of(PROGRAMS), ["inductor"], lambda *_: outcome))) == 12


def test_the_same_graph_is_run_again_under_another_history(made_up_run):
    programs = [PROGRAMS[0], replace(PROGRAMS[0], history="retain_graph")]
    assert len(on_inductor(made_up_run(suite_of(programs), ["inductor"], three_graphs))) == 2


def test_dynamo_gives_one_digest_for_two_spellings_and_for_nothing_else(engine):
    def digests(*body, calls=("grad",)):
        case = to_case(Program(body, calls=calls))
        return engine.evaluate(case, Target("aot_eager", "cpu", "here")).graph_digests

    block = digests(Block("no_grad", (MUL,)), SIN)
    assert block == digests(Block("set_grad_enabled_false", (MUL,)), SIN)
    others = [
        digests(MUL, SIN),
        digests(MUL, SIN, calls=("no_grad",)),
        digests(Step("mul", "data"), SIN),
        digests(Step("mul", returned=False), SIN),
        digests(MUL, Step("sin", "x")),
        digests(Step("mul", "y"), Step("add")),
        digests(Step("mul", "x_view"), Step("add")),
    ]
    assert all(len(each) == 1 and all(each) for each in (block, *others))
    assert len({block, *others}) == 1 + len(others)
