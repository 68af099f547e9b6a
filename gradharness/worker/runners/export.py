"""torch.export: non-strict, strict, and exported a second time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Private, in 2.6 and later: torch has no public pytree module before 2.7.
from torch.utils._pytree import tree_map

from gradharness.worker.runners.base import Compiled, Refusal, Runner, Subject
from gradharness.worker.runners.dynamo import skip_guard_timing

_BUILD = ("build",)


class Export(Runner):
    one_build_per_mode = True
    strict = False
    refusals = (
        # Dynamo, in strict mode, at anything that it cannot trace.
        Refusal(r"^(Unsupported|UserError): ", _BUILD),
        Refusal(r"^(GuardOnDataDependentSymNode|DataDependentOutputException): ", _BUILD),
        Refusal(r"Found <class .* in output, which is not a known type", _BUILD),
        Refusal(r"(Unsupported input type|Encountered an unsupported object of type)", _BUILD),
        # An export is specialised to the shapes and constants that it was built with.
        Refusal(r"Guard failed: |Expected input at \*args", ("call",)),
    )

    def reset(self) -> None:
        torch.compiler.reset()

    def build(self, subject: Subject) -> Compiled:
        # By position, since before 2.7 export cannot pass keywords to a `**kwargs` signature.
        keywords = list(subject.kwargs)
        inputs = (*subject.args, *subject.kwargs.values())
        with subject.state.preserved():
            module, defects = self.export(_wrap(subject, self.strict), inputs)
        return Compiled.whole(
            lambda *args, **kwargs: module(*args, *(kwargs[name] for name in keywords)), defects
        )

    def export(
        self, module: torch.nn.Module, inputs: tuple[Any, ...]
    ) -> tuple[torch.nn.Module, tuple[str, ...]]:
        program = torch.export.export(module, inputs, strict=self.strict)
        return program.module(), tuple(_empty_submodules(program.graph_module))


class StrictExport(Export):
    strict = True

    def __init__(self) -> None:
        skip_guard_timing()


class Reexport(Export):
    def export(
        self, module: torch.nn.Module, inputs: tuple[Any, ...]
    ) -> tuple[torch.nn.Module, tuple[str, ...]]:
        once, inherited = super().export(module, inputs)
        twice, defects = super().export(once, inputs)
        # What the first export got wrong is for the `export` runner to report.
        return twice, defects[len(inherited) :]


def _empty_submodules(root: torch.fx.GraphModule) -> Iterator[str]:
    for graph_module in root.modules():
        if not isinstance(graph_module, torch.fx.GraphModule):
            continue
        for node in graph_module.graph.nodes:
            if node.op == "call_function" and "wrap_with_set_grad_enabled" in str(node.target):
                name = node.args[1].target
                body: Any = graph_module.get_submodule(name).graph
                if all(inner.op in ("placeholder", "output") for inner in body.nodes):
                    yield f"empty grad-mode submodule {name}"


def _wrap(subject: Subject, strict: bool) -> torch.nn.Module:
    """A module that calls `fn` and has all that `fn` reaches registered.

    Export would otherwise bake those tensors in as constants, cut off from their gradients.
    """
    fn, count, keywords = subject.fn, len(subject.args), list(subject.kwargs)
    loose: dict[int, str] = {}

    class Wrapper(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            kwargs = {name: inputs[count + index] for index, name in enumerate(keywords)}
            # Dynamo finds a registered tensor by identity. The non-strict tracer only swaps the
            # module's attributes, which `fn` does not read.
            if strict or not loose:
                return fn(*inputs[:count], **kwargs)
            with _Substitute({key: getattr(self, name) for key, name in loose.items()}):
                return fn(*inputs[:count], **kwargs)

    wrapper = Wrapper()
    for index, value in enumerate(subject.state.outermost().values()):
        name = f"watched_{index}"
        if isinstance(value, torch.Tensor):
            loose[id(value)] = name
        if isinstance(value, torch.nn.Module | torch.nn.Parameter):
            setattr(wrapper, name, value)
        else:
            wrapper.register_buffer(name, value)
    return wrapper


class _Substitute(TorchFunctionMode):
    """Hands every operator the traced stand-in of a tensor in place of the tensor."""

    def __init__(self, stand_ins: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map(lambda v: self._stand_ins.get(id(v), v), (args, kwargs or {}))
        return func(*args, **kwargs)
