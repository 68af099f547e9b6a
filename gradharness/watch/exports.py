"""Watches torch.export: the export itself on its example, and then each call of its `module()`."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram

from gradharness.watch import calls, watcher
from gradharness.watch.eager import threads
from gradharness.watch.eager.objects import Copier
from gradharness.watch.eager.saved_call import Call, SavedCall
from gradharness.worker.observe.session import OUTPUT
from gradharness.worker.runners.export import empty_submodules
from gradharness.worker.state import backward, modes
from gradharness.worker.state.snapshot import leaves


class WatchedExport:
    """Keeps the model as it was exported, with its train or eval mode, but shares its tensors."""

    def __init__(self, found: watcher.Watcher, given: inspect.BoundArguments) -> None:
        self.watcher = found
        model, args, kwargs = (given.arguments[name] for name in ("mod", "args", "kwargs"))
        self._example: Call | None = Call(model, args, kwargs or {})
        self.model = model
        threads.attempt(self._keep_model)

    def _keep_model(self) -> None:
        self.model = Copier(lambda _, v: v if torch.is_tensor(v) else NotImplemented).whole(
            self.model
        )

    def run(
        self, export: Callable[[], ExportedProgram], to_module: Callable[[ExportedProgram], Any]
    ) -> ExportedProgram:
        example, self._example = self._example, None
        assert example is not None
        try:
            program = export()
        except Exception as error:
            with contextlib.suppress(Exception):
                calls.make(self.watcher, _raising(error), example)
            raise
        self._try_out(program, to_module, example)
        return program

    def eager_twin(
        self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Call:
        """The program may have given the exported module other tensors, as `.to()` does."""
        for name, tensor in module.named_buffers(remove_duplicate=False):
            _put(self.model, name, "_buffers", tensor)
        for name, tensor in module.named_parameters(remove_duplicate=False):
            _put(self.model, name, "_parameters", tensor)
        return Call(self.model, args, kwargs)

    def _try_out(
        self, program: ExportedProgram, to_module: Callable[..., Any], example: Call
    ) -> None:
        """A program that only saves its export never calls it. So it is called here, on copies."""
        made: list[Any] = []
        with contextlib.ExitStack() as stack:

            def copy() -> None:
                parts = (to_module(program), self.model, *example[1:])
                saved = SavedCall(Call(abs, parts, {}))
                made.extend(stack.enter_context(saved.copy()).call.args)
                made.append(tuple(empty_submodules(program.graph_module)))

            if problem := threads.attempt(copy):
                number, reason = self.watcher.count(example)
                self.watcher.report_unchecked(number, modes.current(), reason, problem)
                return
            module, model, args, kwargs, defects = made
            with _unnoticed():
                output = calls.make(
                    self.watcher,
                    lambda: module(*args, **kwargs),
                    Call(model, args, kwargs),
                    defects,
                )
                with torch.inference_mode(False):
                    backward.backward(backward.roots(leaves(OUTPUT, output), strided=False))


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    """An error in there has been reported as the call's."""
    with (
        modes.random_state_kept(),
        torch.set_grad_enabled(torch.is_grad_enabled()),
        contextlib.suppress(Exception),
    ):
        yield


def _raising(error: Exception) -> Callable[[], Any]:
    def fail() -> None:
        raise error

    return fail


def _put(model: torch.nn.Module, name: str, group: str, tensor: torch.Tensor) -> None:
    path, _, own = name.rpartition(".")
    with contextlib.suppress(AttributeError):  # export has made it of a constant
        if own in (tensors := getattr(model.get_submodule(path), group)):
            tensors[own] = tensor
