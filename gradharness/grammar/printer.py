"""Writes a program as the case file that a person would have written."""

import functools
import json
import re
import sys
from dataclasses import dataclass

from gradharness.core.case import GeneratedCase
from gradharness.grammar import history_text
from gradharness.grammar.body_writer import BodyWriter
from gradharness.grammar.code import indent
from gradharness.grammar.constructs import (
    CHANGES,
    DTYPES,
    HISTORIES,
    OPERANDS,
    SETTINGS,
    STATEMENTS,
    has_state,
)
from gradharness.grammar.constructs.forms import decorators_of, split_decorators
from gradharness.grammar.naming import case_id
from gradharness.grammar.tree import Program, encode, operators


@dataclass(frozen=True)
class Parts:
    """What a case file and a repro are both made of."""

    imports: list[str]
    # The functions and classes, the last of which is `fn` or its module.
    definitions: list[list[str]]
    # For a module, the line that makes `fn`.
    instance: list[str]
    inputs: list[str]
    # The lines that make the inputs, in which `call` is the call's index.
    make_inputs: list[str]
    # The function that makes the calls, if the program has a history.
    history: list[str]


@functools.lru_cache(maxsize=1 << 14)
def to_case(program: Program) -> GeneratedCase:
    return GeneratedCase(case_id(program), to_source(program), encode(program))


def to_source(program: Program) -> str:
    parts = to_parts(program)
    own = [line for line in parts.imports if line.split()[1] in sys.stdlib_module_names]
    others = [line for line in parts.imports if line not in own]
    options = [f"CALLS = {json.dumps(list(program.calls))}"] * (not program.has_history)
    if config := SETTINGS[program.setting].config:
        options.append(f"TORCH_CONFIG = {config!r}".replace("'", '"'))
    top = [*own, *[""] * bool(own), *others, *[""] * bool(options), *options]
    inputs = ", ".join(parts.inputs) if len(parts.inputs) > 1 else f"({parts.inputs[0]},)"
    header = f"def make_inputs({'call' * ('call' in str(parts.make_inputs))}):"
    make_inputs = [header, *indent([*parts.make_inputs, f"return {inputs}"])]
    sections = filter(None, [top, *parts.definitions, parts.instance, parts.history or make_inputs])
    return "\n\n\n".join(map("\n".join, sections)) + "\n"


def to_parts(program: Program) -> Parts:
    writer = BodyWriter(program.body)
    blocks, body = split_decorators(program.body)
    code = writer.body(body, ends_function=True)
    read = {*code.reads, *(OPERANDS[name].base for name in code.reads if name in OPERANDS)}
    inputs = [each.name for each in OPERANDS if each.make and each.name in read] or ["x"]
    inputs += [name for name in _assignments(program) if name.isidentifier() and name != "x"]
    outputs = [name for name in code.writes if name in writer.outputs]
    lines = indent(writer.function(code, outputs))
    header, instance = f"def fn({', '.join(inputs)}):", []
    fn = [*decorators_of(blocks), header, *lines]
    if is_module(program):
        fn[len(blocks)] = header.replace("fn(", "forward(self, ")
        text = str([*writer.definitions, fn])
        holders = [*((o.name, o.state) for o in OPERANDS), *((s.name, s.state) for s in STATEMENTS)]
        held = (lines for name, lines in holders if lines and re.search(rf"\.{name}\b", text))
        theirs = (operator.state for operator in operators(program.body) if operator.state)
        state = [line for lines in (*held, *theirs) for line in lines.split("\n")]
        init = ["def __init__(self):", *indent(["super().__init__()", *state]), ""] if state else []
        fn = ["class Model(torch.nn.Module):", *indent(init + fn)]
        cast = f".to(torch.{program.dtype})" if state and not DTYPES[program.dtype].basic else ""
        instance = [f"fn = Model(){cast}"]
    making, history = _make_inputs(program, inputs), []
    if program.has_history:
        writer.require(named := HISTORIES[program.history])
        making = [re.sub(r"\bcall\b", "0", line) for line in making]
        are_tensors = [name not in writer.flags for name in outputs]
        history = history_text.for_program(
            named, inputs, making, are_tensors, has_state(program.body)
        )
    imports = sorted(writer.imports, key=lambda line: (line.startswith("from"), line))
    definitions = [*writer.definitions, fn]
    return Parts(imports, definitions, instance, inputs, making, history)


def is_module(program: Program) -> bool:
    return program.module or has_state(program.body)


def _make_inputs(program: Program, inputs: list[str]) -> list[str]:
    change = CHANGES[program.change]
    dtype = "" if DTYPES[program.dtype].basic else f", dtype=torch.{program.dtype}"
    made = {"x": f"x = {program.x}" if program.x else change.make} | _assignments(program)
    templates = [made.get(name) or OPERANDS[name].make for name in inputs]
    templates += [line for target, line in made.items() if not target.isidentifier()]
    lines = "\n".join(templates).format(dtype=dtype, tracked=change.tracked).split("\n")
    return [change.of_model, *lines] if change.of_model and has_state(program.body) else lines


def _assignments(program: Program) -> dict[str, str]:
    """What its operators need to be set before a call, each with the line that sets it."""
    return {
        target: f"{target} = {make}"
        for operator in operators(program.body)
        for target, make in operator.assignments.items()
    }
