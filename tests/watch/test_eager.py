"""The copies that eager runs on, and its run in float64. Nothing is compiled."""

import collections
import dataclasses
import types

import pytest
import torch
from torch import nn

from gradharness.watch.eager import in_float64, threads
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.worker.observe import inductor_stream


def copied(*values):
    return SavedCall(Call(abs, values, {})).copy()


def test_tensors_keep_their_flags_and_share_memory_only_with_each_other():
    data, tracked = torch.arange(4000.0), torch.ones(3, requires_grad=True) * 2
    with torch.inference_mode():
        inference = torch.ones(2)
    given = data[1000:1010], data[1005:1015:2], tracked, inference, nn.Parameter(torch.ones(2, 3).T)
    with copied(*given) as copy:
        made = copy.call.args
        for one, other in zip(given, made, strict=True):
            flags = [(type(t), t.stride(), t.requires_grad, t.is_leaf) for t in (one, other)]
            assert (one.equal(other), flags[0]) == (True, flags[1])
        assert made[3].is_inference()
        assert made[0].untyped_storage().nbytes() < 200
        made[0].zero_()
        assert made[1].tolist() == [0, 0, 0, 1011, 1013]
    assert data.equal(torch.arange(4000.0))


def test_containers_keep_their_kind_their_keys_and_their_cycles():
    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str

    weight, loop = torch.ones(1), []
    loop.append(loop)
    state = collections.defaultdict(list, {weight: [1], Key("a"): loop})
    with copied(
        weight, state, Key, collections.deque([1], 1), types.SimpleNamespace(a=loop)
    ) as copy:
        its_weight, its_state, its_key, recent, space = copy.call.args
        assert (its_state[its_weight], its_state["new"], recent.maxlen) == ([1], [], 1)
        assert its_state[its_key("a")] is space.a is space.a[0] is not loop
    assert "new" not in state


def test_an_object_with_a_finaliser_is_never_copied():
    ended = []

    class Handle:
        def __del__(self):
            ended.append(self.name)

    (handle := Handle()).name = "file"

    def use():
        with copied(handle) as copy:
            copy.call.args[0].name  # noqa: B018

    assert threads.attempt(use) == "it uses a Handle, which cannot be copied"
    assert ended == []


def test_an_error_in_a_check_is_only_told():
    assert "ZeroDivisionError" in threads.attempt(lambda: 1 / 0)
    assert threads.attempt(lambda: torch.empty(1 << 50)) == threads.NO_ROOM


@pytest.mark.parametrize("sizes", [(3000, 400, 5), (5, 3000, 400), (400, 5, 3000)])
def test_a_large_product_is_made_in_blocks(sizes):
    rows, inner, columns = sizes
    torch.manual_seed(0)
    bias, left, right = torch.randn(columns), torch.randn(rows, inner), torch.randn(inner, columns)
    made = in_float64.run(torch.ops.aten.addmm.default, "addmm", (), (bias, left, right), {})
    torch.testing.assert_close(
        made, bias.double() + left.double() @ right.double(), rtol=0, atol=1e-11
    )


def test_philox_gives_the_published_words():
    """Those for a key and a counter of zeros."""
    words = inductor_stream._philox(0, torch.zeros(1, dtype=torch.int64))
    assert [int(word) & 0xFFFFFFFF for word in words] == [0x6627E8D5, 0xE169C58D]


def test_inductors_float32_numbers_are_moved_in_the_results_precision():
    with inductor_stream.InductorRandom():
        torch.manual_seed(0)
        plain = torch.randn(64, dtype=torch.float64)
        torch.manual_seed(0)
        assert torch.empty_like(plain).normal_(1.1).equal(plain + 1.1)
