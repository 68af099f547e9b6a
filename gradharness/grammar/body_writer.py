"""Writes each node of a program's body as code, from the record of its construct."""

import re

from gradharness.grammar.code import Code, assign
from gradharness.grammar.constructs import CONTEXTS, ENCLOSURES, FORMS, OPERANDS, STATEMENTS
from gradharness.grammar.constructs.forms import decorators_of, split_decorators
from gradharness.grammar.constructs.operands import BY_AGE
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import BareCall, Block, Body, Scope, Step, operators, steps
from gradharness.grammar.writer import Writer


class BodyWriter(Writer):
    def __init__(self, body: Body) -> None:
        ages = (
            max(OPERANDS[step.operand].age or 0, "{earlier}" in _code_of(step))
            for step in steps(body)
        )
        super().__init__(len(BY_AGE), oldest_read=max(ages, default=0))
        if any("OPTIONS[" in operator.source for operator in operators(body)):
            self.definitions.append(["OPTIONS = {}"])
        self._inputs = {name for operator in operators(body) for name in operator.assignments}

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

    def _step(self, step: Step, is_last: bool) -> Code:
        statement = STATEMENTS[step.op]
        code = _code_of(step)
        names = {"a": self._operand(step.operand), "last": self.last, "earlier": self.recent[1]}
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
        known = {"self", *self.recent, *OPERANDS.names, *self._inputs}
        words = re.findall(r"(?<![.\w])\w+", code)
        return list(dict.fromkeys(word for word in words if word in known))


def _code_of(step: Step) -> str:
    code = STATEMENTS[step.op].code
    if step.operator is None:
        return code
    *before, last = step.operator.source.split("\n")
    return "\n".join([*before, code.replace("{operator}", last)])
