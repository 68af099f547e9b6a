"""Variations of a file, without a compiler."""

import re
import textwrap
from dataclasses import replace

import pytest
import torch

from gradharness.app.generate import generate
from gradharness.collect import variations
from gradharness.collect.cases import read_case, requested
from gradharness.collect.rewriting import Source
from gradharness.core import limits
from gradharness.core.case import FileCase, VariedCase
from gradharness.core.request import Request
from gradharness.core.task import Compare

MODEL = '''\
"""A model with code in every kind of place."""
import torch

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        return v * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2

def initialise(module):
    module.seen = len("a")

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Linear(2, 2)
        self.act = lambda v: v.sin()
        self.reset()
        self.apply(initialise)

    def reset(self):
        self.encoder.reset_parameters()

    def head(self, v):
        return Double.apply(helper(v))

    def forward(self, x):
        with torch.no_grad():
            scale = x.abs()
        hidden = self.act(scale * self.encoder(x))
        return self.head(hidden)

def helper(v):
    return v + 1

def build():
    model = Model()
    return model.train()

def batch():
    return torch.ones(2) * 2

fn = build()

def make_inputs():  # a comment
    return (batch().requires_grad_(),)
'''
INPUTS = "\ndef make_inputs():\n    return ()\n"


def file(source, name="a", is_curated=False):
    return FileCase(name, textwrap.dedent(source), f"/cases/{name}.py", is_curated=is_curated)


def every(source):
    found = variations.of(file(source), limits.VARIATIONS, 0)
    return {case.id.removeprefix("gen/a~"): case for case in found}


def tracked(case):
    """Whether the output is on the tape."""
    return case.load().fn(torch.ones(2, requires_grad=True)).requires_grad


@pytest.fixture(autouse=True)
def _restored_path(monkeypatch):
    monkeypatch.syspath_prepend("")


def test_a_seed_gives_one_list_of_which_a_count_takes_the_start():
    many = variations.of(file(MODEL), 60, 3)
    assert len({case.id for case in many}) == len({case.source for case in many}) == 60
    assert variations.of(file(MODEL), 7, 3) == many[:7] != variations.of(file(MODEL), 7, 4)
    commented = variations.of(file(f"# more\n\n{MODEL}"), 60, 3)
    assert [case.id for case in commented] == [case.id for case in many]


def test_only_the_code_that_fn_runs_is_varied():
    assert list(Source(MODEL).functions) == [
        *("Double.forward", "Double.backward", "Model.__init__.lambda"),
        *("Model.head", "Model.forward", "helper"),
    ]
    assert all(
        case.source.endswith(MODEL[MODEL.index("def batch") :]) for case in every(MODEL).values()
    )


@pytest.mark.parametrize("caller", ["history", "__history__", "make_inputs"])
def test_the_caller_is_left_alone_even_if_fn_names_it(caller):
    source = f"def {caller}(fn):\n    return fn(1) * 2\ndef fn(x):\n    return x * {caller}\n"
    assert list(Source(source).functions) == ["fn"]


@pytest.mark.parametrize(
    ("name", "is_tracked"),
    [
        ("no_grad(Model.forward.1-2)", None),
        ("no_grad(Model.forward.1-4)", False),
        ("no_grad(helper.1)", False),
        ("inference_mode(Model.__init__.lambda)", False),
        ("no_grad(Model.forward.encoder)", False),
        ("no_grad(Double.backward.1)", True),
        ("again.no_grad(Model.forward.3)", True),
        ("no_grad-to-enable_grad(Model.forward)", True),
    ],
)
def test_each_kind_of_edit_does_what_its_id_says(name, is_tracked):
    found = every(MODEL)
    assert name not in found if is_tracked is None else tracked(found[name]) is is_tracked


def test_a_call_in_an_expression_keeps_its_turn_and_leaves_its_arguments_outside():
    source = """
    import torch
    log = []
    def note(name, *_, **__):
        log.append((name, torch.is_grad_enabled()))
    def fn():
        return [note("a"), note("b", note("c"), key=note("d")), False and note("e")]
    """
    (module := every(source)["no_grad(fn.note+2)"].load()).fn()
    assert module.log == [("a", True), ("c", True), ("d", True), ("b", False)]


@pytest.mark.parametrize(
    "source",
    [
        "def fn(x):\n    return x * 2",
        "from __future__ import annotations\nimport torch as t\nfn = lambda x: t.sin(x)",
        "from torch import sin\ndef fn(torch):\n    return sin(torch)\n",
        "import math; fn = (lambda x:\n x * math.pi); import torch\n",
        "if True:\n\tdef fn(é): return é * len('''a\n b''')\n",
        "import torch.nn as nn\nfn = nn.Sequential(nn.Linear(2, 2), nn.Tanh())\n",
    ],
)
def test_a_file_need_not_import_torch_by_that_name_or_hold_the_code(source):
    found = every(source)
    assert {tracked(case) for name, case in found.items() if name.startswith("no_grad")} >= {False}
    assert all(tracked(case) for name, case in found.items() if name.startswith("enable_grad"))
    assert {next(variations.unvaried(case)) for case in found.values()} == {file(source)}


def test_a_library_modules_layers_are_varied_one_by_one():
    source = "from torch import nn\nfn = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))\n"
    model = every(source)["no_grad(fn.layer1of2)"].load().fn
    model(torch.ones(2)).sum().backward()
    assert [layer.weight.grad is None for layer in model] == [True, False]


def test_a_variation_is_isolated_and_timed_as_its_file_is():
    case = replace(file(MODEL), dependencies="abc")
    [varied] = variations.of(case, 1, 0)
    assert (varied.path, varied.dependencies, varied.shares_process) == (case.path, "abc", False)
    assert Request().resources.seconds_for(Compare(varied)) == limits.MODEL_TIMEOUT_SECONDS


def test_ids_are_short_file_names():
    name = "é" * 200
    source = f"def {name}(x):\n    return x * 2\nfn = {name}\n"
    ids = [case.id for case in variations.of(file(source, name), 99, 0)]
    assert len(set(ids)) == len(ids) > 1
    assert all(len(f"{each}.py".encode()) < 255 for each in ids)
    assert all(re.fullmatch(r"[\w.()+-]+", each) for each in every(MODEL))


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("def fn(:\n", "it does not parse: invalid syntax (a.py, line 1)"),
        ("\0", "it does not parse"),
        ("import torch\nfn = torch.sin\n", "fn runs no code of this file"),
        ("def fn(x):\n    return x\n", "fn has nothing that a context could act on"),
        ("def fn(x):\n    return x" + " + x" * 900, "nested too deeply"),
        (MODEL + "#" * variations.LARGEST_FILE, "larger than 128 KiB"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_varied_says_why(source, problem):
    [broken] = variations.of(file(source), 5, 0)
    assert broken.defect.startswith("/cases/a.py: cannot be varied: ")
    assert problem in broken.defect
    assert variations.of(file(source, is_curated=True), 5, 0) == []


def test_generate_writes_the_variations_of_the_files_that_have_some(tmp_path, capsys):
    (folder := tmp_path / "my cases").mkdir()
    (folder / "modèle 1.py").write_bytes(MODEL.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "bare.py").write_text("fn = abs" + INPUTS)
    request = Request((folder,), vary=4, out=tmp_path / "out")
    assert generate(request) == 2
    assert "bare.py: cannot be varied" in capsys.readouterr().err
    written = {read_case(path, "").source for path in request.out.glob("gen/mod*")}
    assert written == {
        case.source for case in requested(request).cases if isinstance(case, VariedCase)
    }
    assert len(written) == 4
