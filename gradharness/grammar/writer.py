"""Names a program's tensors and functions, and gathers the helpers that it needs."""

import abc
import re

from gradharness.grammar.code import Code, indent
from gradharness.grammar.tree import Body

_LETTERS = "abcdeghkmnpqrsuw"
# Stands for a `return` until its function is whole: the latest tensor, then every name so far.
_RETURN = re.compile(r"( *)\0(.*)")


class Writer(abc.ABC):
    """The records of forms and enclosures write themselves through its public members."""

    def __init__(self, named: int, oldest_read: int) -> None:
        """A statement can name the latest `named` tensors, and none here reads past the oldest."""
        self._oldest_read = oldest_read
        self.imports = {"import torch"}
        self.definitions: list[list[str]] = []
        self.outputs: set[str] = set()
        self.flags: set[str] = set()
        # The tensors that a statement can name, the latest first.
        self.recent = ["x"] * named
        self._made: list[str] = []
        self._counts: dict[str, int] = {}

    @property
    def last(self) -> str:
        return self.recent[0]

    @last.setter
    def last(self, name: str) -> None:
        self.recent = [name, *self.recent[1:]]

    @abc.abstractmethod
    def body(self, body: Body, ends_function: bool = False) -> Code: ...

    @abc.abstractmethod
    def helper(self, body: Body) -> Code:
        """The body as a function of its own, and a call of that."""

    def function(self, code: Code, results: list[str], verb: str = "return") -> list[str]:
        """The lines of a function that ends by returning or yielding these names."""
        lines = list(code.hoisted)
        for line in code.lines:
            if early := _RETURN.fullmatch(line):
                last, *made = early[2].split()
                values = [n if n in made else "False" if n in self.flags else last for n in results]
                lines.append(f"{early[1]}{verb} {', '.join(values)}".rstrip())
                lines += [f"{early[1]}return"] * (verb == "yield")
            else:
                lines.append(line)
        returns_already = bool(code.lines and code.lines[-1].endswith(" \1"))
        if (results or verb == "yield") and not returns_already:
            lines.append(f"{verb} {', '.join(results)}".rstrip())
        return lines

    def define(self, stem: str, reads: list[str], decorators: list[str], lines: list[str]) -> str:
        """Adds a function to the file, and gives the call of it."""
        call = f"{self.name(stem)}({', '.join(reads)})"
        self.add([*decorators, f"def {call}:", *indent(lines)])
        return call

    def add(self, definition: list[str]) -> None:
        self.definitions.append([re.sub(r"\bself\b", "model", line) for line in definition])

    def needed(self, code: Code) -> list[str]:
        """What it writes that is read afterwards."""
        live = self.recent[: self._oldest_read + 1]
        return [name for name in code.writes if name in self.outputs or name in live]

    def new_tensor(self) -> str:
        count = self._counts["tensor"] = self._counts.get("tensor", 0) + 1
        name = _LETTERS[count - 1] if count <= len(_LETTERS) else f"t{count}"
        self._made.append(name)
        self.recent = [name, *self.recent[:-1]]
        return name

    def name(self, stem: str) -> str:
        count = self._counts[stem] = self._counts.get(stem, 0) + 1
        self._made.append(name := stem + (str(count) if count > 1 else ""))
        return name
