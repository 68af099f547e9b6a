"""What every construct's record holds, whatever its kind."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from gradharness.grammar.tree import MUL, Block, Node, Program, Step

# Symptoms that are silent, or that autograd's own checks raise over a wrongly made tensor.
SILENT = (
    *("requires_grad:*", "is_inference:*", "observed_flag:*", "value:*", "gradient:*"),
    *("mutation:*", "exception:*accepts", "exception:*:autograd_check"),
)
_ERRORS = ("exception:*raises:*",)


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
    # The one ambient mode under which it accounts for anything, if there is one.
    only_under: str = ""
    # Another construct that the program must need too, if there is one.
    beside: str = ""
    # Whether it accounts only for an error with the same text as its own.
    by_message: bool = False
    # The call in which it fails.
    call: int = 0


def same_error(*body: Node, **options: Any) -> Check:
    """A compiler's error that many programs run into, and the plainest of those."""
    program = Program(body, **{"calls": ("grad",), **options})
    return Check(program, _ERRORS, _ERRORS, by_message=True)


def same_object(op: str, *accounts_for: str) -> Check:
    """Whether the op gives back its very operand, so that what is done to one is done to both."""
    program = Program((Step("mul", "data"), Step(op)), calls=("grad",))
    return Check(program, ("aliasing:identity",), ("aliasing:identity", *accounts_for))


def ignores(context: str, mode: str, *accounts_for: str, **more: Any) -> Check:
    """Whether a block of the context, entered from that mode, has no effect on an op in it."""
    program = Program((Block(context, (MUL,)),), calls=(mode,))
    return Check(program, ("requires_grad:*",), accounts_for or SILENT, **more)


@dataclass(frozen=True)
class Construct:
    """Each kind's records are listed plainest first, and the reducer moves towards the top."""

    name: str
    # In a title: a few words, with code in backticks.
    phrase: str
    _: KW_ONLY
    # What the reducer tries in its place.
    plainer: tuple[str, ...] = ()
    # The constructs whose code this one's holds, so that their faults show in it.
    built_on: tuple[str, ...] = ()
    # The core suite enumerates the basic constructs, and pairs every other one with each context.
    basic: bool = False
    # False for one that stands for something outside the grammar, and so is in no drawn program.
    drawn: bool = True
    # Whether the suites arrange it for every compiler, as opposed to the main ones.
    for_all: bool = True
    # What it needs at the top of the file.
    imports: tuple[str, ...] = ()
    definitions: tuple[str, ...] = ()
    # In a trigger, where that is not its name. Empty for what a program has unless it says so.
    word: str | None = None
    # How many more chances than the others the fuzzer gives it.
    weight: int = 0
    # Of what it does underneath, which are tried before its plainest program.
    relies_on: tuple[Check, ...] = ()

    def plainest(self) -> Program | None:
        """Its plainest program that compilers can run, if there is one."""
        return None

    def checks(self, mode: str) -> Iterator[Check]:
        """`mode` is that of the call in which a program that needs it went wrong."""
        yield from (check for check in self.relies_on if check.only_under in ("", mode))
        if not self.basic and (program := self.plainest()):
            yield Check(program)
