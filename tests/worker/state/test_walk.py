import enum

import pytest
import torch

from gradharness.worker.state.watched import WatchedState


class Part(enum.IntEnum):
    HEAD = 1


@pytest.mark.parametrize("name", ["in", "class", "None", "0", "two words", "ﬁrst", "match"])
def test_a_submodule_of_any_name_has_an_expression(name):
    fn = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False)})
    ((place, tensor),) = WatchedState.of(fn).tensors.items()
    assert place.name == f"fn.{name}.weight"
    assert eval(place.access, {"fn": fn}) is tensor


@pytest.mark.parametrize(
    "key", ["it's", 3, None, 0.5, float("inf"), float("nan"), Part.HEAD, (1, 2)]
)
def test_an_item_under_any_key_has_an_expression(key):
    fn = torch.nn.Module()
    fn.table = {"first": 1, key: torch.ones(1)}
    ((place, tensor),) = WatchedState.of(fn).tensors.items()
    assert eval(place.access, {"fn": fn}) is tensor
