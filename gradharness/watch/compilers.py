"""How something was compiled: which runner stands for that, and with which keywords."""

import inspect
import signal
import sys
import traceback
from dataclasses import dataclass, field
from typing import Any

from gradharness.core.runner_specs import AS_COMPILED
from gradharness.worker.runners.base import Refusal
from gradharness.worker.state import compiled, failure

# The program has asked for it, by a limit or a stance.
_NO_RECOMPILE = Refusal(r"^FailOnRecompileLimitHit|fail_on_recompile")


@dataclass(frozen=True)
class Compiler:
    runner: str
    # As a case file's TORCH_COMPILE and its like, for a call that is saved.
    tables: dict[str, Any] = field(default_factory=dict)

    @property
    def is_tracer(self) -> bool:
        return self.runner.startswith("export")

    @property
    def same_random(self) -> bool:
        return not self.runner.startswith("thunder")

    @property
    def may_be_inductor(self) -> bool:
        """A backend of the program's own may hand its graphs on."""
        backend = self.tables.get("TORCH_COMPILE", {}).get("backend")
        return self.runner == AS_COMPILED and backend not in ("eager", "aot_eager")

    @property
    def falls_back_to_eagers_draws(self) -> bool:
        """If it is Inductor. The compile's own options come before the program's settings."""
        options = self.tables.get("TORCH_COMPILE", {}).get("options") or {}
        default = sys.modules["torch._inductor.config"].fallback_random
        return bool(options.get("fallback_random", default))

    @property
    def has_graphs(self) -> bool:
        """Whether it is dynamo that runs its graphs, so that each can be seen."""
        return self.runner in (AS_COMPILED, "thunderfx")

    def refuses(self, error: BaseException) -> bool:
        """Whether it declines the program by that error, as opposed to failing on it."""
        # Imported only now, since they load parts of torch that the program may not have.
        from gradharness.worker.runners import cudagraphs, dynamo, export, thunder

        refusals = [dynamo.ANY_GRAPH_BREAK, dynamo.NOT_IMPLEMENTED, _NO_RECOMPILE]
        refusals.append(cudagraphs.OVERWRITTEN)
        refusals += export.Export.refusals if self.is_tracer else ()
        refusals += thunder.Thunder.refusals if not self.same_random else ()
        return any(each.fits(error, stage) for each in refusals for stage in each.stages)


def is_the_compilers(error: BaseException) -> bool:
    """Not one from a signal handler or from a lack of memory, which eager cannot be asked about."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    frames = (f for link in failure.chain(error) for f, _ in traceback.walk_tb(link.__traceback__))
    return not (failure.is_out_of_memory(error) or any(frame.f_code in codes for frame in frames))


def of_compile(context: Any) -> Compiler:
    try:
        keywords = compiled.keywords_of(context)
    except (AttributeError, TypeError):  # a later torch, on which only a replay needs them
        return Compiler(AS_COMPILED)
    # Thunder's backend has a runner of its own, which patches what Thunder needs.
    if type(keywords["backend"]).__module__.startswith("thunder."):
        return Compiler("thunderfx")
    return Compiler(AS_COMPILED, {"TORCH_COMPILE": keywords})


def of_export(given: inspect.BoundArguments) -> Compiler:
    defaults = given.signature.parameters
    own = {
        name: value
        for name, value in given.arguments.items()
        if name not in ("mod", "args", "kwargs", "strict") and value != defaults[name].default
    }
    return Compiler(
        "export_strict" if given.arguments["strict"] else "export", {"TORCH_EXPORT": own}
    )


def of_thunder(keywords: dict[str, Any]) -> Compiler:
    if keywords.get("executors"):  # a copy of an executor would be unknown to Thunder
        keywords = keywords | {"executors": [getattr(e, "name", e) for e in keywords["executors"]]}
    return Compiler("thunder", {"THUNDER_JIT": keywords})
