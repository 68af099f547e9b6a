"""Writes a program as the case file that a person would have written."""

from __future__ import annotations

import functools
import json

from gradharness.core.case import Case, Origin
from gradharness.grammar.functions import Writer, decorators_of, indent, split_decorators
from gradharness.grammar.naming import case_id
from gradharness.grammar.tree import Change, Dtype, Program, encode, has_state

# Each import, after the text that needs it.
_IMPORTS = {
    "contextlib.": "import contextlib\n",
    "torch": "import torch",
    "triton": "import triton\nimport triton.language as tl",
    "checkpoint(": "from torch.utils.checkpoint import checkpoint",
}
_STATE = {
    "weight": "self.weight = torch.nn.Parameter(torch.tensor([[0.4, 0.3], [0.2, 0.1]]))",
    "buffer": 'self.register_buffer("buffer", torch.tensor([[0.8, 0.7], [0.6, 0.5]]))',
    "layer": "self.layer = torch.nn.Linear(2, 2)",
    "norm": "self.norm = torch.nn.BatchNorm1d(2)",
}
_LOW, _HIGH = "[[0.1, 0.2], [0.3, 0.4]]", "[[0.5, 0.6], [0.7, 0.8]]"
_INPUTS = {
    "x": f"x = torch.tensor({_LOW}{{dtype}}, requires_grad={{tracked}})",
    "data": f"data = torch.tensor({_HIGH}{{dtype}})",
    "nonleaf": f"nonleaf = torch.tensor({_LOW}{{dtype}}, requires_grad=True) * 2",
    "cached": f"with torch.inference_mode():\n    cached = torch.tensor({_HIGH}{{dtype}})",
    "jagged": "rows = [torch.full((2, 2), 0.1{dtype}), torch.full((3, 2), 0.2{dtype})]\n"
    "jagged = torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)",
}
_RESIZED = "x = torch.full((2 + call % 2,) * 2, 0.3{dtype}, requires_grad=True)"
_TRACKED = {Change.INPUT_GAINS: "call % 2 == 1", Change.INPUT_LOSES: "call % 2 == 0"}
_MODEL_CHANGES = {
    Change.UNFREEZE: "fn.requires_grad_(call % 2 == 1)",
    Change.FREEZE: "fn.requires_grad_(call % 2 == 0)",
    Change.TRAIN: "fn.train(call % 2 == 1)",
}


@functools.lru_cache(maxsize=1 << 14)
def to_case(program: Program) -> Case:
    return Case(case_id(program), to_source(program), Origin.GENERATED, program=encode(program))


def to_source(program: Program) -> str:
    writer = Writer(program.body)
    blocks, body = split_decorators(program.body)
    text = writer.body(body, ends_function=True)
    inputs = [name for name in _INPUTS if name in text.reads] or ["x"]
    lines = indent(text.as_function([name for name in text.writes if name in writer.outputs]))

    sections, decorators = list(writer.definitions), decorators_of(blocks)
    if is_module(program):
        forward = [*decorators, f"def forward(self, {', '.join(inputs)}):", *lines]
        sections += _module(program, forward, _joined([*sections, forward]))
    else:
        sections.append([*decorators, f"def fn({', '.join(inputs)}):", *lines])
    code = _joined([*sections, _make_inputs(program, inputs)])
    imports = [line for use, line in _IMPORTS.items() if use in code]
    return _joined([[*imports, "", f"CALLS = {json.dumps(list(program.calls))}"], [code]]) + "\n"


def is_module(program: Program) -> bool:
    return program.module or has_state(program.body)


def _module(program: Program, forward: list[str], code: str) -> list[list[str]]:
    state = [line for name, line in _STATE.items() if f".{name}" in code]
    init = ["def __init__(self):", *indent(["super().__init__()", *state]), ""] if state else []
    cast = f".to(torch.{program.dtype})" if state and program.dtype is not Dtype.FLOAT32 else ""
    return [["class Model(torch.nn.Module):", *indent(init + forward)], [f"fn = Model(){cast}"]]


def _make_inputs(program: Program, inputs: list[str]) -> list[str]:
    templates = _INPUTS | ({"x": _RESIZED} if program.change is Change.SHAPE else {})
    dtype = "" if program.dtype is Dtype.FLOAT32 else f", dtype=torch.{program.dtype}"
    tracked = _TRACKED.get(program.change, "True")
    lines = [templates[name].format(dtype=dtype, tracked=tracked) for name in inputs]
    if program.change in _MODEL_CHANGES and has_state(program.body):
        lines.insert(0, _MODEL_CHANGES[program.change])
    lines.append(f"return ({inputs[0]},)" if len(inputs) == 1 else f"return {', '.join(inputs)}")
    code = "\n".join(lines)
    return [f"def make_inputs({'call' * ('call' in code)}):", *indent(code.split("\n"))]


def _joined(sections: list[list[str]]) -> str:
    return "\n\n\n".join("\n".join(section) for section in sections)
