"""The order of a run's work."""

from gradharness.execute.order import by_coverage, in_turns, pairs_of
from gradharness.grammar.printer import to_case
from gradharness.grammar.tree import MUL, SIN, VIEW, Block, Program


def covered(cases):
    return frozenset().union(*map(pairs_of, cases))


def test_a_case_that_adds_no_pair_waits_for_one_that_does(user_case):
    wide, part, other = (
        to_case(Program(body)) for body in [(Block("no_grad", (MUL, SIN)),), (MUL, SIN), (VIEW,)]
    )
    files = [user_case("z"), user_case("a", "not Python")]
    assert by_coverage([part, files[0], other, wide, files[1]]) == [*files, wide, other, part]


def test_a_prefix_has_every_pair_whatever_order_the_cases_came_in(smoke_cases):
    ordered, half = by_coverage(smoke_cases), len(smoke_cases) * 2 // 3
    assert sorted(case.id for case in ordered) == sorted(case.id for case in smoke_cases)
    assert covered(ordered[:half]) == covered(smoke_cases) != covered(smoke_cases[:half])
    assert by_coverage(smoke_cases[::-1]) == ordered


def test_a_short_queue_does_not_wait_for_a_long_one():
    long, short = list(range(1000)), list("abc")
    mixed = list(in_turns([long, [], short]))
    assert mixed[8:11] == short
    assert mixed[:8] + mixed[11:] == long
