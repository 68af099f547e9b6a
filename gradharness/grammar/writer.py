"""Writes a program's body as functions: names its tensors, and makes the helpers that it needs."""

import re

from gradharness.grammar.code import Code, assign, indent
from gradharness.grammar.constructs import CONTEXTS, ENCLOSURES, FORMS, OPERANDS, STATEMENTS
from gradharness.grammar.constructs.forms import decorators_of, split_decorators
from gradharness.grammar.constructs.operands import BY_AGE
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import BareCall, Block, Body, Operator, Scope, Step, steps

_LETTERS = "abcdeghkmnpqrsuw"
# Stands for a `return` until its function is whole: the latest tensor, then every name so far.
_RETURN = re.compile(r"( *)\0(.*)")


class Writer:
    """The records of forms and enclosures write themselves through its public members."""

    def __init__(self, body: Body, operator: Operator | None = None) -> None:
        self._operator = operator
        self.imports = {"import torch"}
        self.definitions: list[list[str]] = []
        self.outputs: set[str] = set()
        self.flags: set[str] = set()
        # The tensors that a statement can name, the latest first.
        self.recent = ["x"] * len(BY_AGE)
        self._oldest_read = max(
            (
                max(OPERANDS[s.operand].age or 0, "{earlier}" in STATEMENTS[s.op].code)
                for s in steps(body)
            ),
            default=0,
        )
        self._made: list[str] = []
        self._counts: dict[str, int] = {}

    @property
    def last(self) -> str:
        return self.recent[0]

    @last.setter
    def last(self, name: str) -> None:
        self.recent = [name, *self.recent[1:]]

    def require(self, construct: Construct) -> None:
        self.imports.update(construct.imports)
        for definition in construct.definitions:
            if definition.split("\n") not in self.definitions:
                self.definitions.append(definition.split("\n"))

    def body(self, body: Body, ends_function: bool = False) -> Code:
        code = Code()
        for index, node in enumerate(body):
            rest = body[index + 1 :]
            ends = ends_function and not rest
            match node:
                case Step(op) if STATEMENTS[op].code == "return":
                    code.then(self._return(plainly=ends))
                case Step():
                    code.then(self._step(node, is_last=not rest))
                case BareCall(context):
                    code.then(Code([CONTEXTS[context].code]))
                case Block(context, inner, form) if suspend := FORMS[form].write_with_rest:
                    return code.then(suspend(self, CONTEXTS[context].code, inner, rest))
                case Block(context, inner, form) if write := FORMS[form].write:
                    code.then(write(self, CONTEXTS[context].code, inner, ends))
                case Block():
                    code.then(self.helper((node,)))
                case Scope(kind, inner):
                    self.require(ENCLOSURES[kind])
                    code.then(ENCLOSURES[kind].write(self, inner))
        return code

    def helper(self, body: Body) -> Code:
        decorators, body = split_decorators(body)
        needed = self.needed(inner := self.body(body, ends_function=True))
        lines = self.function(inner, needed)
        call = self.define("helper", inner.reads, decorators_of(decorators), lines)
        return Code([assign(needed, call)], inner.reads, needed)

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

    def _step(self, step: Step, is_last: bool) -> Code:
        statement = STATEMENTS[step.op]
        code = statement.code
        names = {"a": self._operand(step.operand), "last": self.last, "earlier": self.recent[1]}
        if self._operator:
            code = code.replace("{operator}", self._operator.code)
        if code.startswith("raise ") and not is_last:
            code = f"if {{a}}.numel() > 1:\n    {code}"
        # Formatted while the new names are blank, so that only what it reads is left.
        reads = self._names_in(code.format(**names, new="", flag=""))
        writes = []
        if "{new}" in code:
            writes.append(self.new_tensor())
        elif "{flag}" in code:
            writes.append(self.name(statement.flag))
            self.flags.update(writes)
        if step.returned:
            self.outputs.update(writes)
        self.require(statement)
        self.require(OPERANDS[step.operand])
        written = "".join(writes)
        return Code(code.format(**names, new=written, flag=written).split("\n"), reads, writes)

    def _return(self, plainly: bool) -> Code:
        marker = "\0" + " ".join([self.last, *self._made])
        if plainly:
            return Code([f"{marker} \1"])
        return Code([marker], [self.last]).under(f"if {self.last}.numel() > 1:")

    def _operand(self, operand: str) -> str:
        if OPERANDS[operand].state:
            return f"self.{operand}"
        age = OPERANDS[operand].age
        return operand if age is None else self.recent[age]

    def _names_in(self, code: str) -> list[str]:
        known = {"self", *self.recent, *OPERANDS.names}
        known.update(self._operator.inputs if self._operator else ())
        words = re.findall(r"(?<![.\w])\w+", code)
        return list(dict.fromkeys(word for word in words if word in known))
