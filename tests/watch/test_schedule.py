import itertools

from gradharness.watch import schedule


def due(states, every=0):
    planned = schedule.Schedule(every)
    return {call: reason for call, state in enumerate(states) if (reason := planned.reason(state))}


def test_checks_thin_out_but_never_to_fewer_than_one_in_500():
    calls = list(due(["train"] * 10_000))
    assert calls[:10] == [2**power - 1 for power in range(10)]
    assert max(later - earlier for earlier, later in itertools.pairwise(calls)) == 500


def test_each_state_has_its_own_count_and_each_change_is_checked_once():
    found = due((["train"] * 10 + ["eval"]) * 3)
    assert [call for call in found if call % 11 == 10] == [10, 21]
    assert [call for call, reason in found.items() if reason == schedule.CHANGE_OF_STATE] == [11]


def test_every_adds_to_the_schedule():
    assert list(due(["train"] * 12, every=5)) == [0, 1, 3, 4, 7, 9]


def test_a_check_that_is_owed_is_made_once():
    planned = schedule.Schedule()
    for _ in range(4):
        planned.reason("train")
    planned.owed = schedule.AFTER_NEW_GRAPH
    assert [planned.reason("train") for _ in range(2)] == [schedule.AFTER_NEW_GRAPH, ""]
