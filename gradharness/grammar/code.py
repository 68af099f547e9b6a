"""Lines of a function, with the names that they read and write."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Code:
    lines: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # Lines for the top of the enclosing function.
    hoisted: list[str] = field(default_factory=list)

    def then(self, *others: Code) -> Code:
        """Appends them, and gives itself."""
        for other in others:
            self.lines += other.lines
            for name in other.reads:
                if name not in self.reads + self.writes:
                    self.reads.append(name)
            self.writes += [name for name in other.writes if name not in self.writes]
            self.hoisted += other.hoisted
        return self

    def under(self, *headers: str) -> Code:
        """The same, indented below the first header and after the others."""
        lines = [headers[0], *indent([*headers[1:], *self.lines])]
        return Code(lines, self.reads, self.writes, self.hoisted)


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines or ["pass"]]


def assign(names: list[str], value: str) -> str:
    return f"{', '.join(names)} = {value}" if names else value
