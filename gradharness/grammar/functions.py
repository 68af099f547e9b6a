"""Writes a program's body as functions: names its tensors, and makes the helpers that it needs."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, field

from gradharness.grammar.statements import STATEMENTS
from gradharness.grammar.tree import (
    DECORATORS,
    BareCall,
    Block,
    Body,
    Context,
    Enclosure,
    Form,
    Op,
    Operand,
    Scope,
    Step,
    steps,
)

SPELLING = {
    Context.NO_GRAD: "torch.no_grad()",
    Context.ENABLE_GRAD: "torch.enable_grad()",
    Context.GRAD_OFF: "torch.set_grad_enabled(False)",
    Context.GRAD_ON: "torch.set_grad_enabled(True)",
    Context.INFERENCE: "torch.inference_mode()",
    Context.INFERENCE_OFF: "torch.inference_mode(False)",
}

_LETTERS = "abcdeghkmnpqrsuw"
_INLINE_FORMS = (Form.WITH, Form.ITEMS, Form.STORED, Form.EXIT_STACK, Form.MANAGER)
# How each transform calls the nested function that holds its body.
_TRANSFORMS = {
    Enclosure.CHECKPOINT: "{new} = checkpoint({f}, {a}, use_reentrant=False)",
    Enclosure.REENTRANT_CHECKPOINT: "{new} = checkpoint({f}, {a}, use_reentrant=True)",
    Enclosure.FUNC_GRAD: "{new} = torch.func.grad(lambda v: {f}(v).sum())({a})",
    Enclosure.VJP: "value, pullback = torch.func.vjp({f}, {a})\n{new} = pullback(value)[0]",
    Enclosure.VMAP: "{new} = torch.func.vmap({f})({a})",
    Enclosure.COND: "{new} = torch.cond({a}.sum() > 0, {f}, lambda v: v * 3, ({a},))",
}
# Stands for a `return` until its function is whole: the latest tensor, then every name so far.
_RETURN = re.compile(r"( *)\0(.*)")


@dataclass
class Text:
    lines: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # Lines for the top of the enclosing function.
    hoisted: list[str] = field(default_factory=list)

    def extend(self, other: Text) -> None:
        self.lines += other.lines
        for name in other.reads:
            if name not in self.reads + self.writes:
                self.reads.append(name)
        self.writes += [name for name in other.writes if name not in self.writes]
        self.hoisted += other.hoisted

    def under(self, *headers: str) -> Text:
        """The same, indented below the first header and after the others."""
        lines = [headers[0], *indent([*headers[1:], *self.lines])]
        return Text(lines, self.reads, self.writes, self.hoisted)

    def as_function(self, results: list[str], verb: str = "return") -> list[str]:
        """The lines of a function that ends by returning or yielding these names."""
        lines = list(self.hoisted)
        for line in self.lines:
            if early := _RETURN.fullmatch(line):
                last, *made = early[2].split()
                values = [n if n in made else "False" if _is_flag(n) else last for n in results]
                lines.append(early[1] + _leave(verb, values))
                lines += [f"{early[1]}return"] * (verb == "yield")
            else:
                lines.append(line)
        returns_already = bool(self.lines and self.lines[-1].endswith(" \1"))
        if (results or verb == "yield") and not returns_already:
            lines.append(_leave(verb, results))
        return lines


class Writer:
    def __init__(self, body: Body) -> None:
        self.definitions: list[list[str]] = []
        self.outputs: set[str] = set()
        self._last = self._earlier = "x"
        self._looks_back = any(s.op is Op.JOIN or s.operand is Operand.EARLIER for s in steps(body))
        self._made: list[str] = []
        self._counts: dict[str, int] = {}

    def body(self, body: Body, ends_function: bool = False) -> Text:
        text = Text()
        for index, node in enumerate(body):
            is_last = index == len(body) - 1
            match node:
                case Step(op=Op.RETURN):
                    text.extend(self._return(plainly=is_last and ends_function))
                case Step():
                    text.extend(self._step(node, is_last))
                case BareCall(context):
                    text.extend(Text([SPELLING[context]]))
                case Block(form=Form.GENERATOR):
                    text.extend(self._suspended(node, body[index + 1 :]))
                    break
                case Block():
                    text.extend(self._block(node, is_last and ends_function))
                case Scope():
                    text.extend(self._scope(node))
        return text

    def _step(self, step: Step, is_last: bool) -> Text:
        statement = STATEMENTS[step.op]
        code, names = statement.code, {"a": self._operand(step.operand), "earlier": self._earlier}
        if step.op is Op.RAISE and not is_last:
            code = f"if {{a}}.numel() > 1:\n    {code}"
        # Formatted while the new names are blank, so that only what it reads is left.
        reads = self._names_in(code.format(**names, new="", flag=""))
        writes = []
        if "{new}" in code:
            writes.append(self._new_tensor())
        elif "{flag}" in code:
            writes.append(self._name("grad_on" if step.op is Op.PROBE else "tracked"))
        if step.returned:
            self.outputs.update(writes)
        for definition in statement.definitions:
            if definition.split("\n") not in self.definitions:
                self.definitions.append(definition.split("\n"))
        written = "".join(writes)
        return Text(code.format(**names, new=written, flag=written).split("\n"), reads, writes)

    def _return(self, plainly: bool) -> Text:
        marker = "\0" + " ".join([self._last, *self._made])
        if plainly:
            return Text([f"{marker} \1"])
        return Text([marker], [self._last]).under(f"if {self._last}.numel() > 1:")

    def _block(self, block: Block, ends_function: bool) -> Text:
        context = SPELLING[block.context]
        if block.form in _INLINE_FORMS:
            return self._inline(block, ends_function)
        if block.form is Form.AROUND_CALL:
            return self._helper(block.body).under(f"with {context}:")
        if block.form in DECORATORS:
            return self._helper((block,))
        decorators = [f"@{context}"] if block.form is Form.GENERATOR_DECORATOR else []
        inner = self.body(block.body)
        needed = self._needed(inner)
        call = self._define("produce", inner.reads, decorators, inner.as_function(needed, "yield"))
        if decorators:
            return Text([_assign(needed, f"next({call})")], inner.reads, needed)
        pending = self._name("pending")
        text = Text([f"{pending} = {call}"], inner.reads)
        text.extend(
            Text([_assign(needed, f"next({pending})")], [], needed).under(f"with {context}:")
        )
        return text

    def _inline(self, block: Block, ends_function: bool) -> Text:
        context, body = SPELLING[block.context], block.body
        if block.form is Form.ITEMS:
            if len(body) == 1 and isinstance(only := body[0], Block) and only.form is Form.WITH:
                context, body = f"{context}, {SPELLING[only.context]}", only.body
            else:
                context = f"contextlib.nullcontext(), {context}"
        hoisted = []
        if block.form is Form.STORED:
            hoisted, context = [f"{(name := self._name('guard'))} = {context}"], name
        elif block.form is Form.MANAGER:
            lines = [f"with {context}:", "    yield"]
            context = self._define("mode", [], ["@contextlib.contextmanager"], lines)
        headers = [f"with {context}:"]
        if block.form is Form.EXIT_STACK:
            stack = self._name("stack")
            headers = [
                f"with contextlib.ExitStack() as {stack}:",
                f"{stack}.enter_context({context})",
            ]
        text = self.body(body, ends_function).under(*headers)
        text.hoisted[:0] = hoisted
        return text

    def _helper(self, body: Body) -> Text:
        decorators, body = split_decorators(body)
        inner = self.body(body, ends_function=True)
        needed = self._needed(inner)
        call = self._define(
            "helper", inner.reads, decorators_of(decorators), inner.as_function(needed)
        )
        return Text([_assign(needed, call)], inner.reads, needed)

    def _suspended(self, block: Block, rest: Body) -> Text:
        inner = self.body(block.body)
        needed = self._needed(inner)
        lines = [f"with {SPELLING[block.context]}:", *indent(inner.as_function(needed, "yield"))]
        call = self._define("produce", inner.reads, [], lines)
        text = Text([], inner.reads, list(needed))
        text.extend(self.body(rest))
        return text.under(f"for {', '.join(needed) or '_'} in {call}:")

    def _scope(self, scope: Scope) -> Text:
        incoming = self._last
        if scope.kind in _TRANSFORMS:
            return self._transform(scope)
        if scope.kind is Enclosure.LOOP:
            return self._loop(scope.body)
        inner = self.body(scope.body)
        if scope.kind is Enclosure.AUTOCAST:
            text = Text([], [incoming])
            text.extend(
                inner.under(f"with torch.autocast({incoming}.device.type, torch.bfloat16):")
            )
            return text
        # The body may not run to its end, so what is read afterwards is bound beforehand.
        needed = self._needed(inner)
        flags, tensors = [n for n in needed if _is_flag(n)], [n for n in needed if not _is_flag(n)]
        text = Text([" = ".join([*flags, "False"])] * bool(flags))
        if tensors:
            text.extend(Text([" = ".join([*tensors, incoming])], [incoming]))
        if scope.kind is Enclosure.IF_GRAD:
            text.extend(inner.under("if torch.is_grad_enabled():"))
        else:
            text.extend(inner.under("try:"))
            text.extend(Text().under("except (ValueError, RuntimeError):"))
        return text

    def _loop(self, body: Body) -> Text:
        """Each turn starts from the result of the one before."""
        rehearsal = copy.deepcopy(self)
        rehearsal.body(body)
        carried, text = rehearsal._last, Text()
        if carried != self._last:
            text = Text([f"{carried} = {self._last}"], [self._last], [carried])
            self._last = carried
        text.extend(self.body(body).under("for _ in range(2):"))
        return text

    def _transform(self, scope: Scope) -> Text:
        """A nested function of one tensor, which gives only its last. The rest it closes over."""
        incoming, function = self._last, self._name("inner")
        self._last = parameter = self._name("v")
        inner = self.body(scope.body, ends_function=True)
        lines = [f"def {function}({parameter}):", *indent(inner.as_function([self._last]))]
        self._last = incoming
        self.outputs.add(new := self._new_tensor())
        lines += _TRANSFORMS[scope.kind].format(new=new, f=function, a=incoming).split("\n")
        return Text(lines, [incoming, *(name for name in inner.reads if name != parameter)], [new])

    def _define(self, stem: str, reads: list[str], decorators: list[str], lines: list[str]) -> str:
        """Adds a function to the file, and gives the call of it."""
        call = f"{self._name(stem)}({', '.join(reads)})"
        definition = [*decorators, f"def {call}:", *indent(lines)]
        self.definitions.append([re.sub(r"\bself\b", "model", line) for line in definition])
        return call

    def _needed(self, text: Text) -> list[str]:
        live = {self._last, self._earlier} if self._looks_back else {self._last}
        return [name for name in text.writes if name in self.outputs or name in live]

    def _operand(self, operand: Operand) -> str:
        if operand in (Operand.WEIGHT, Operand.BUFFER):
            return f"self.{operand}"
        return {Operand.LAST: self._last, Operand.EARLIER: self._earlier}.get(operand, operand)

    def _names_in(self, code: str) -> list[str]:
        known = {"self", self._last, self._earlier, *map(str, Operand)}
        words = re.findall(r"(?<![.\w])\w+", code)
        return list(dict.fromkeys(word for word in words if word in known))

    def _new_tensor(self) -> str:
        count = self._counts["tensor"] = self._counts.get("tensor", 0) + 1
        name = _LETTERS[count - 1] if count <= len(_LETTERS) else f"t{count}"
        self._made.append(name)
        self._earlier, self._last = self._last, name
        return name

    def _name(self, stem: str) -> str:
        count = self._counts[stem] = self._counts.get(stem, 0) + 1
        self._made.append(name := stem + (str(count) if count > 1 else ""))
        return name


def split_decorators(body: Body) -> tuple[list[Block], Body]:
    """The blocks that decorate the function whose body this is, and what is left inside them."""
    decorators = []
    while len(body) == 1 and isinstance(block := body[0], Block) and block.form in DECORATORS:
        decorators.append(block)
        body = block.body
    return decorators, body


def decorators_of(blocks: list[Block]) -> list[str]:
    return [
        "@" + SPELLING[block.context].removesuffix("()" * (block.form is Form.BARE_DECORATOR))
        for block in blocks
    ]


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines or ["pass"]]


def _is_flag(name: str) -> bool:
    return name.startswith(("grad_on", "tracked"))


def _assign(names: list[str], value: str) -> str:
    return f"{', '.join(names)} = {value}" if names else value


def _leave(verb: str, values: list[str]) -> str:
    return f"{verb} {', '.join(values)}".rstrip()
