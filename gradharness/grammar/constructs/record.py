"""What every construct's record holds, whatever its kind."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from gradharness.grammar.tree import Program

# Symptoms that are silent, or that autograd's own checks raise over a wrongly made tensor.
SILENT = (
    *("requires_grad:*", "is_inference:*", "observed_flag:*", "value:*", "gradient:*"),
    *("mutation:*", "exception:*accepts", "exception:*:autograd_check"),
)


@dataclass(frozen=True)
class Check:
    """A tiny program that tests one construct.

    A compiler that fails it goes wrong in as many ways as there are programs that need the
    construct, so grouping takes all of those for this one fault.
    """

    program: Program
    # Patterns of the symptoms by which it fails, and of those that a failure then accounts for.
    # None stands for any symptom in the results.
    fails_as: tuple[str, ...] = ("*",)
    accounts_for: tuple[str, ...] | None = None
    # Whether a base compiler's failing it counts too.
    inherited: bool = False


@dataclass(frozen=True)
class Construct:
    """Each kind's records are listed plainest first, and the reducer moves towards the top."""

    name: str
    # In a title.
    phrase: str
    _: KW_ONLY
    # What the reducer tries in its place.
    plainer: tuple[str, ...] = ()
    # The constructs whose code this one's holds, so that their faults show in it.
    built_on: tuple[str, ...] = ()
    # The core suite enumerates the basic constructs, and pairs every other one with each context.
    basic: bool = False
    # In a trigger, where that is not its name. Empty for what a program has unless it says so.
    word: str | None = None
    # How many more chances than the others the fuzzer gives it.
    weight: int = 0

    def plainest(self) -> Program | None:
        """Its plainest program that compilers can run, if there is one."""
        return None

    def checks(self, mode: str) -> Iterator[Check]:
        """`mode` is that of the call in which a program that needs it went wrong."""
        if not self.basic and (program := self.plainest()):
            yield Check(program)
