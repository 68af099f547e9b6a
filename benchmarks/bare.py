"""bare.py RUNNER FILE...: compiles and calls cases, with no isolation and no comparison.

It has the workers' settings, so that a ratio measures the harness and not its tuning. It prints
the CPU seconds of all but the first file, which warms the process.
"""

import contextlib
import gc
import importlib.util
import inspect
import os
import runpy
import sys
import time
import warnings
from pathlib import Path

import torch

RUNNER, *FILES = sys.argv[1:]
warnings.simplefilter("ignore")
gc.set_threshold(50_000)
TUNING = Path(__file__).parents[1] / "gradharness" / "worker" / "runners" / "tuning.py"
runpy.run_path(str(TUNING))["skip_bookkeeping"]()
if RUNNER == "thunder":
    for name in {"align_as", "align_to", "rename", "refine_names", "has_names"} - set(
        dir(torch.Tensor)
    ):
        setattr(torch.Tensor, name, lambda *args: None)
        getattr(torch.Tensor, name).__name__ = name
    import thunder


def build(fn, args):
    if RUNNER == "thunder":
        return thunder.jit(fn)
    if RUNNER != "export":
        return torch.compile(fn, backend="eager" if RUNNER == "dynamo" else RUNNER)

    class Wrapper(torch.nn.Module):
        def forward(self, *inputs):
            return fn(*inputs)

    module = fn if isinstance(fn, torch.nn.Module) else Wrapper()
    return torch.export.export(module, args, strict=False).module()


def run(file):
    spec = importlib.util.spec_from_file_location(Path(file).stem, file)
    case = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(case)
    if RUNNER != "thunder":
        torch.compiler.reset()
    built = {}
    for index, mode in enumerate(case.CALLS):
        args = case.make_inputs(*[index][: len(inspect.signature(case.make_inputs).parameters)])
        # Alone in an interpreter a case may raise, as some do. The floor is given none that does.
        with contextlib.suppress(*[Exception] * (len(FILES) == 1)):
            with torch.inference_mode(mode == "inference"), torch.set_grad_enabled(mode == "grad"):
                key = mode if RUNNER == "export" else None
                if key not in built:
                    built[key] = build(case.fn, args)
                outputs = torch.utils._pytree.tree_leaves(built[key](*args))
            tracked = [out for out in outputs if getattr(out, "requires_grad", False)]
            dense = [out.values() if out.is_nested else out for out in tracked]
            torch.autograd.backward([(out * torch.ones(out.shape)).sum() for out in dense])


def cpu_seconds():
    _, _, user, system, _ = os.times()
    return time.process_time() + user + system


run(FILES[0])
gc.freeze()
started = cpu_seconds()
for file in FILES[1:]:
    run(file)
print(cpu_seconds() - started)
