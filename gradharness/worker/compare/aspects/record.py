"""What an aspect's record holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from gradharness.core.finding import Severity
from gradharness.core.registry import Registry
from gradharness.core.result import AUTOGRAD_CHECK
from gradharness.worker.compare.difference import Difference, Reached

if TYPE_CHECKING:
    from gradharness.worker.compare.pair import Pair

# Autograd lets through, or rejects, a use of a tensor that was made wrongly.
AUTOGRAD_CHECKS = ("exception:*accepts", f"exception:*:{AUTOGRAD_CHECK}")


@dataclass(frozen=True)
class Reading:
    """How a repro shows a symptom: a JSON value that differs between the two sides.

    In the templates, `$access` is the thing that differs and `$numbers` its numbers as a list.
    `$arguments` are the call's. `$compiles` and `$defects` come from the runner's record.
    `compiled` says which side it is.
    """

    value: str
    _: KW_ONLY
    # Read before the ambient mode is left, or after a backward pass; otherwise between the two.
    in_mode: bool = False
    backward: bool = False
    # Whether an exception is what it reads, so that only having one or not is compared.
    catches: bool = False
    setup: str = ""
    # A line before the call, and a context around it.
    before: str = ""
    around: str = ""
    # For what shows only once a compiler has warmed up.
    repeats: bool = False


@dataclass(frozen=True)
class Kind:
    """One way in which an aspect differs. The first whose pattern fits a symptom is its record."""

    pattern: str
    # A title. `{subject}` is the program or case, `{output}` or
    # `{state}` the thing that differs, and `{error}` what follows the colon in the symptom's kind.
    sentence: str
    # None where the process never returns, so that the script can only watch it.
    reading: Reading | None
    _: KW_ONLY
    # The same for a title that cannot name the thing.
    unnamed: str = ""
    # What it means for a program, as the first sentence of a finding. `{names}` are the things that
    # differ, and of `[one|many]` the form that fits their number is kept.
    harm: str = "{names} [differs|differ] from eager when compiled."
    # Patterns of the symptoms that it explains in the same program; and of those that it explains
    # in a larger one. There is no cycle among the first.
    accounts_for: tuple[str, ...] = ()
    leads_to: tuple[str, ...] = ()
    # The kind that the same fault gives when a context is switched the other way.
    mirror: str = ""
    # In place of its aspect's.
    severity: Severity | None = None
    # False where the compiled side raises, dies or hangs, which its user cannot miss.
    silent: bool = True


@dataclass(frozen=True)
class Aspect:
    name: str
    # None for what the controller sees, as a worker's end.
    compare: Callable[[Pair], Iterable[Difference]] | None
    severity: Severity
    kinds: tuple[Kind, ...]
    _: KW_ONLY
    needs: Reached = Reached.CALL
    # What it records of each output tensor, which `compare` finds in `Snapshot.properties`.
    observe: Callable[[Any], object] | None = None
    # As opposed to the graph, the speed, or the state that the caller or the process is left in.
    about_results: bool = True
    # Patterns of the kinds that are not held against a compiler for inference, which promises
    # only values and state.
    not_for_inference: tuple[str, ...] = ()
    # Whether the rest of the call then goes uncompared; whether later calls are wrong too; and
    # whether a runner that stands on the one at fault reports it too.
    ends_call: bool = False
    persists: bool = False
    inherited: bool = True
    # Whether, in a user's own code, a difference is only noted and fails nothing.
    is_note: bool = False

    def kind(self, name: str) -> Kind:
        return next(kind for kind in self.kinds if fnmatchcase(name, kind.pattern))


# In the order in which a call's mismatches are listed.
ASPECTS: Registry[Aspect] = Registry()
