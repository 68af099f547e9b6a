import pytest

from gradharness.core.limits import GIB
from gradharness.execute.slots import share_out


@pytest.mark.parametrize(
    ("free", "jobs", "slots"),
    [
        ([80, 80], 4, [("0", 40), ("1", 40), ("0", 40), ("1", 40)]),
        ([16, 9], 8, [("0", 8), ("1", 9), ("0", 8)]),
        ([1, 24], 2, [("1", 12), ("1", 12)]),
        ([2, 4], 8, [("1", 4)]),
    ],
)
def test_workers_are_spread_over_the_gpus_and_bounded_by_memory(monkeypatch, free, jobs, slots):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    shared = share_out([size * GIB for size in free], jobs, gib_each=8)
    assert [(slot.gpu, slot.memory / GIB) for slot in shared] == slots


def test_only_the_visible_gpus_are_used(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab")
    assert [slot.gpu for slot in share_out([9 * GIB] * 2, 2, 8)] == ["3", "GPU-ab"]
