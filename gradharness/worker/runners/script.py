"""TorchScript, scripted or traced, with the profiling executor and the CPU fuser on."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

# Private, in 2.6 and later: torch has no public pytree module before 2.7.
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from gradharness.core import limits, patches
from gradharness.worker.runners.base import Compiled, Refusal, Runner, Subject, Unavailable
from gradharness.worker.runners.wrapper import SPECIALISED, in_same_training_mode, stand_in, wrap
from gradharness.worker.setup import remarks

_BUILD = ("build",)
_IN_PLACE_FUNCTION = Refusal(r"inplace \w+ not supported in the JIT")
_CONSTANTS = (int, float, complex, str, type(None), torch.dtype, torch.device)


class Script(Runner):
    may_run_torchscript = True
    is_tracer = reads_source = True
    # The public name; where the function is in 2.16, which has no public one; and that patch.
    entry_point = "torch.jit:script", "torch.jit._script:script", patches.PRIVATE_SCRIPT
    refusals: tuple[Refusal, ...] = (
        Refusal(r"^(NotSupportedError|UnsupportedNodeError|FrontendError): ", _BUILD),
        # The compiler's diagnostics point at the source; its own failures are assertions.
        Refusal(r"^RuntimeError: (?!.*INTERNAL ASSERT).*<--- HERE", _BUILD),
        Refusal(r"^OSError: (Can't get source|could not get source)", _BUILD),
        Refusal(r"Expected a single top-level function|Unknown type annotation", _BUILD),
        Refusal(r"^RuntimeError: Expected <function .* to be a function", _BUILD),
        Refusal(r"Autocast device argument must be a constant"),
        Refusal(r"Hook '.*' on module .* expected", _BUILD),
        Refusal(r"Parametrization is not working with scripting"),
        _IN_PLACE_FUNCTION,
        # An argument with no annotation is taken to be a tensor.
        Refusal(r"Expected a value of type .* for argument", ("call",)),
    )

    def __init__(self) -> None:
        public, private, patch = self.entry_point
        try:
            try:
                self.compile = pkgutil.resolve_name(public)
            except AttributeError:
                self.compile, self.shims = pkgutil.resolve_name(private), (patch,)
            # Private, in 2.6 and later. On by default, but nothing public says or ensures so.
            torch._C._jit_set_profiling_executor(True)
        except (ImportError, AttributeError) as error:
            raise Unavailable(f"torch {torch.__version__} no longer has TorchScript") from error

    def build(self, subject: Subject) -> Compiled:
        _fuse_if_affordable(subject)
        original = subject.fn
        scripted = self.compile(original)
        remarks.printed(lambda: scripted.code)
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


class Trace(Script):
    one_build_per_mode = True
    reads_source = False
    entry_point = "torch.jit:trace", "torch.jit._trace:trace", patches.PRIVATE_TRACE
    refusals = (
        SPECIALISED,
        _IN_PLACE_FUNCTION,
        Refusal(r"Modules that have backward hooks assigned can't be compiled", _BUILD),
        Refusal(r"did not have observable data dependence with trace inputs", _BUILD),
        Refusal(r"jit.trace a dynamo-optimized function. This is not supported", _BUILD),
    )

    def build(self, subject: Subject) -> Compiled:
        # The tracer takes and gives only tensors. All else is baked in, as it is inside a trace.
        _fuse_if_affordable(subject)
        tensors, arguments = _Rest.split((subject.args, subject.kwargs))
        results: list[_Rest] = []

        def on_tensors(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            args, kwargs = arguments.joined(inputs)
            outputs, rest = _Rest.split(subject.fn(*args, **kwargs))
            results.append(rest)
            return tuple(outputs) or (torch.zeros(()),)

        # Tracing is a real call, whose effects on inputs, state and mode must not count twice.
        with subject.state.preserved(), torch.set_grad_enabled(torch.is_grad_enabled()):
            examples = tuple(map(stand_in, tensors))
            traced = self.compile(wrap(subject, on_tensors), examples, check_trace=False)
        remarks.printed(lambda: traced.code)

        def call(*args: Any, **kwargs: Any) -> Any:
            inputs, rest = _Rest.split((args, kwargs))
            if rest != arguments:
                raise NotImplementedError("a traced graph is specialised to its Python arguments")
            return results[0].joined(traced(*inputs))

        return Compiled.whole(in_same_training_mode(subject, call))


@dataclass(frozen=True)
class _Rest:
    """A nested value, with `...` in place of each tensor."""

    leaves: list[Any]
    structure: TreeSpec

    @classmethod
    def split(cls, value: Any) -> tuple[list[torch.Tensor], _Rest]:
        leaves, structure = tree_flatten(value)
        rest = [... if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        if not all(leaf is ... or isinstance(leaf, _CONSTANTS) for leaf in rest):
            raise NotImplementedError("a traced graph is specialised to tensors and constants")
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)], cls(rest, structure)

    def joined(self, tensors: Iterable[torch.Tensor]) -> Any:
        waiting = iter(tensors)
        leaves = [next(waiting) if leaf is ... else leaf for leaf in self.leaves]
        return tree_unflatten(leaves, self.structure)


def _fuse_if_affordable(subject: Subject) -> None:
    """CPU fusion is off by default, and with it the guards that have gone wrong before.

    Without LLVM the fused code is interpreted, which only small tensors can afford.
    """
    inputs = tree_flatten((subject.args, subject.kwargs))[0]
    tensors = [*subject.state.tensors.values(), *filter(torch.is_tensor, inputs)]
    size = sum(tensor.numel() for tensor in tensors if not torch.nn.parameter.is_lazy(tensor))
    # Private, in 2.6 and later: the fuser has no public switch.
    torch._C._jit_override_can_fuse_on_cpu(size <= limits.FUSED_ELEMENTS)
    vars(torch._C)["_jit_set_te_must_use_llvm_cpu"](False)
