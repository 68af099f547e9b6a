"""The witness as it stands in a script: its code, and the lines that make its inputs."""

import ast
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gradharness.collect import imports
from gradharness.core import conventions
from gradharness.core.case import Case
from gradharness.core.result import Replay
from gradharness.core.text import literal
from gradharness.grammar.code import indent
from gradharness.grammar.printer import to_parts
from gradharness.grammar.tree import decode


@dataclass(frozen=True)
class Subject:
    # Lines for before the imports, between those and the code, and the code.
    opening: list[str]
    prelude: list[str]
    code: list[str]
    # What a side does first, and what makes the inputs of the call with that index.
    start: list[str]
    make_inputs: Callable[[str], list[str]]
    # The inputs, as the items of a call: by position, and the name of a dict of keywords.
    positional: list[str]
    keywords: str = ""
    imports: list[str] = field(default_factory=lambda: ["import torch"])
    # Sets the random generators that the case may use.
    seed: Callable[[str], str] = lambda seed: f"torch.manual_seed({seed})"


def of_program(case: Case, device: str) -> Subject:
    parts = to_parts(decode(case.program))
    seeded = [f"torch.manual_seed({conventions.LOAD_SEED})"] * ("self." in case.source)

    def make_inputs(call: str) -> list[str]:
        return _on(device, [re.sub(r"\bcall\b", call, line) for line in parts.make_inputs])

    definitions = [*parts.definitions, *filter(None, [parts.history])]
    interprets = "triton" in case.imports and device == "cpu"
    return Subject(
        opening=['__import__("os").environ["TRITON_INTERPRET"] = "1"'] * interprets,
        prelude=[],
        code=[line for definition in definitions for line in ("", *definition)],
        start=seeded + _on(device, parts.instance),
        make_inputs=make_inputs,
        positional=["*args"] if parts.history else parts.inputs,
        imports=parts.imports,
    )


def of_file(case: Case, replay: Replay, device: str, folder: str) -> Subject:
    """`folder` is the run's working directory."""
    future, source = _embedded(case)
    needed = imports.packages(imports.parse(case.source))
    found = {
        at: imports.neighbours(Path(at), needed)[0] for at in (os.path.dirname(case.path), folder)
    }
    text = case.source + "".join(
        f.read_text("utf-8", "replace") for fs in found.values() for f in fs
    )
    others = {
        "random": r"\b(import|from)\b.* random\b",
        "numpy.random": r"\b(np|numpy)\b.*\brandom\b",
    }
    generators = [
        "torch.manual_seed",
        *(f"{m}.seed" for m, use in others.items() if re.search(use, text)),
    ]

    def seed(value: str) -> str:
        return "; ".join(f"{generator}({value})" for generator in generators)

    positional = ["*args"] * bool(replay.positional or not replay.keywords)
    keywords = "kwargs" * bool(replay.keywords)

    def make_inputs(call: str) -> list[str]:
        made = f"make_inputs({call * replay.takes_index})"
        line = f"{keywords or 'args'} = {made}"
        if replay.namespace:
            line = f"args, kwargs = (made := {made}).args, made.kwargs"
        return [seed(offset(conventions.INPUT_SEED, call)), *_on(device, [line])]

    path = [at for at, files in found.items() if at and files]
    prelude = [f"sys.path[:0] = [{', '.join(map(literal, path))}]"] * bool(path)
    if "import triton" in text and device == "cpu":
        prelude.append('os.environ["TRITON_INTERPRET"] = "1"')
    prelude.append(seed(str(conventions.LOAD_SEED)))
    code = source.strip("\n").split("\n")
    if device != "cpu":
        # Not set_default_device, which leaves a function mode behind even when it is unset.
        prelude.append(f'torch.device("{device}").__enter__()')
        code.append(f'torch.device("{device}").__exit__(None, None, None)')
    return Subject(future, prelude, code, [], make_inputs, positional, keywords, seed=seed)


def offset(seed: int, call: str) -> str:
    return str(seed + int(call)) if call.isdigit() else f"{seed} + {call}"


def located(case: Case) -> str:
    """The source, for a file that lies elsewhere."""
    tree = imports.parse(case.source)
    own = (n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == "__file__")
    return _edited(case.source, [(node, literal(case.path)) for node in own])


def _on(device: str, lines: list[str]) -> list[str]:
    return (
        [f'with torch.device("{device}"):', *indent(lines)] if lines and device != "cpu" else lines
    )


def _embedded(case: Case) -> tuple[list[str], str]:
    """Its `__future__` imports, which come first, and the rest as it ran: not as `__main__`."""
    tree = imports.parse(source := located(case))
    future = [n for n in tree.body if isinstance(n, ast.ImportFrom) and n.module == "__future__"]
    dropped: list[ast.stmt] = [*future]
    # The script spells out its calls.
    assigned = [n for n in tree.body if re.match(r"CALLS = ", ast.unparse(n))]
    if len(re.findall(r"\bCALLS\b", source)) == len(assigned):
        dropped += assigned
    edits: list[tuple[ast.stmt | ast.expr, str]] = [(node, "") for node in dropped]
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and {"__name__", "'__main__'"} <= {
            ast.unparse(side) for side in (node.left, *node.comparators)
        }:
            edits.append((node, ast.unparse(node).replace("__name__", '"case"')))
    return list(map(ast.unparse, future)), _edited(source, edits)


def _edited(source: str, edits: list[tuple[ast.stmt | ast.expr, str]]) -> str:
    """With text in place of nodes. A statement that becomes nothing takes its empty lines along."""
    lines = source.encode(errors="backslashreplace").split(b"\n")
    for node, text in sorted(edits, key=lambda edit: (-edit[0].lineno, -edit[0].col_offset)):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        head, tail = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        if text or head or tail.strip():
            lines[first : last + 1] = [head + (text or "pass").encode() + tail]
        else:
            lines[first - (first > 0 and not lines[first - 1]) : last + 1] = []
    return b"\n".join(lines).decode()
