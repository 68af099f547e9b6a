"""Writes a program as the case file that a person would have written."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradharness.case import DEFAULT_CALLS, Case, Origin
from gradharness.generate.tree import (
    BareCall,
    Block,
    Context,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Step,
    encode,
)

SPELLING = {
    Context.NO_GRAD: "torch.no_grad()",
    Context.ENABLE_GRAD: "torch.enable_grad()",
    Context.GRAD_OFF: "torch.set_grad_enabled(False)",
    Context.GRAD_ON: "torch.set_grad_enabled(True)",
    Context.INFERENCE: "torch.inference_mode()",
    Context.INFERENCE_OFF: "torch.inference_mode(False)",
}

# Every derivative is positive on these inputs, so no two wrong gradients cancel. The ops and their
# constants are few, so that Inductor's kernel cache hits.
_EXPRESSIONS = {
    Op.MUL: "{} * 2",
    Op.ADD: "{} + x",
    Op.SIN: "{}.sin()",
    Op.VIEW: "{}.t()",
}
_INPUTS = {
    "x": "torch.tensor([[0.1, 0.2], [0.3, 0.4]], requires_grad=True)",
    "data": "torch.tensor([[0.5, 0.6], [0.7, 0.8]])",
}
_LONGEST_ID = 120
_DECORATORS = (Form.DECORATOR, Form.BARE_DECORATOR)


@functools.lru_cache(maxsize=1 << 14)
def to_case(program: Program) -> Case:
    return Case(case_id(program), to_source(program), Origin.GENERATED, program=encode(program))


def to_source(program: Program) -> str:
    printer = _Printer()
    decorators, body = split_decorators(program.body)
    text = printer.body(body)
    inputs = [name for name in _INPUTS if name in text.reads] or ["x"]
    lines = text.lines + _return([name for name in text.writes if name in printer.outputs])

    if program.module:
        forward = _function("forward", ["self", *inputs], decorators, lines)
        definitions = [["class Model(torch.nn.Module):", *_indent(forward)], ["fn = Model()"]]
    else:
        definitions = [_function("fn", inputs, decorators, lines)]
    make_inputs = [f"{name} = {_INPUTS[name]}" for name in inputs]
    make_inputs.append(f"return ({inputs[0]},)" if len(inputs) == 1 else _return(inputs)[0])
    sections = [
        ["import torch", "", f"CALLS = {json.dumps(list(program.calls))}"],
        *printer.helpers,
        *definitions,
        _function("make_inputs", [], [], make_inputs),
    ]
    return "\n\n\n".join("\n".join(section) for section in sections) + "\n"


def case_id(program: Program) -> str:
    """The program in short, as in `gen/no_grad(mul+probe)+add`. Safe as a file name."""
    name = _spell(program.body)
    if program.module:
        name = f"module({name})"
    if program.calls != DEFAULT_CALLS:
        runs = [(mode, len(list(run))) for mode, run in itertools.groupby(program.calls)]
        name += "@" + "-".join(mode + (str(count) if count > 1 else "") for mode, count in runs)
    if len(name) > _LONGEST_ID:
        name = f"{name[:_LONGEST_ID]}~{hashlib.sha256(name.encode()).hexdigest()[:10]}"
    return f"gen/{name}"


def split_decorators(body: tuple[Node, ...]) -> tuple[list[Block], tuple[Node, ...]]:
    """The blocks that decorate the function whose body this is, and what is left inside them."""
    decorators = []
    while len(body) == 1 and isinstance(block := body[0], Block) and block.form in _DECORATORS:
        decorators.append(block)
        body = block.body
    return decorators, body


def _spell(body: tuple[Node, ...]) -> str:
    return "+".join(map(_spell_node, body))


def _spell_node(node: Node) -> str:
    match node:
        case Step(op, operand, returned):
            name = op if operand is Operand.LAST else f"{op}_{operand}"
            return name if returned else f"_{name}"
        case BareCall(context):
            return f"call.{context}"
        case Block(context, body, form):
            return f"{'' if form is Form.WITH else f'{form}.'}{context}({_spell(body)})"


@dataclass
class _Text:
    lines: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)

    def extend(self, other: _Text) -> None:
        self.lines += other.lines
        self.reads += [name for name in other.reads if name not in self.reads + self.writes]
        self.writes += other.writes


class _Printer:
    def __init__(self) -> None:
        self.helpers: list[list[str]] = []
        self.outputs: set[str] = set()
        self._last = "x"
        self._tensor_names = itertools.chain("abcdeghkmnpqrsuvw", _numbered("t"))
        self._probe_names = _numbered("grad_on")
        self._helper_names = _numbered("helper")

    def body(self, body: tuple[Node, ...]) -> _Text:
        text = _Text()
        for node in body:
            match node:
                case Step():
                    text.extend(self._step(node))
                case BareCall(context):
                    text.extend(_Text([SPELLING[context]]))
                case Block():
                    text.extend(self._block(node))
        return text

    def _step(self, step: Step) -> _Text:
        operand = self._last if step.operand is Operand.LAST else str(step.operand)
        if step.op is Op.BREAK:
            return _Text(["torch._dynamo.graph_break()"])
        if step.op is Op.UPDATE:
            return _Text([f"{operand}.add_(1)"], [operand])
        if step.op is Op.PROBE:
            name = next(self._probe_names)
            text = _Text([f"{name} = torch.is_grad_enabled()"], [], [name])
        else:
            self._last = name = next(self._tensor_names)
            reads = list(dict.fromkeys([operand, "x"])) if step.op is Op.ADD else [operand]
            text = _Text([f"{name} = {_EXPRESSIONS[step.op].format(operand)}"], reads, [name])
        if step.returned:
            self.outputs.add(name)
        return text

    def _block(self, block: Block) -> _Text:
        if block.form in _DECORATORS:
            return self._helper((block,))
        inner = self.body(block.body) if block.form is Form.WITH else self._helper(block.body)
        inner.lines = [f"with {SPELLING[block.context]}:", *_indent(inner.lines)]
        return inner

    def _helper(self, body: tuple[Node, ...]) -> _Text:
        decorators, body = split_decorators(body)
        inner = self.body(body)
        needed = [name for name in inner.writes if name in self.outputs or name == self._last]
        name = next(self._helper_names)
        self.helpers.append(_function(name, inner.reads, decorators, inner.lines + _return(needed)))
        call = f"{name}({', '.join(inner.reads)})"
        return _Text([f"{', '.join(needed)} = {call}" if needed else call], inner.reads, needed)


def _numbered(stem: str) -> Iterator[str]:
    return itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))


def _function(
    name: str, parameters: list[str], decorators: list[Block], lines: list[str]
) -> list[str]:
    spelled = [
        "@"
        + SPELLING[block.context].removesuffix("()" if block.form is Form.BARE_DECORATOR else "")
        for block in decorators
    ]
    return [*spelled, f"def {name}({', '.join(parameters)}):", *_indent(lines)]


def _return(names: list[str]) -> list[str]:
    return [f"return {', '.join(names)}"] if names else []


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]
