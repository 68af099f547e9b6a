"""Finds the compiler's grad-state lines, and compiles its files so that each marks a byte if run.

Line tracing would make a compile several times slower.
"""

import ast
import dis
import importlib.util
import marshal
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from inspect import CO_OPTIMIZED
from itertools import groupby
from pathlib import Path
from types import CodeType

PACKAGES = ("_dynamo", "_functorch", "_inductor", "_export", "export", "_higher_order_ops")
GRAD_STATE = re.compile(
    "grad_enabled|no_grad|enable_grad|inference_mode|is_inference|requires_grad|grad_fn"
    "|retain_g|retains_g|create_graph"
)
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}

# Dynamo traces through some of these files. It takes the first operand for True and never sees
# the second, so a line that is only traced counts as missed.
# Some run while torch is still being imported.
_MARK = (
    'hasattr(__marks_torch__, "compiler") and __marks_torch__.compiler.is_dynamo_compiling()'
    " or __marks_set__({index}, 1)"
)
_SITECUSTOMIZE = """\
import builtins, marshal, sys
from importlib.machinery import SourceFileLoader

hits = bytearray({count})

def recorded(evaluate):
    def record(job, *more):
        hits[:] = bytes({count})
        try:
            return evaluate(job, *more)
        finally:
            with open({reached!r}, "a") as file:
                numbers = " ".join(str(number) for number, hit in enumerate(hits) if hit)
                file.write(f"{{job.case.digest}} {{job.runner}} {{numbers}}\\n")
    return record

def get_code(self, name, plain=SourceFileLoader.get_code, marked={marked!r}):
    if self.path not in marked:
        return plain(self, name)
    for holder in (sys.modules[name], builtins):  # torch gives some functions other globals
        holder.__marks_torch__, holder.__marks_set__ = sys.modules["torch"], hits.__setitem__
    with open(marked[self.path], "rb") as file:
        return marshal.load(file)

def exec_module(self, module, plain=SourceFileLoader.exec_module):
    plain(self, module)
    if module.__name__ == "gradharness.worker.process.serve":
        module.evaluate = recorded(module.evaluate)

SourceFileLoader.get_code, SourceFileLoader.exec_module = get_code, exec_module
"""


@dataclass(frozen=True, order=True)
class Line:
    file: Path
    number: int
    function: str
    text: str


def torch_folder() -> Path:
    return Path(importlib.util.find_spec("torch").origin).parent


def grad_state_lines(root: Path) -> list[Line]:
    found: dict[tuple[Path, int], Line] = {}
    for file in (file for package in PACKAGES for file in (root / package).rglob("*.py")):
        if GRAD_STATE.search(source := file.read_text(encoding="utf-8")):
            texts = source.split("\n")
            for number, function in _uses(compile(source, file, "exec")):
                line = Line(file, number, function, texts[number - 1].strip())
                found.setdefault((file, number), line)
    return sorted(found.values())


def _uses(code: CodeType) -> Iterator[tuple[int, str]]:
    """Of variables and attributes. A string or a call's keyword is no use of a name."""
    names = (*code.co_names, *code.co_varnames, *code.co_cellvars, *code.co_freevars)
    if code.co_flags & CO_OPTIMIZED and any(map(GRAD_STATE.search, names)):
        for instruction in dis.get_instructions(code):
            named = instruction.opcode in _NAMING and instruction.opname != "LOAD_CLOSURE"
            if named and GRAD_STATE.search(instruction.argrepr) and instruction.positions.lineno:
                yield instruction.positions.lineno, code.co_qualname.replace(".<locals>", "")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _uses(inner)


def read(reached: Path) -> dict[tuple[str, str], set[int]]:
    """By a case's digest and a runner, the indices of the lines that ran."""
    found = defaultdict(set)
    for digest, runner, *indices in map(str.split, reached.read_text().splitlines()):
        found[digest, runner].update(map(int, indices))
    return found


def install(lines: Sequence[Line], reached: Path, folder: Path) -> None:
    """A worker with `folder` on its PYTHONPATH notes in `reached` the lines that each case runs.

    A case from a file is run in other processes, and so seems to run none.
    """
    marked = {}
    for file, own in groupby(enumerate(lines), key=lambda entry: entry[1].file):
        own = list(own)
        indices = {line.number: index for index, line in own}
        marker = _Marker(indices, {line.number for _, line in own if line.text})
        tree = marker.visit(ast.parse(file.read_bytes()))
        marked[str(file)] = str(copy := folder / f"{len(marked)}.code")
        copy.write_bytes(marshal.dumps(compile(tree, file, "exec")))
    hook = _SITECUSTOMIZE.format(count=len(lines), reached=str(reached.resolve()), marked=marked)
    (folder / "sitecustomize.py").write_text(hook, encoding="utf-8")


class _Marker(ast.NodeTransformer):
    """Line numbers stay, for the code that reads its own source."""

    def __init__(self, indices: dict[int, int], named: set[int]) -> None:
        """`named` are the lines that count only if a name on them is read."""
        self.indices, self.named = indices, named

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, ast.pattern):  # it cannot hold a call
            return node
        self.generic_visit(node)
        if isinstance(node, ast.stmt) and node.lineno in self.indices:
            return [ast.copy_location(ast.Expr(self._mark(node.lineno)), node), node]
        # A later line of a statement may be skipped, so there each name has the mark.
        read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if read and node.end_lineno in self.named:
            pair = ast.Tuple([self._mark(node.end_lineno), node], ast.Load())
            second = ast.Subscript(pair, ast.Constant(1), ast.Load())
            return ast.fix_missing_locations(ast.copy_location(second, node))
        return node

    def _mark(self, number: int) -> ast.expr:
        mark = ast.parse(_MARK.format(index=self.indices[number]), mode="eval").body
        return ast.increment_lineno(mark, number - 1)
