"""TorchScript, with the profiling executor on."""

from __future__ import annotations

from typing import Any

import torch

from gradharness.worker.runners.base import Compiled, Refusal, Runner, Subject

_BUILD = ("build",)


class Script(Runner):
    refusals = (
        Refusal(r"^(NotSupportedError|UnsupportedNodeError|FrontendError): ", _BUILD),
        # The compiler's diagnostics point at the source; its own failures are assertions.
        Refusal(r"^RuntimeError: (?!.*INTERNAL ASSERT).*<--- HERE", _BUILD),
        Refusal(r"^OSError: (Can't get source|could not get source)", _BUILD),
        Refusal(r"Expected a single top-level function|Unknown type annotation", _BUILD),
        # An argument with no annotation is taken to be a tensor.
        Refusal(r"Expected a value of type .* for argument", ("call",)),
    )

    def __init__(self) -> None:
        # Private, in 2.6 and later. On by default, but nothing public says or ensures so.
        torch._C._jit_set_profiling_executor(True)

    def build(self, subject: Subject) -> Compiled:
        original = subject.fn
        scripted = torch.jit.script(original)
        if isinstance(scripted, torch.jit.ScriptFunction):
            return Compiled.whole(scripted)
        if not isinstance(scripted, torch.jit.ScriptModule):
            # With PYTORCH_JIT=0, script returns its argument.
            return Compiled(scripted, lambda: 0)
        assert isinstance(original, torch.nn.Module)

        def call(*args: Any, **kwargs: Any) -> Any:
            # A scripted module is a copy, while make_inputs and the comparison see the original.
            _share_attributes(original, original, scripted)
            try:
                return scripted(*args, **kwargs)
            finally:
                _share_attributes(original, scripted, original)

        return Compiled.whole(call)


def _share_attributes(
    original: torch.nn.Module, source: torch.nn.Module, target: torch.nn.Module
) -> None:
    sources, targets = dict(source.named_modules()), dict(target.named_modules())
    for path, module in original.named_modules():
        if path not in sources or path not in targets:
            continue
        plain = [name for name, value in vars(module).items() if isinstance(value, torch.Tensor)]
        for name in ("training", *module._parameters, *module._buffers, *plain):
            value = getattr(sources[path], name, None)
            if value is not None and getattr(targets[path], name, value) is not value:
                setattr(targets[path], name, value)
