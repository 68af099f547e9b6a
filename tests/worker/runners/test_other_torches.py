"""What later releases of torch have moved or may take away, done here to this one."""

import sys

import pytest
import torch

from gradharness.core import patches
from gradharness.core.case import FileCase
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.execute.engine import Engine
from gradharness.execute.local import LocalPool
from gradharness.worker.process.selftest import self_test
from gradharness.worker.runners import load
from gradharness.worker.runners.script import Script, Trace

WITHOUT = """
import torch, torch._dynamo
torch.autograd.Function.apply = vars(torch._C._FunctionBase)["apply"]
"""
FUNCTION = """
    CALLS = ["grad"]
    class Steep(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x): return x * 2
        @staticmethod
        def backward(ctx, gradient): return gradient * 5
    def fn(x): return Steep.apply(x)
"""


@pytest.mark.parametrize(("runner", "name"), [(Script, "script"), (Trace, "trace")])
def test_torchscript_is_found_under_its_private_name(monkeypatch, runner, name):
    function = getattr(getattr(torch.jit, f"_{name}"), name)
    assert bool(runner().shims) != hasattr(torch.jit, name)
    monkeypatch.delattr(torch.jit, name, raising=False)
    patch = getattr(patches, f"PRIVATE_{name.upper()}")
    assert (runner().compile, runner().shims) == (function, (patch,))


def test_a_torch_without_torchscript_gets_a_sentence(monkeypatch):
    monkeypatch.delattr(torch.jit, "script", raising=False)
    monkeypatch.setitem(sys.modules, "torch.jit._script", None)
    load.cache_clear()
    said = self_test("script", "cpu", True, None)
    assert said == f"torch {torch.__version__} no longer has TorchScript"


@pytest.mark.integration
def test_thunder_runs_where_apply_is_not_written_in_python(tmp_path, source):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT)
    resources, target = Resources(jobs=1), Target("thunder", "cpu", "here")
    with Engine(resources, LocalPool(resources, {"PYTHONPATH": str(tmp_path)})) as engine:
        engine.add_environments([f"here={sys.executable}"])
        outcome = engine.evaluate(FileCase("case", source(FUNCTION)), target)
        assert (outcome.status, outcome.executors) == ("agree", ("python", "torch")), outcome.detail
        assert patches.PYTHON_APPLY.name in engine.pool.readiness(target).shims
