"""torch.compile, with any backend."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

# Private, in 2.6 and later: torch.compiler has no way to look up a backend or its options.
import torch._dynamo
import torch._inductor

from gradharness.core.options import Options
from gradharness.core.runner_specs import OPTIONS
from gradharness.worker.runners import caches, cudagraphs, digest
from gradharness.worker.runners.base import (
    Backend,
    Compiled,
    Counter,
    Refusal,
    Runner,
    Subject,
    resolve,
)
from gradharness.worker.runners.graphs import Graphs
from gradharness.worker.runners.tuning import OF_INDUCTOR, import_ahead, skip_bookkeeping
from gradharness.worker.setup import remarks
from gradharness.worker.state.compiled import compile_with

# The graph breaks by which dynamo says that the program raises. Where eager runs it, dynamo has
# modelled it wrongly. Any other kind, a new one too, says only what dynamo cannot trace.
_BELIEVED_ERRORS = (
    "Observed exception",
    "Attempted to read undefined local variable",
    "LOAD_FAST_CHECK on uninitialized variable",
    "failed to find name in frame builtins",
    "Assertion failed on symbolic shapes",
    "failed to broadcast when attempting",
    "Hashability mismatch",
)
GRAPH_BREAK = Refusal(
    rf"^(Unsupported|UserError|UncapturedHigherOrderOpError): (?!{'|'.join(_BELIEVED_ERRORS)})"
    r"|There was no fake impl registered for"
)
# The dispatcher raises the same type where compiled code hands an operator the wrong tensor.
NOT_FROM_A_KERNEL = r"""(?!Could not run '|"\w+" not implemented for ')"""
_STAGES = ("build", "call", "backward")
NOT_IMPLEMENTED = Refusal(f"^NotImplementedError: {NOT_FROM_A_KERNEL}", _STAGES, when_caught=True)
ANY_GRAPH_BREAK = replace(GRAPH_BREAK, stages=_STAGES)
# torch's own, each with the runner that has it.
BACKENDS = {"eager": "dynamo", "aot_eager": "aot_eager", "inductor": "inductor"}
_FOR_THE_BACKEND = ("mode", "options")
# The one of the options that is dynamo's, and so holds for every backend.
_GUARD_FILTER = "guard_filter_fn"


class TorchCompile(Runner):
    def __init__(self, backend: str, *variants: str) -> None:
        self.name = backend
        self.options = compile_options(variants)
        self.backend: Backend = _find_backend(backend)
        # torch's own backends answer what they cannot do with a graph break, never with an error.
        if backend not in BACKENDS:
            self.refusals = (NOT_IMPLEMENTED,)
            self.may_run_torchscript = True
        self.may_be_inductor = backend not in ("eager", "aot_eager")
        import_ahead("torch.distributed.tensor.experimental")
        if backend == "inductor":
            import_ahead(*OF_INDUCTOR)
        skip_bookkeeping()
        self.freezer = None
        if "freezing" in variants:
            # Imported here because it loads most of Inductor, which the other backends do not need.
            from gradharness.worker.runners.freezing import Freezer

            self.freezer = Freezer(self.backend)
            self.backend = self.freezer.backend
        self.variants = variants
        if "cudagraphs" in variants:
            self.devices, self.warm_up_calls = ("cuda",), cudagraphs.WARM_UP_CALLS
        if self.may_be_inductor:
            self.refusals += (cudagraphs.OVERWRITTEN,)
        if "cached" in variants:
            self.refusals += (caches.NOT_WARMED,)
        self._is_whole = "fullgraph" in variants

    def keywords(self, options: Options) -> dict[str, Any]:
        """The runner names the backend, and one backend's options mean nothing to another."""
        given = options.torch_compile
        is_torchs = self.name in BACKENDS
        is_meant = given.get("backend", "inductor" if is_torchs else self.name) == self.name
        unwanted = {"backend", *self.options, *(() if is_meant else _FOR_THE_BACKEND)}
        kept = {key: value for key, value in given.items() if key not in unwanted}
        if not is_meant and _GUARD_FILTER in (options_given := given.get("options") or {}):
            kept["options"] = {_GUARD_FILTER: options_given[_GUARD_FILTER]}
        return kept

    def is_refusal(self, error: BaseException, stage: str) -> bool:
        is_break = self._is_whole and ANY_GRAPH_BREAK.fits(error, stage)
        return is_break or super().is_refusal(error, stage)

    def reset(self) -> None:
        start_afresh()

    def build(self, subject: Subject) -> Compiled:
        # Dynamo's own counters miss the recompile limit, skipped frames and suppressed errors.
        graphs, compiles = Graphs(), Counter()
        options = self.keywords(subject.options) | self.options
        mode, own = options.pop("mode", None), dict(options.pop("options", None) or {})
        if guard_filter := own.pop(_GUARD_FILTER, None):
            options["options"] = {_GUARD_FILTER: guard_filter}
        backend = self._given(mode, own)
        self._is_whole = bool(options.get("fullgraph"))

        def counting(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            remarks.captured(graph)
            if subject.wants_digests:
                graphs.digests.append(digest.of_graph(graph, inputs))
            return graphs.wrap(compiles.wrap(backend)(graph, inputs))

        counting.__name__ = self.name  # dynamo's errors quote it
        if "cached" in self.variants:
            caches.warm(subject, lambda: compile_with(subject.fn, options | {"backend": backend}))
        call = compile_with(subject.fn, options | {"backend": counting})
        compiled = Compiled(call, graphs.executions, compiles=compiles, graphs=graphs)
        if "cached" in self.variants:
            compiled = caches.counted(compiled)
        if "cudagraphs" in self.variants:
            compiled = cudagraphs.replayed(compiled)
        if "compiled_autograd" in self.variants:
            compiled = self._with_compiled_backward(compiled)
        return replace(compiled, freezing=self.freezer.take) if self.freezer else compiled

    def _given(self, mode: str | None, options: dict[str, Any] | None) -> Backend:
        """The backend with these, as torch.compile would hand them to it if it were not wrapped."""
        mode = None if mode == "default" else mode
        if not (mode or options):
            return self.backend
        if self.name != "inductor":
            given = {key: value for key, value in (("mode", mode), ("options", options)) if value}
            return functools.partial(self.backend, **given)
        patches = {key.replace("-", "_"): value for key, value in (options or {}).items()}
        patches.pop("use_aoti", None)  # it is another compiler, which `as_compiled` runs
        patches |= torch._inductor.list_mode_options(mode) if mode else {}
        return functools.partial(self.backend, config_patches=patches)  # type: ignore[call-arg]

    def _with_compiled_backward(self, compiled: Compiled) -> Compiled:
        # Private, in 2.6 and later: the public setting reaches only a backward inside the function.
        from torch._dynamo.compiled_autograd import _enable

        executions = Counter()

        def counting(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            return executions.wrap(self.backend(graph, inputs))

        counting.__name__ = self.name
        compiler = torch.compile(backend=counting, **self.options)
        return replace(compiled, context=lambda: _enable(compiler), backward_executions=executions)


def compile_options(variants: tuple[str, ...]) -> dict[str, Any]:
    return {option.name: True for option in OPTIONS if option.name in variants}


def start_afresh() -> None:
    """Makes dynamo forget earlier cases, and gives the next one empty graph caches."""
    # Functions decorated with no_grad share one code object, and so one recompile budget.
    torch.compiler.reset()
    caches.start_empty()


def _find_backend(name: str) -> Backend:
    if ":" in name:
        backend: Backend = resolve(name)
        return backend
    known = torch.compiler.list_backends(exclude_tags=())
    if name not in known:
        raise LookupError(f"torch.compile has no backend {name!r}; it has {', '.join(known)}")
    return torch._dynamo.lookup_backend(name)
