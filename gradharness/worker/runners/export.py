"""torch.export: non-strict, strict, and exported a second time."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from gradharness.worker.runners.base import Compiled, Refusal, Runner, Subject
from gradharness.worker.runners.dynamo import GRAPH_BREAK
from gradharness.worker.runners.tuning import import_ahead, skip_bookkeeping
from gradharness.worker.runners.wrapper import SPECIALISED, in_same_training_mode, wrap
from gradharness.worker.setup import remarks

_BUILD = ("build",)


class Export(Runner):
    strict = False
    is_tracer = True
    refusals = (
        # Dynamo, in strict mode, at anything that it cannot trace.
        Refusal(GRAPH_BREAK.pattern, _BUILD),
        Refusal(r"^(GuardOnDataDependentSymNode|DataDependentOutputException): ", _BUILD),
        Refusal(r"^DynamicOutputShapeException: ", _BUILD),
        Refusal(r"Found <class .* in output, which is not a known type", _BUILD),
        Refusal(
            r"Encountered unrecognized type UserDefinedObjectVariable\(\w+\) at output", _BUILD
        ),
        Refusal(r"(Unsupported input type|Encountered an unsupported object of type)", _BUILD),
        # What needs the numbers of a tensor that has none while it is traced.
        Refusal(r"\.numpy\(\) is not supported for tensor subclasses", _BUILD),
        Refusal(r"Cannot access data pointer of Tensor \(e\.g\. FakeTensor", _BUILD),
        Refusal(r"unsupported format string passed to FakeTensor", _BUILD),
        Refusal(r"Constant \S+ is mutated in the forward method", _BUILD),
        # An export is specialised to the shapes and constants that it was built with.
        Refusal(r"Guard failed: |Expected input at \*args", ("call",)),
        SPECIALISED,
    )

    def __init__(self, *variants: str) -> None:
        self.variants = variants
        self.one_build_per_mode = "once" not in variants
        skip_bookkeeping()
        if self.strict:
            import_ahead("torch._export.db.examples")

    def reset(self) -> None:
        torch.compiler.reset()

    def build(self, subject: Subject) -> Compiled:
        if subject.options.torch_export and isinstance(subject.fn, torch.nn.Module):
            return self._with_own_keywords(subject, subject.fn)
        # By position, since before 2.7 export cannot pass keywords to a `**kwargs` signature.
        fn, count, keywords = subject.fn, len(subject.args), list(subject.kwargs)

        def by_position(*inputs: Any) -> Any:
            return fn(
                *inputs[:count], **{name: inputs[count + i] for i, name in enumerate(keywords)}
            )

        with subject.state.preserved():
            # Dynamo, in strict mode, finds a registered tensor by identity.
            wrapper = wrap(subject, by_position, substitute=not self.strict)
            program, defects = self.export(wrapper, (*subject.args, *subject.kwargs.values()))
            module = self._varied(program)

        def call(*args: Any, **kwargs: Any) -> Any:
            return module(*args, *(kwargs[name] for name in keywords))

        return Compiled.whole(in_same_training_mode(subject, call), defects)

    def _with_own_keywords(self, subject: Subject, module: torch.nn.Module) -> Compiled:
        """With no wrapper, since `dynamic_shapes` follows the module's own signature."""
        keywords: dict[str, Any] = subject.options.torch_export | {"strict": self.strict}
        with subject.state.preserved():
            program = torch.export.export(module, subject.args, subject.kwargs, **keywords)
            defects = tuple(empty_submodules(program.graph_module))
            return Compiled.whole(in_same_training_mode(subject, self._varied(program)), defects)

    def _varied(self, program: ExportedProgram) -> Callable[..., Any]:
        if "decomposed" in self.variants:
            program = program.run_decompositions()
        if "saved" in self.variants:
            program = _saved_and_loaded(program)
        remarks.captured(program.graph_module)
        return self.finish(program)

    def finish(self, program: ExportedProgram) -> Callable[..., Any]:
        module: Callable[..., Any] = program.module()
        return module

    def export(
        self, module: torch.nn.Module, inputs: tuple[Any, ...]
    ) -> tuple[ExportedProgram, tuple[str, ...]]:
        program = torch.export.export(module, inputs, strict=self.strict)
        return program, tuple(empty_submodules(program.graph_module))


class StrictExport(Export):
    strict = True


class Reexport(Export):
    def export(
        self, module: torch.nn.Module, inputs: tuple[Any, ...]
    ) -> tuple[ExportedProgram, tuple[str, ...]]:
        once, inherited = super().export(module, inputs)
        twice, defects = super().export(once.module(), inputs)
        # What the first export got wrong is for the `export` runner to report.
        return twice, defects[len(inherited) :]


def _saved_and_loaded(program: ExportedProgram) -> ExportedProgram:
    """With the case's own tensors in place of their copies, since those are what is watched.

    A copy that is not true to its original stays, so that the difference shows.
    """
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    loaded = torch.export.load(file)
    for copies, originals in (
        (loaded.state_dict, program.state_dict),
        (loaded.constants, program.constants),
    ):
        for name, copy in copies.items():
            if _is_true_copy(copy, originals.get(name)):
                copies[name] = originals[name]
    return loaded


def _is_true_copy(copy: object, original: object) -> bool:
    return (
        isinstance(copy, torch.Tensor)
        and isinstance(original, torch.Tensor)
        and (copy.dtype, copy.shape) == (original.dtype, original.shape)
        and copy.requires_grad == original.requires_grad
        and torch.allclose(copy, original, rtol=0, atol=0, equal_nan=True)
    )


def empty_submodules(root: torch.fx.GraphModule) -> Iterator[str]:
    for graph_module in root.modules():
        if not isinstance(graph_module, torch.fx.GraphModule):
            continue
        for node in graph_module.graph.nodes:
            if node.op == "call_function" and "wrap_with_set_grad_enabled" in str(node.target):
                name = node.args[1].target
                body: Any = graph_module.get_submodule(name).graph
                if all(inner.op in ("placeholder", "output") for inner in body.nodes):
                    yield f"empty grad-mode submodule {name}"
