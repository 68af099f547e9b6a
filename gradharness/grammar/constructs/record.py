"""What every construct's record holds, whatever its kind."""

from dataclasses import KW_ONLY, dataclass

from gradharness.grammar.tree import Program


@dataclass(frozen=True)
class Construct:
    """Each kind's records are listed plainest first, and the reducer moves towards the top."""

    name: str
    # In a title: a few words, with code in backticks.
    phrase: str
    _: KW_ONLY
    # What the reducer tries in its place.
    plainer: tuple[str, ...] = ()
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
    # How many more chances than the others `strategies` gives it.
    weight: int = 0

    def plainest(self) -> Program | None:
        """Its plainest program that compilers can run, if there is one."""
        return None
