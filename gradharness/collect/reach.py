"""Which of a case file's functions run when `fn` is called. By name, so it errs towards more."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from gradharness.core.case import NAMED_HISTORY

Function = ast.FunctionDef | ast.Lambda

# What calls `fn` or builds it is the same on both sides, and is never compiled.
_CALLERS = {"make_inputs", "history", NAMED_HISTORY}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__init_subclass__"}
# Methods that torch or Python calls, so that no line of the file names them.
_PROTOCOL = {"forward", "backward", "setup_context", "jvp", "vmap", "__call__"}
_PROTOCOL |= {"__enter__", "__exit__", "__torch_function__"}
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """In the order of the text, and without the insides of nested functions and classes."""
    waiting = list(roots)[::-1]
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, _SCOPES):
            waiting += list(ast.iter_child_nodes(node))[::-1]


def body_of(function: Function) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else [*function.body]


def qualified(tree: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    """Every function, under a name such as `Model.forward`."""
    for node in own_nodes(ast.iter_child_nodes(tree)):
        if isinstance(node, _SCOPES):
            name = prefix + getattr(node, "name", "lambda")
            if isinstance(node, Function):
                yield name, node
            yield from qualified(node, f"{name}.")


class Reach:
    def __init__(self, tree: ast.Module) -> None:
        self.running: set[Function] = set()
        # The code that runs as the file loads, and makes `fn` or something that it uses.
        self.building: set[ast.AST] = set()
        self._methods: dict[str, list[ast.FunctionDef]] = defaultdict(list)
        self._attributes: set[tuple[str, bool]] = set()
        self._globals: dict[str, list[ast.AST]] = defaultdict(list)
        for statement in tree.body:
            for name, definition in _definitions(statement):
                self._globals[name].append(definition)
        self._waiting = [(definition, True) for definition in self._globals["fn"]]
        while self._waiting:
            self._enter(*self._waiting.pop())

    def _enter(self, node: ast.AST, runs: bool) -> None:
        """A function that is called only while the file loads is a factory, and is not varied."""
        if isinstance(node, Function) and runs:
            if node not in self.running:
                self.running.add(node)
                self._read(body_of(node), runs=True)
                self._read(getattr(node, "decorator_list", ()), runs=False)
        elif node not in self.building:
            self.building.add(node)
            if isinstance(node, ast.ClassDef):
                self._add_class(node)
            else:
                self._read(body_of(node) if isinstance(node, Function) else [node], runs=False)

    def _add_class(self, node: ast.ClassDef) -> None:
        methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
        self._read([*node.bases, *(each for each in node.body if each not in methods)], runs=False)
        for method in methods:
            if method.name in _CONSTRUCTORS | _PROTOCOL:
                self._waiting.append((method, method.name in _PROTOCOL))
            elif method.name not in _CALLERS:
                self._methods[method.name].append(method)
                named = (runs for runs in (True, False) if (method.name, runs) in self._attributes)
                self._waiting += ((method, runs) for runs in named)

    def _read(self, roots: Iterable[ast.AST], runs: bool) -> None:
        nodes = list(own_nodes(roots))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        # Module.apply calls its argument at once, as a rule to initialise weights.
        applied = (a for c in calls if getattr(c.func, "attr", "") == "apply" for a in c.args)
        called = {*(call.func for call in calls), *applied}
        local: dict[str, list[ast.AST]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                local[node.name].append(node)
        for node in nodes:
            later = runs or node not in called
            match node:
                case ast.Lambda():
                    self._waiting.append((node, later))
                case ast.Name(name, ast.Load()) if name not in _CALLERS:
                    self._waiting += ((each, later) for each in local[name] or self._globals[name])
                case ast.Attribute(_, name):
                    self._attributes.add((name, later))
                    self._waiting += ((method, later) for method in self._methods[name])


def _definitions(statement: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    """The names to which a statement of the top level gives a meaning, each with what does."""
    if isinstance(statement, ast.If) and "__name__" in ast.dump(statement.test):
        return
    for node in own_nodes([statement]):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) and node.value:
            # A bare call may change whatever it is given, as one that registers a hook does.
            is_call = isinstance(node, ast.Expr)
            changed = [n for n in ast.iter_child_nodes(node) if is_call or n is not node.value]
            names = (each.id for each in own_nodes(changed) if isinstance(each, ast.Name))
            yield from ((name, node.value) for name in names if not is_call or name != "torch")
