"""The marks of the benchmark of grad-state lines, on a made-up torch."""

import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

TORCH = "class compiler:\n    is_dynamo_compiling = staticmethod(lambda: False)\n"
COMPILER = """\
no_grad = "at the top of a file"


def run(requires_grad):
    print("no_grad", dict(enable_grad=1))
    if requires_grad:
        return missing.grad_fn
    return (
        not requires_grad
        or missing.is_inference
    )
"""
WORKER = """\
import types
from gradharness.worker.process import serve
from torch._dynamo.part import run

for digest in ("first", "second"):
    case = types.SimpleNamespace(digest=digest)
    serve.evaluate(types.SimpleNamespace(case=case, runner="one"), run if digest == "first" else id)
"""


def test_a_line_that_uses_a_name_is_marked_only_if_it_runs(tmp_path, pytestconfig):
    marks = SimpleNamespace(**runpy.run_path(pytestconfig.rootpath / "benchmarks" / "marks.py"))
    root, reached = tmp_path / "torch", tmp_path / "reached"
    (root / "_dynamo").mkdir(parents=True)
    (root / "__init__.py").write_text(TORCH)
    (root / "_dynamo" / "part.py").write_text(COMPILER)
    lines = marks.grad_state_lines(root)
    assert [(line.number, line.function) for line in lines] == [(n, "run") for n in (6, 7, 9, 10)]

    serve = tmp_path / "gradharness" / "worker" / "process" / "serve.py"
    serve.parent.mkdir(parents=True)
    (tmp_path / "gradharness" / "__init__.py").touch()
    serve.write_text("def evaluate(job, call): call(False)")
    marks.install(lines, reached, tmp_path)
    environ = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", WORKER], env=environ, cwd=tmp_path, check=True, timeout=60
    )
    assert marks.read(reached) == {("first", "one"): {0, 2}, ("second", "one"): set()}
