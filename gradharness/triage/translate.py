"""Says a reduced variation in the grammar's statements. Whether that holds is for a run to show."""

import ast
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from gradharness.collect.case_source import name_of
from gradharness.collect.placements import HELPER, QUERIES
from gradharness.collect.reach import Function, body_of
from gradharness.collect.rewriting import Source
from gradharness.grammar.constructs import CONTEXTS, ENCLOSURES, STATEMENTS
from gradharness.grammar.constructs.operands import BY_AGE
from gradharness.grammar.constructs.statement import Statement
from gradharness.grammar.tree import BareCall, Block, Body, Node, Program, Scope, Step, nodes
from gradharness.triage.edits import with_steps

# A longer program would be likely to show the symptom for some reason of its own.
_MOST_NODES = 12
# Which tensor an expression gives: an operand's name, or a number for the result of a step.
_Tensor = str | int | None
# The grammar has no `pass`, and shrinking drops a block that is empty. This computes nothing.
_PASS = Step("probe", returned=False)
_QUERIES = QUERIES | {"isinstance", "len", "range", "is_floating_point"}


def programs(source: Source, calls: tuple[str, ...]) -> Iterator[Program]:
    """The text does not say which inputs are tracked, or which ops save their operands."""
    called = (name for name in source.functions if name == "fn" or name.endswith(".forward"))
    # A model is defined after its parts.
    entry = "fn" if "fn" in source.functions else [*source.functions, *called][-1:]
    function = source.functions.get("".join(entry))
    inputs = (("x", "y"), ("x", "data"), ("data", "x"))
    found = []
    for ops, (first, other) in itertools.product((("mul", "sin"), ("sin", "mul")), inputs):
        body = _Translator(source, ops).entry(function, first, other) if function else ()
        if 0 < len(list(nodes(body))) <= _MOST_NODES:
            program = Program(body, calls=calls)
            found += [program, with_steps(program, returned=True)]
    return iter(dict.fromkeys(found))


class _Translator:
    def __init__(self, source: Source, ops: tuple[str, ...]) -> None:
        self._source, self._ops = source, ops
        self._body: list[Node] = []
        self._names: dict[str, _Tensor] = {}
        self._stack: list[Function] = []
        # The steps that made tensors, and the tensors that the running function returns.
        self._made: list[Step] = []
        self._returned: list[_Tensor] = []
        self._ops_on: dict[_Tensor, list[str]] = {}
        self._stored: dict[str, str] = {}

    def entry(self, function: Function, first: str, other: str) -> Body:
        outputs = self._inline(function, itertools.chain([first], itertools.repeat(other)))
        returned = {id(self._made[number]) for number in outputs if isinstance(number, int)}

        def marked(node: Node) -> Node:
            if isinstance(node, Block | Scope):
                return replace(node, body=tuple(map(marked, node.body)) or (_PASS,))
            is_hidden = any(node is step for step in self._made) and id(node) not in returned
            return replace(node, returned=False) if is_hidden and isinstance(node, Step) else node

        return tuple(map(marked, self._body))

    def _inline(self, function: Function, given: Iterable[_Tensor]) -> list[_Tensor]:
        if function in self._stack or len(self._made) > _MOST_NODES:
            return []
        outer, start = (self._names, self._returned), len(self._body)
        parameters = [*function.args.posonlyargs, *function.args.args, function.args.vararg]
        names = [each.arg for each in parameters if each and each.arg not in ("self", "ctx")]
        self._names, self._returned = self._names | dict(zip(names, given, strict=False)), []
        self._stack.append(function)
        for node in body_of(function):
            self._visit(ast.Return(node) if isinstance(node, ast.expr) else node)
        for decorator in reversed(getattr(function, "decorator_list", ())):
            if context := self._source.contexts.context(decorator):
                self._body[start:] = [Block(context, tuple(self._body[start:]), "decorator")]
        self._stack.pop()
        returned, (self._names, self._returned) = self._returned, outer
        return returned

    def _visit(self, node: ast.AST) -> _Tensor:
        context = self._source.contexts.context
        match node:
            case ast.With(items, body):
                start = len(self._body)
                self._all(body)
                for item in reversed(items):
                    self._enclose(start, item.context_expr)
            case ast.Expr(value) if context(value):
                self._body.append(BareCall(context(value)))
            case ast.Assign([ast.Name(name)], value) if context(value):
                self._stored[name] = context(value)
            case ast.Assign(targets, value):
                tensor = self._visit(value)
                for target in targets:
                    if isinstance(target, ast.Subscript):
                        self._step("update", self._visit(target.value))
                    for name in getattr(target, "elts", [target]):
                        self._names[ast.unparse(name)] = tensor
            case ast.AugAssign(target, _, value):
                self._visit(value)
                if (tensor := self._visit(target)) is not None:
                    self._step("update", tensor)
            case ast.Return(ast.expr() as value) | ast.Yield(ast.expr() as value):
                self._returned += self._all(getattr(value, "elts", [value]))
            case ast.Name(name):
                return self._names.get(name)
            case ast.BinOp(left, sign, right):
                constants = [each for each in (left, right) if isinstance(each, ast.Constant)]
                return self._op(str([*map(ast.dump, (sign, *constants))]), self._all([left, right]))
            case ast.Subscript(holder) if (tensor := self._visit(holder)) is not None:
                return tensor if isinstance(holder, ast.Call) else self._step("view", tensor)
            case ast.Attribute(ast.Name("self"), name) if f"self.{name}" not in self._names:
                return "weight"
            case ast.Attribute(holder, name):
                tensor = self._names.get(ast.unparse(node), self._visit(holder))
                if tensor is not None and (op := _statement(name)):
                    return self._step(op, tensor)
                return None if name in _QUERIES else tensor
            case ast.Call():
                return self._call(node)
            case ast.FunctionDef() | ast.ClassDef() | ast.Lambda() | ast.Subscript():
                pass
            case _:
                return next(iter(self._all(ast.iter_child_nodes(node))), None)
        return None

    def _all(self, children: Iterable[ast.AST]) -> list[_Tensor]:
        return [tensor for tensor in map(self._visit, children) if tensor is not None]

    def _enclose(self, start: int, manager: ast.expr) -> None:
        body, name = tuple(self._body[start:]), name_of(manager)
        if context := self._source.contexts.context(manager):
            self._body[start:] = [Block(context, body)]
        elif name in self._stored:
            self._body[start:] = [Block(self._stored[name], body, "stored")]
        elif body and (kind := _enclosure(manager)):
            self._body[start:] = [Scope(kind, body)]

    def _call(self, call: ast.Call) -> _Tensor:
        name, callee = name_of(call), call.func
        holder = callee.value if isinstance(callee, ast.Attribute) else None
        is_layer = holder is not None and ast.unparse(holder) in ("self", "super()")
        receiver = [holder] if holder and not is_layer else []
        tensors = self._all([*receiver, *call.args, *call.keywords])
        if name in _QUERIES or self._source.contexts.context(call):
            return None
        passed = next(filter(None, map(self._function, call.args[:1])), None)
        transform = callee if isinstance(callee, ast.Call) else call
        if _enclosure(transform) and transform.args:
            passed = self._function(transform.args[0])
        if function := None if receiver else self._function(callee):
            # For a helper that calls its first argument, which the rest are for.
            if getattr(function, "name", "").startswith(HELPER) and call.args:
                return self._under(function, ast.Call(call.args[0], call.args[1:], []), tensors)
            return next(iter(self._inline(function, tensors)), None)
        if passed and (_enclosure(transform) or not tensors):
            start = len(self._body)
            result = next(iter(self._inline(passed, tensors)), None)
            self._enclose(start, transform)
            return result
        if name == "apply" and holder:
            return self._step(_custom_function(self._source, ast.unparse(holder)), *tensors[:1])
        if op := _statement(name):
            return self._step(op, *tensors[:1])
        return self._op(ast.unparse(callee) if is_layer else name, tensors, is_layer or not holder)

    def _under(self, helper: Function, call: ast.Call, tensors: list[_Tensor]) -> _Tensor:
        """The arguments are translated already, so names stand for them."""
        tensors = tensors[len(tensors) > 1 and tensors[0] == "weight" :]
        self._names |= {f"#{number}": tensor for number, tensor in enumerate(tensors)}
        call.args = [ast.Name(f"#{number}") for number in range(len(tensors))]
        start, result = len(self._body), self._call(call)
        for statement in body_of(helper):
            for item in getattr(statement, "items", ()):
                self._enclose(start, item.context_expr)
        return result

    def _function(self, node: ast.expr) -> Function | None:
        if isinstance(node, ast.Lambda):
            return node
        named = (
            f for f in self._source.functions.values() if getattr(f, "name", 0) == name_of(node)
        )
        is_reference = not isinstance(node, ast.Call)
        return next((f for f in named if is_reference and f not in self._stack), None)

    def _op(self, spelling: str, tensors: list[_Tensor], is_layer: bool = False) -> _Tensor:
        if not tensors:
            return None
        first, *others = tensors
        operands = [self._operand(tensor) for tensor in tensors]
        if others and "last" in operands:
            other = next((t for t in tensors if self._operand(t) != "last"), first)
            sums = {"x": "add", "earlier": "join"} if re.search("Add|Sub", spelling) else {}
            if op := sums.get(self._operand(other)):
                return self._step(op)
            return self._step("contract" if "MatMult" in spelling else "product", other)
        # Ops on one tensor stay equal or unequal, since a compiler may merge equal ones.
        earlier = self._ops_on.setdefault(first, [])
        earlier += [spelling] * (spelling not in earlier)
        ops = ("layer", *self._ops) if is_layer and self._ops[0] == "sin" else (*self._ops, "add")
        return self._step(ops[earlier.index(spelling) % len(ops)], first)

    def _step(self, op: str, tensor: _Tensor = None) -> _Tensor:
        code = STATEMENTS[op].code
        self._body.append(step := Step(op, self._operand(tensor) if "{a}" in code else "last"))
        if "{new}" not in code:
            return None if "{flag}" in code else tensor
        self._made.append(step)
        return len(self._made) - 1

    def _operand(self, tensor: _Tensor) -> str:
        if isinstance(tensor, str):
            return "last" if tensor == "x" and not self._made else tensor
        return BY_AGE[0 if tensor is None else min(len(self._made) - 1 - tensor, len(BY_AGE) - 1)]


def _enclosure(call: ast.expr) -> str:
    if not isinstance(call, ast.Call):
        return ""
    dotted = ast.unparse(call.func).split(".")
    reentrant = "reentrant_" * ("use_reentrant=True" in ast.unparse(call))
    names = ("_".join(dotted[-2:]), reentrant + dotted[-1])
    return next((name for name in names if name in ENCLOSURES), "")


def _drawn() -> list[Statement]:
    return [each for each in STATEMENTS if each.drawn and not (each.fails or each.interpreted_by)]


@functools.cache
def _statement(name: str) -> str:
    """The plainest statement that a function, a method or an attribute of this name stands for."""
    # The first name in its last line, as in `{new} = {a}.detach()`, but not an op's `out=` form.
    principal = rf"(\{{\w+\}} = )?(\{{a\}}|torch[\w.]*)\.{re.escape(name)}(\((?!.*out=).*|$)"
    exact = (each for each in _drawn() if name in each.spelled)
    printed = (e for e in _drawn() if re.fullmatch(principal, e.code.split("\n")[-1].strip()))
    fitting = (each for each in _drawn() if any(fnmatchcase(name, p) for p in each.spelled))
    found = next(itertools.chain(exact, printed, fitting), None)
    return found.name if found and name != "sin" else ""


def _custom_function(source: Source, name: str) -> str:
    """Of the grammar's Functions that do nothing which this one does not, the most like it."""
    classes = (n for n in ast.walk(source.tree) if isinstance(n, ast.ClassDef) and n.name == name)
    own = _features("\n".join(map(ast.unparse, classes)))
    alike = {e.name: _features("\n".join(e.definitions)) for e in _drawn() if ".apply(" in e.code}
    fitting = [op for op, features in alike.items() if features <= own]
    return max(fitting or ["function"], key=lambda op: len(alike[op]))


def _features(text: str) -> set[tuple[str, str]]:
    """The methods, and what each asks of `ctx` and of the mode."""
    contexts = "|".join(context.function for context in CONTEXTS)
    telling = rf"(?<=ctx\.)(?:mark|set)_\w+|is_grad_enabled|{contexts}"
    methods = re.findall(r"def (\w+)(.*?)(?=\bdef |\Z)", text, re.DOTALL)
    return {(name, word) for name, body in methods for word in ("", *re.findall(telling, body))}
