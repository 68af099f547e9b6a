"""Makes a submodule the case, on the inputs that it gets inside the whole."""

import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from gradharness.core.conventions import CALL_SEED, INPUT_SEED
from gradharness.live import tensors
from gradharness.worker.observe.randomness import reseed
from gradharness.worker.setup.load import arguments, takes_index
from gradharness.worker.state import calling, modes
from gradharness.worker.state.watched import WatchedState


class _Reached(BaseException):
    """Ends the whole's call at the submodule's, whatever the model catches."""


def focus_on(
    case: dict[str, Any], access: str, earlier: int, calls: Sequence[str], kept: Sequence[int]
) -> tuple[torch.nn.Module, Callable[[int], Any]]:
    """The new `fn` and `make_inputs`.

    `case` is the case's globals and `calls` its CALLS, of which those in `kept` reach the module
    that `access` gives. It is the call of that module after `earlier` others that counts.
    """
    whole = {"fn": case["fn"], "make_inputs": case["make_inputs"], "CALLS": list(calls)}

    def whole_inputs(call: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # It may name `fn` or CALLS, as one that switches between train and eval does.
        with mock.patch.dict(case, whole):
            reseed(INPUT_SEED + call)
            made = whole["make_inputs"](*[call] * takes_index(whole["make_inputs"]))
        return arguments(made) or ((), {})

    # All now, since a side that measures rounding changes the module before each later call.
    given = []
    with WatchedState.of(whole["fn"]).preserved() if len(kept) > 1 else contextlib.nullcontext():
        for call in kept:
            args, kwargs = whole_inputs(call)
            module = eval(access, case | {"args": args, "kwargs": kwargs})
            reseed(CALL_SEED + call)
            with modes.ambient(calls[call], "cuda" if torch.cuda.is_initialized() else "cpu"):
                given.append(_inputs_of(module, earlier, lambda: whole["fn"](*args, **kwargs)))  # noqa: B023
    own = WatchedState.of(module)
    lasting = [*own.tensors.values(), *own.modules.values()]

    def make_inputs(call: int) -> Any:
        whole_inputs(kept[call])
        return tensors.copied(given[call], lasting)

    return module, make_inputs


def _inputs_of(module: torch.nn.Module, earlier: int, run: Callable[[], Any]) -> Any:
    seen: list[Any] = []

    @contextlib.contextmanager
    def around(called: torch.nn.Module, args: Any, kwargs: Any) -> Iterator[None]:
        if called is module:
            seen.append(types.SimpleNamespace(args=args, kwargs=kwargs))
            if len(seen) > earlier:
                raise _Reached
        yield

    with (
        torch.compiler.set_stance("force_eager"),
        calling.around_modules(around),
        contextlib.suppress(_Reached),
    ):
        run()
    return seen[earlier]
