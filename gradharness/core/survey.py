"""The parts of a case that run in its last call, as an eager run of it lists them."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Line:
    """A line of code outside torch."""

    file: str
    number: int
    # It and its neighbours, each with its number.
    excerpt: tuple[tuple[int, str], ...] = ()
    # Where a context is entered: the lines of the whole statement, from which a fix is written.
    statement: tuple[tuple[int, str], ...] = ()

    def file_from(self, folder: str) -> str:
        file = Path(self.file)
        return str(file.relative_to(folder) if file.is_relative_to(folder) else file)


@dataclass(frozen=True)
class ModuleCall:
    """A call of a module."""

    # What the report calls it, as `fn.encoder`, and the expression for it.
    name: str
    access: str
    cls: str
    # Which part called it, if any did; and how often the module had been called before.
    parent: int | None
    earlier: int
    called_from: Line | None
    # For each call of the case that reaches it, that call's index and the mode on the way in.
    modes: tuple[tuple[int, str], ...] = ()


@dataclass(frozen=True)
class Survey:
    parts: tuple[ModuleCall, ...] = ()
    # Where a context is entered, with the name of its class.
    contexts: tuple[tuple[Line, str], ...] = ()
    # Those of `fn` itself that compute, as often and in the order that they end.
    statements: tuple[Line, ...] = ()
    # A case file that has `fn` with nothing else of its program, if its code allows.
    standalone: str = ""
