import dataclasses
import math

import torch
from torch import nn
from torch.nn import functional

from gradharness.core.case import FileCase
from gradharness.core.options import Options
from gradharness.worker.narrow.standalone import standalone

GAIN = 3


@dataclasses.dataclass
class Config:
    width: int
    unread: object


def squashed(x: "Undefined"):  # noqa: F821
    return functional.relu(x) * GAIN / math.pi


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config, self.layers = config, nn.Sequential(nn.Identity(), nn.Dropout(0.5).eval())
        self.weight = nn.Parameter(torch.tensor([1.5, -2.0]))
        self.register_buffer("count", torch.tensor(7))

    def forward(self, x, *, shift):
        return self.scaled(self.layers(x)) + shift + self.count

    def scaled(self, x):
        return squashed(x * self.weight) * self.config.width

    def never_called(self):
        return Config


def written(fn, *args, **kwargs):
    return standalone(fn, args, kwargs, Options.read({}))


def test_a_module_is_written_with_only_the_code_that_it_runs():
    block, x = Block(Config(5, iter([]))), torch.tensor([2.0, -1.0], requires_grad=True)
    text = written(block, x, shift=0.25)
    assert not any(word in text for word in ("never_called", "__init__(self", "Config", "tests"))
    case = FileCase("alone", text).load()
    inputs = case.make_inputs()
    assert inputs.args[0].requires_grad
    assert case.fn(*inputs.args, **inputs.kwargs).equal(block(x, shift=0.25))


def test_a_closure_and_large_inputs_keep_their_forms():
    embedding = nn.Embedding(10, 4).requires_grad_(False).double()
    case = FileCase("alone", written(lambda t: embedding(t), torch.randint(10, (6, 5)))).load()
    out = case.fn(*case.make_inputs())
    assert (out.shape, out.dtype, out.requires_grad) == ((6, 5, 4), torch.float64, False)


def test_what_cannot_be_written_gives_nothing():
    assert written(squashed, torch.ones(2).to_sparse()) == ""
