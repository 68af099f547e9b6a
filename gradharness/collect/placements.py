"""Every edit that makes a variation of a file. Each is listed cheaply, and printed on demand."""

import ast
import builtins
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gradharness.collect.reach import Function, body_of, own_nodes
from gradharness.collect.rewriting import Source, blocks, expression, numbered
from gradharness.grammar.constructs import CONTEXTS
from gradharness.grammar.constructs.contexts import Context

# A longer run of statements goes on to the end of its block, or their number would be quadratic.
_LONGEST_RUN = 8
# Places to try in a module whose submodules the file does not list.
_UNLISTED_LAYERS = 8
# Methods and attributes that tell of a tensor or keep it, and compute none.
QUERIES = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "save_for_backward"}

HELPER = "under_context"
# A function and not a statement before the call, which would change the order of evaluation.
_UNDER = """\
def {name}(callee, /, *args, **kwargs):
    with {context}:
        return callee(*args, **kwargs)"""
# A result that nothing reads would be removed before a compiler could mistake it for the other.
_BOTH = """\
if isinstance({first}, {torch}.Tensor) and {first}.is_floating_point():
    {first} = {first} + {again}"""
# By its class, since a copy of the module would keep a bound `forward` that calls the original.
_IN_LIBRARY = """\
def {name}(module):
    class Varied(type(module)):
        def forward(self, *args, **kwargs):
            with {context}:
                return super().forward(*args, **kwargs)

    module.__class__ = Varied


{call}"""
_LAYER = """\
{layers} = [module for module in fn.modules() if not list(module.children())]
{name}({layers}[len({layers}) * {index} // {count}])"""


class Edit(NamedTuple):
    kind: str
    # Unique in its file, and without line numbers, so that a new comment changes none.
    name: str
    context: Context | None
    text: Callable[[], str]


def edits(source: Source) -> Iterator[Edit]:
    for name, function in source.functions.items():
        yield from _calls(source, name, function)
        yield from _swaps(source, name, function)
        if isinstance(function, ast.Lambda):
            yield from _lambda(source, name, function)
        else:
            yield from _statements(source, name, function)
    if not source.functions:
        yield from _library(source)


def code(source: Source, context: Context) -> str:
    return source.torch + context.code.removeprefix("torch")


def _each_context(kind: str, name: str, text: Callable[[Context], str]) -> Iterator[Edit]:
    """`name` has `{}` for the context."""
    return (Edit(kind, name.format(each.name), each, partial(text, each)) for each in CONTEXTS)


def _statements(source: Source, name: str, function: ast.FunctionDef) -> Iterator[Edit]:
    working = filter(_does_work, own_nodes(function.body))
    numbers = {statement: number for number, statement in enumerate(working, 1)}
    for block in blocks(function):
        places = [at for at, statement in enumerate(block) if statement in numbers]
        for index, start in enumerate(places):
            statement = block[start]
            place = f"{name}.{numbers[statement]}"
            for end in dict.fromkeys([*places[index : index + _LONGEST_RUN], places[-1]]):
                run = place + f"-{numbers[block[end]]}" * (end > start)
                around = partial(_around, source, block, slice(start, end + 1))
                yield from _each_context("around", f"{{}}({run})", around)
            if _can_repeat(statement):
                again = partial(_again, source, statement)
                yield from _each_context("again", f"again.{{}}({place})", again)
            yield Edit("break", f"break({place})", None, partial(_break, source, statement))


def _does_work(node: ast.AST) -> bool:
    """Whether it is a statement in which the mode can matter."""
    if not isinstance(node, ast.stmt) or isinstance(node, ast.FunctionDef | ast.ClassDef):
        return False
    work = ast.Call | ast.BinOp | ast.UnaryOp | ast.Subscript | ast.Attribute | ast.AugAssign
    return any(isinstance(inner, work) for inner in own_nodes([node]))


def _can_repeat(statement: ast.stmt) -> bool:
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes([statement])):
        return False
    if isinstance(statement, ast.Return):
        return not isinstance(statement.value, ast.Tuple | ast.List | ast.Dict)
    return isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr)


def _with(source: Source, context: Context, body: list[ast.stmt]) -> ast.With:
    return ast.With([ast.withitem(expression(code(source, context)))], body)


def _around(source: Source, block: list[ast.stmt], run: slice, context: Context) -> str:
    first, *rest = block[run]
    wrapped = _with(source, context, block[run])
    return source.replaced({first: [wrapped], **dict.fromkeys(rest, ())})


def _again(source: Source, statement: ast.stmt, context: Context) -> str:
    def assign(name: str, value: ast.expr) -> ast.stmt:
        return ast.Assign([ast.Name(name, ast.Store())], value)

    after: list[ast.stmt] = []
    match statement:
        case ast.Assign([ast.Name(first)], value):
            pass
        case ast.Return(ast.expr() as value):
            first = source.fresh("result")
            after = [ast.Return(expression(first))]
        case _:
            return source.replaced({statement: [_with(source, context, [statement]), statement]})
    again = source.fresh("again")
    both = ast.parse(_BOTH.format(first=first, again=again, torch=source.torch)).body
    twice = [_with(source, context, [assign(again, value)]), assign(first, value)]
    return source.replaced({statement: [*twice, *both, *after]})


def _break(source: Source, statement: ast.stmt) -> str:
    call = ast.Expr(expression(f"{source.torch}._dynamo.graph_break()"))
    return source.replaced({statement: [call, statement]})


def _calls(source: Source, name: str, function: Function) -> Iterator[Edit]:
    nodes = list(own_nodes(body_of(function)))
    # A context around the whole of the statement does the same to these.
    wholes = [n.value for n in nodes if isinstance(n, ast.Assign | ast.Return | ast.Expr)]
    skipped = {
        *(c for c in (*wholes, *body_of(function)) if isinstance(c, ast.Call) and _is_flat(c)),
        *(node.context_expr for node in nodes if isinstance(node, ast.withitem)),
    }
    calls = [n for n in nodes if isinstance(n, ast.Call) and not source.contexts.context(n)]
    named = {c: _callee(c.func) or _op(c.func) for c in calls if c not in skipped}
    calls = [call for call, callee in named.items() if callee]
    for call, callee in zip(calls, numbered(named[call] for call in calls), strict=True):
        kind = "call" if _callee(call.func) else "op"
        under = partial(_under, source, call, [call.func, *call.args], call.keywords)
        yield from _each_context(kind, f"{{}}({name}.{callee})", under)


def _is_flat(call: ast.Call) -> bool:
    return not any(map(_does_work, (ast.Expr(argument) for argument in call.args)))


def _callee(node: ast.expr) -> str:
    """Its name, if it may be a submodule, a custom Function or a function of the user's."""
    match node:
        case ast.Name(name) if not hasattr(builtins, name):
            return name
        case ast.Attribute(ast.Name(owner), "apply"):
            return owner
        case ast.Attribute(_, name) if ast.unparse(node).startswith(("self.", "fn.", "super().")):
            return name
        case ast.Subscript(holder):
            return _callee(holder)
    return ""


def _op(node: ast.expr) -> str:
    """Its name, if it may be a tensor's method or one of torch's functions."""
    name = node.attr if isinstance(node, ast.Attribute) else ""
    return "" if name in QUERIES or name.startswith(("is_", "mark_", "graph_break")) else name


def _lambda(source: Source, name: str, function: ast.Lambda) -> Iterator[Edit]:
    if _does_work(ast.Expr(function.body)):
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), function.body)
        under = partial(_under, source, function.body, [later], [])
        yield from _each_context("around", f"{{}}({name})", under)


def _under(
    source: Source, old: ast.expr, given: list[ast.expr], named: list[ast.keyword], context: Context
) -> str:
    name = source.fresh(HELPER)
    helper = _UNDER.format(name=name, context=code(source, context))
    return source.replaced({old: [ast.Call(expression(name), given, named)]}, helper)


def uses_of_contexts(source: Source, function: Function) -> Iterator[tuple[ast.AST, Context]]:
    calls = (node for node in own_nodes(body_of(function)) if isinstance(node, ast.Call))
    for node in (*getattr(function, "decorator_list", ()), *calls):
        if name := source.contexts.context(node):
            yield node, CONTEXTS[name]


def swapped(source: Source, use: ast.AST, context: Context) -> str:
    return source.replaced({use: [expression(code(source, context))]})


def _swaps(source: Source, name: str, function: Function) -> Iterator[Edit]:
    bare = {node.value for node in own_nodes(body_of(function)) if isinstance(node, ast.Expr)}
    uses = list(uses_of_contexts(source, function))
    for (use, old), word in zip(uses, numbered(old.name for _, old in uses), strict=True):
        for edit in _each_context("swap", f"{word}-to-{{}}({name})", partial(swapped, source, use)):
            new = edit.context
            if new and new != old and (use not in bare or new.switches_when_called):
                yield edit


def _library(source: Source) -> Iterator[Edit]:
    """For a module whose code is elsewhere: its own `forward`, and those of its layers."""
    nodes = own_nodes(node for node in source.reach.building if isinstance(node, ast.expr))
    callees = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
    if all(callee.endswith("partial") for callee in callees):
        return
    made = [callee for callee in callees if callee.rpartition(".")[2][:1].isupper()]
    is_listed = made and all("nn." in each and "Transformer" not in each for each in made)
    count = sum("Sequential" not in each for each in made) if is_listed else _UNLISTED_LAYERS

    def text(call: str, index: int, context: Context) -> str:
        name, layers = source.fresh(HELPER), source.fresh("layers")
        call = call.format(name=name, layers=layers, index=index, count=count)
        helper = _IN_LIBRARY.format(name=name, context=code(source, context), call=call)
        return source.extended(helper)

    yield from _each_context("call", "{}(fn)", partial(text, "{name}(fn)", 0))
    for index in range(count if count > 1 else 0):
        name = f"{{}}(fn.layer{index + 1}of{count})"
        yield from _each_context("call", name, partial(text, _LAYER, index))
