"""What plain pickling loses arrives in the worker. Each function asserts so where it runs."""

import functools
import importlib
import subprocess
import sys
import textwrap

import pytest
import torch
from hypothesis import given, settings
from torch import nn
from torch.utils import _pytree

import gradharness
from gradharness import strategies

# An assertion that fails in the worker is an eager error, and so a warning here.
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("error:eager itself raises")]


def arrives(fn, *args):
    gradharness.assert_agrees(fn, args, runners=["eager"], calls=["grad", "grad"])


def test_the_check_of_arrival_can_fail():
    def fn(x):
        assert not x.is_leaf

    with pytest.raises(UserWarning, match="AssertionError"):
        arrives(fn, torch.ones(2))


def test_non_leaves_views_inference_tensors_and_hooks():
    leaf, memory = torch.ones(2, 2, requires_grad=True), torch.zeros(4)
    leaf.register_hook(lambda gradient: gradient * 5)
    with torch.inference_mode():
        cached = torch.ones(2)

    def fn(leaf, product, view, cached, whole, part):
        assert not product.is_leaf
        assert view._base is leaf
        assert cached.is_inference()
        assert torch.autograd.grad(leaf.sum(), leaf)[0].tolist() == [[5, 5], [5, 5]]
        whole.add_(1)
        assert part.tolist() == [1, 1]  # in the second call too, whose inputs are new
        return product * view

    arrives(fn, leaf, leaf * 2, leaf.t(), cached, memory, memory[2:])


def test_inputs_that_are_part_of_the_model_stay_so():
    model = nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2))
    optimizer, calls = torch.optim.SGD(model.parameters(), lr=0.1), 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    def fn(bias, given, stepper):
        assert bias is model.bias
        assert given is model
        assert stepper.param_groups[0]["params"][0] is model.bias
        assert count() == calls
        return model(torch.ones(2))

    arrives(fn, model.bias, model, optimizer)


def test_an_optimizer_keeps_its_hooks_and_attributes():
    class Lookahead(torch.optim.SGD):
        def __init__(self, parameters):
            super().__init__(parameters, lr=0.1)
            self.slow = torch.zeros(1)

    optimizer = Lookahead(nn.Linear(2, 2).parameters())
    optimizer.register_step_post_hook(lambda stepped, *_: stepped.slow.fill_(1))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)

    def fn():
        optimizer.slow.zero_()
        optimizer.step()
        scheduler.step()
        assert optimizer.slow.item() == 1

    arrives(fn)
    assert optimizer.slow.item() == 0


def test_an_output_class_that_registers_itself():
    class Registered:
        def __init_subclass__(cls):
            _pytree.register_pytree_node(cls, lambda out: ([], None), lambda *_: cls())

    class Out(Registered):
        pass

    arrives(lambda x: (x, Out()), torch.ones(2))


def test_a_cached_function_and_an_imported_operator(tmp_path, monkeypatch):
    (tmp_path / "my_operators.py").write_text(
        "import torch\n"
        "@torch.library.custom_op('mine::cube', mutates_args=())\n"
        "def cube(x: torch.Tensor) -> torch.Tensor: return x**3\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cube = importlib.import_module("my_operators").cube

    @functools.lru_cache(maxsize=3)
    def mask(size):
        return torch.ones(size)

    def fn(x):
        assert mask(2) is mask(2)
        return cube(x) * mask(2)

    arrives(fn, torch.ones(2))

    @torch.library.custom_op("mine::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    with pytest.raises(ValueError, match="the operator mine::double cannot be sent"):
        arrives(lambda x: double(x), torch.ones(2))


def test_an_imported_module_is_as_the_caller_left_it(tmp_path, monkeypatch):
    text = """
        import torch

        MISSING, FROZEN, teacher = object(), False, torch.nn.Linear(2, 2)
        SKIPPED = set()

        class Step:
            scale = 1

            def __call__(self, x, option=MISSING):
                assert option is MISSING and FROZEN and self.scale == 3 and not teacher.training
                assert teacher.bias.tolist() == [7, 7] and SKIPPED == {"head"}
                return teacher(x)
    """
    (tmp_path / "my_project.py").write_text(textwrap.dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    project = importlib.import_module("my_project")
    project.FROZEN, project.Step.scale, project.SKIPPED = True, 3, {"head"}
    nn.init.constant_(project.teacher.eval().bias, 7)
    arrives(project.Step(), torch.ones(2))


def test_a_notebook_cell_on_the_compilers(tmp_path):
    cell = """
        import dataclasses, torch, gradharness

        @dataclasses.dataclass
        class Out:
            y: torch.Tensor

        torch.export.register_dataclass(Out)
        inner = torch.nn.Linear(2, 2)

        def helper(x):
            return inner(x)

        class Net(torch.nn.Module):
            def forward(self, x):
                with torch.no_grad():
                    return x * 2

        x, once = torch.ones(2), ["grad"]
        step = lambda x: Out(helper(x))
        gradharness.assert_agrees(step, x, runners=["dynamo", "export"], calls=once)
        gradharness.assert_agrees(Net(), x, runners=["script"], calls=once)
    """
    # As IPython does it: the source is in linecache and in no file.
    shell = """
        import linecache, sys
        source = sys.stdin.read()
        linecache.cache["<cell-1>"] = (0, None, source.splitlines(True), "<cell-1>")
        exec(compile(source, "<cell-1>", "exec"))
    """
    command = [sys.executable, "-W", "error:eager itself", "-c", textwrap.dedent(shell)]
    done = subprocess.run(
        command, input=textwrap.dedent(cell), text=True, cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stderr


@settings(max_examples=10, derandomize=True, database=None, deadline=None)
@given(strategies.cases(max_size=4))
def test_a_drawn_case_can_be_checked_or_loaded(case):
    (result,) = gradharness.check(case, runners=["eager"]).results.itertuples()
    assert (result.case, result.status) == (case.id, "agree")
    module = case.load()
    assert set(module.CALLS) <= {"grad", "no_grad", "inference"}
    assert callable(module.fn)
