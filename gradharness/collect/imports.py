"""What a case file imports: the files beside it, and installed packages. Nothing is run."""

import ast
import functools
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path

# A worker has these loaded already, or they cost nothing.
_AT_HAND = {"torch", "numpy", "gradharness", *sys.stdlib_module_names}


@functools.lru_cache(maxsize=256)
def parse(source: str | bytes) -> ast.Module:
    """The tree, which callers share and must not change. Empty if this Python cannot parse it."""
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def packages(tree: ast.AST) -> set[str]:
    """The top-level packages that it imports, other than torch, numpy and Python's own."""
    return _top_level(tree) - {"torch", "numpy", *sys.stdlib_module_names}


def neighbours(folder: Path, names: Iterable[str]) -> tuple[list[Path], set[str]]:
    """The files in the folder that importing `names` can reach, and the packages from elsewhere."""
    waiting, seen, elsewhere = set(names), set(), set()
    found: list[Path] = []
    while waiting:
        seen.add(name := waiting.pop())
        files = [path for path in _files(folder, name) if path.is_file()]
        if not files:
            elsewhere.add(name)
        found += files
        for file in files:
            waiting |= packages(parse(file.read_bytes())) - seen
    return sorted(found), elsewhere


def beside(path: str, source: str) -> list[Path]:
    """The neighbours of the file at `path`."""
    return neighbours(Path(path).parent, packages(parse(source)))[0]


def opening(source: str, folder: Path) -> tuple[str, ...]:
    """The imports of installed packages with which the file opens, and which can be run ahead."""
    body = parse(source).body
    body = body[1:] if body and ast.get_docstring(parse(source)) is not None else body

    def is_installed(node: ast.stmt) -> bool:
        absolute = isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
        return absolute and not any(_files(folder, name) for name in packages(node))

    leading = itertools.takewhile(is_installed, body)
    return tuple(ast.unparse(node) for node in leading if _top_level(node) - _AT_HAND)


def bound(source: str | bytes) -> set[str]:
    """The names that the file binds at its top level, with `*` for an import of everything."""
    waiting: list[ast.AST] = list(parse(source).body)
    names = set()
    while waiting:
        match node := waiting.pop():
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
            case ast.For():
                waiting += node.body
            case ast.alias(name, alias):
                names.add(alias or name)
            case _ if not isinstance(node, ast.comprehension | ast.withitem):
                waiting += ast.iter_child_nodes(node)
    return names


def lacking(names: set[str]) -> list[str]:
    """What a file that binds these names needs besides, to be a case."""
    calls_it = names & {"make_inputs", "history"}
    return ["fn"] * ("fn" not in names) + ["make_inputs"] * (not calls_it)


def may_be_a_broken_case(source: str) -> bool:
    return not parse(source).body and ("make_inputs" in source or "def history" in source)


def _files(folder: Path, name: str) -> list[Path]:
    return [*folder.glob(f"{name}.py"), *folder.glob(f"{name}/**/*.py")]


def _top_level(tree: ast.AST) -> set[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}
