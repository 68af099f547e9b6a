"""The witness as it stands in a script: its code, and the lines that make its inputs."""

import ast
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gradharness.collect import imports
from gradharness.core import conventions
from gradharness.core.case import Case, GeneratedCase
from gradharness.core.finding import Finding
from gradharness.core.result import Replay
from gradharness.core.text import literal
from gradharness.grammar.code import indent
from gradharness.grammar.printer import to_parts
from gradharness.grammar.tree import decode

_INTERPRET = 'os.environ["TRITON_INTERPRET"] = "1"'
# Each with the text by which a file shows that it may use that generator.
_SEEDERS = {
    "random.seed": r"\b(import|from)\b.* random\b",
    "numpy.random.seed": r"\b(np|numpy)\b.*\brandom\b",
}


@dataclass(frozen=True)
class Witnessed:
    # In their order in the script: `__future__` imports, what sets variables before torch is
    # imported, the imports, the lines before the case's code, and the blocks of that code.
    future: list[str]
    environment: list[str]
    imports: list[str]
    prelude: list[str]
    definitions: list[str]
    # What a side does first, and what makes the inputs of the call with that index.
    start: list[str]
    make_inputs: Callable[[int], list[str]]
    # The inputs, as the items of a call: by position, and the name of a dict of keywords.
    positional: list[str]
    keywords: str = ""
    # Those of the random generators that the case may use.
    seeders: tuple[str, ...] = ("torch.manual_seed",)

    def seeding(self, seed: int) -> list[str]:
        return _seeding(self.seeders, seed)


def of(finding: Finding, folder: str) -> Witnessed:
    """`folder` is the run's working directory."""
    case, device = finding.witness, finding.target.device
    if isinstance(case, GeneratedCase):
        return _of_program(case, device)
    return _of_file(case, finding.outcome.replay, device, folder)


def _of_program(case: GeneratedCase, device: str) -> Witnessed:
    parts = to_parts(decode(case.program))
    seeded = [f"torch.manual_seed({conventions.LOAD_SEED})"] if "self." in case.source else []

    def make_inputs(call: int) -> list[str]:
        return _on(device, [re.sub(r"\bcall\b", str(call), line) for line in parts.make_inputs])

    return Witnessed(
        future=[],
        environment=[_INTERPRET] if "triton" in case.imports and device == "cpu" else [],
        imports=parts.imports,
        prelude=[],
        definitions=["\n".join(lines) for lines in (*parts.definitions, parts.history)],
        start=seeded + _on(device, parts.instance),
        make_inputs=make_inputs,
        positional=["*args"] if parts.history else parts.inputs,
    )


def _of_file(case: Case, replay: Replay, device: str, folder: str) -> Witnessed:
    future, source = _embedded(case)
    needed = imports.packages(imports.parse(case.source))
    homes = (os.path.dirname(case.path), folder)
    found = {home: imports.neighbours(Path(home), needed)[0] for home in homes}
    beside = (file.read_text("utf-8", "replace") for files in found.values() for file in files)
    text = case.source + "".join(beside)
    seeders = ("torch.manual_seed", *(s for s, use in _SEEDERS.items() if re.search(use, text)))
    keywords = "kwargs" if replay.keywords else ""

    def make_inputs(call: int) -> list[str]:
        made = f"make_inputs({call if replay.takes_index else ''})"
        lines = [f"{keywords or 'args'} = {made}"]
        if replay.namespace:
            lines = [f"made = {made}", "args, kwargs = made.args, made.kwargs"]
        return [*_seeding(seeders, conventions.INPUT_SEED + call), *_on(device, lines)]

    prelude, definitions = _seeding(seeders, conventions.LOAD_SEED), [source.strip("\n")]
    if path := [home for home, files in found.items() if home and files]:
        prelude.insert(0, f"sys.path[:0] = [{', '.join(map(literal, path))}]")
    if device != "cpu":
        # Not set_default_device, which leaves a function mode behind even when it is unset.
        prelude.append(f'torch.device("{device}").__enter__()')
        definitions.append(f'torch.device("{device}").__exit__(None, None, None)')
    return Witnessed(
        future=future,
        environment=[_INTERPRET] if "import triton" in text and device == "cpu" else [],
        imports=["import torch"],
        prelude=prelude,
        definitions=definitions,
        start=[],
        make_inputs=make_inputs,
        positional=["*args"] if replay.positional or not keywords else [],
        keywords=keywords,
        seeders=seeders,
    )


def _seeding(seeders: tuple[str, ...], seed: int) -> list[str]:
    return [f"{seeder}({seed})" for seeder in seeders]


def located(case: Case) -> str:
    """Its source with its own path in place of `__file__`, for a copy that lies elsewhere."""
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
