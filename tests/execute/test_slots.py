import pytest

from gradharness.core.limits import CUDA_CONTEXT_BYTES, GIB
from gradharness.execute.slots import share_out


def named(*sizes):
    return {str(index): size * GIB for index, size in enumerate(sizes)}


@pytest.mark.parametrize(
    ("free", "jobs", "gpus"),
    [([80, 80], 4, "0101"), ([26, 13], 8, "010"), ([1, 26], 2, "11"), ([2, 4], 8, "1")],
)
def test_workers_are_spread_over_the_gpus_and_bounded_by_memory(free, jobs, gpus):
    assert "".join(slot.visible for slot in share_out(named(*free), jobs, gib_each=8)) == gpus


@pytest.mark.parametrize("size", [4, 8, 11, 16, 24, 80])
def test_the_shares_leave_room_for_every_context(size):
    slots = share_out(named(size), 16, gib_each=8)
    # The idle workers, the one at work, and the interpreter in which it loads a file.
    contexts = sum(slot.idle_workers + 2 for slot in slots) * CUDA_CONTEXT_BYTES
    assert sum(slot.memory for slot in slots) + contexts <= size * GIB
    assert all(slot.memory >= 8 * GIB for slot in slots) == (size > 8)


@pytest.mark.parametrize(
    ("only", "places"), [(None, [("3", 0), ("GPU-ab", 0)]), (1, [("3,GPU-ab", 1)] * 2)]
)
def test_a_gpu_that_is_asked_for_keeps_its_number(only, places):
    slots = share_out({"3": 40 * GIB, "GPU-ab": 40 * GIB}, 2, 8, only)
    assert [(slot.visible, slot.index) for slot in slots] == places
