"""The models suite in three precisions and with any seed, judged without compiling each anew.

The comparison is the workers' own. But both sides run in the benchmark's process, and dynamo keeps
its graphs from one seed or fault to the next, which makes thousands of results a matter of minutes.
"""

import argparse
import ast
import contextlib
import functools
import importlib.util
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from types import CodeType, ModuleType, SimpleNamespace
from unittest import mock

import torch

from gradharness.collect.cases import collect
from gradharness.core.case import Case, FileCase
from gradharness.core.result import Outcome
from gradharness.execute.local import cores
from gradharness.worker import runners
from gradharness.worker.compare.build import Job, builds_of
from gradharness.worker.compare.verdict import settle
from gradharness.worker.observe.side import Side, Transcript
from gradharness.worker.process.isolated import observe_here
from gradharness.worker.process.settings import configure

PRECISIONS = ("float32", "bfloat16", "autocast")

_OPENING = """
torch.manual_seed(SEED)
torch.set_default_dtype(torch.{dtype})
"""
_ENDING = """

torch.set_default_dtype(torch.float32)
plain_inputs = make_inputs


def make_inputs(call):
    torch.manual_seed(SEED * 1000 + call + 1)
    torch.set_default_dtype(torch.{dtype})
    inputs = plain_inputs()
    torch.set_default_dtype(torch.float32)
    return inputs
"""
_AUTOCAST = """

model_or_step = fn


def fn(*args, **kwargs):
    with torch.autocast("cpu", torch.bfloat16):
        return model_or_step(*args, **kwargs)
"""
_UNHEARD = SimpleNamespace(announce=lambda **_: None)


def parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog)
    parser.add_argument("models", nargs="*", help="by default, all whose packages are installed")
    parser.add_argument("--precision", action="append", choices=PRECISIONS)
    parser.add_argument("--jobs", type=int, default=cores())
    parser.add_argument("--watch", action="store_true", help="as training runs under `watch`")
    return parser


def each_model(options: argparse.Namespace, work: Callable[["Model"], list]) -> Iterator:
    """What `work` gives for each model in each precision, which gets a process of its own."""
    cases = {case.id.rpartition("/")[2]: case for case in collect([], "models").cases}
    chosen = []
    for name in options.models or cases:
        extras = cases[name].imports & {"timm", "transformers"}
        if all(map(importlib.util.find_spec, extras)):
            chosen += [Model(name, cases[name], each) for each in options.precision or PRECISIONS]
        else:
            print(f"  {name} is left out, since it needs {', '.join(extras)}")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._inductor.compile_fx"])
    start = _on_one_thread if options.watch else configure
    with ProcessPoolExecutor(options.jobs, context, start, max_tasks_per_child=1) as pool:
        for rows in pool.map(work, chosen):
            yield from rows


def _on_one_thread() -> None:
    torch.set_num_threads(1)


class Model:
    def __init__(self, name: str, case: Case, precision: str) -> None:
        self.name, self.precision = name, precision
        dtype = "bfloat16" if precision == "bfloat16" else "float32"
        lines = case.source.replace("torch.bfloat16", f"torch.{dtype}").splitlines(keepends=True)
        body = ast.parse(case.source).body
        imports = max(n.end_lineno for n in body if isinstance(n, ast.Import | ast.ImportFrom))
        lines.insert(imports, _OPENING.format(dtype=dtype))
        lines += [_ENDING.format(dtype=dtype), _AUTOCAST * (precision == "autocast")]
        self.case = _Reloaded(name, "".join(lines))

    def __str__(self) -> str:
        return f"{self.name} in {self.precision}"

    def evaluate(self, runner: str, seed: int = 0) -> Outcome:
        self.case.new_module().SEED = seed
        job = Job(self.case, runner, "cpu", forks=False)
        with warnings.catch_warnings(action="ignore"):
            return settle(job, builds_of(job, _observe))


def _observe(side: Side) -> Transcript:
    leave_autocast()
    return observe_here(side, _UNHEARD)


def leave_autocast() -> None:
    """A graph that raises inside autocast never leaves it, and its cast weights then stay cached.

    Workers give each side a process of its own, and need none of this.
    """
    while torch.autocast_decrement_nesting() > 0:
        pass
    while torch.autocast_increment_nesting() < 1:
        pass
    torch.autocast_decrement_nesting()
    torch.clear_autocast_cache()


class _Reloaded(FileCase):
    """Each load runs the same code in the same module, or dynamo would take it for another."""

    @functools.cached_property
    def _parts(self) -> tuple[ModuleType, CodeType]:
        module = super().new_module()
        module.SEED = 0
        super().execute(module)
        return module, compile(self.source, module.__file__, "exec")

    def new_module(self) -> ModuleType:
        return self._parts[0]

    def execute(self, module: ModuleType) -> None:
        exec(self._parts[1], vars(module))


@contextlib.contextmanager
def graphs_kept(name: str) -> Iterator[runners.Runner]:
    """A runner on dynamo builds once, and its guards then pass the next load of the case."""
    runner, current, built = runners.load(name), SimpleNamespace(), {}
    build = runner.build

    def call(*args, **kwargs):
        return current.fn(*args, **kwargs)

    def once(subject: runners.Subject) -> runners.Compiled:
        current.fn = subject.fn
        # Pinning replaces it, and dynamo need not guard on torch's own functions.
        key = torch.nn.functional.dropout
        if key not in built:
            built[key] = build(replace(subject, fn=call))
        return built[key]

    runner.reset()
    with (
        mock.patch.multiple(runner, build=once, reset=lambda: None),
        # An optimizer, or a class that the case defines, is new to dynamo at each load.
        torch._dynamo.config.patch(recompile_limit=10_000, accumulated_recompile_limit=10_000),
    ):
        yield runner
