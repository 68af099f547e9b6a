"""The ways to enter a context."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from gradharness.core.registry import Registry
from gradharness.grammar.code import Code, assign, indent
from gradharness.grammar.constructs.contexts import CONTEXTS, Context
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import ADD, BREAK, MUL, PROBE, Block, Body, Program
from gradharness.grammar.writer import Writer


@dataclass(frozen=True, kw_only=True)
class Form(Construct):
    """In its phrase, `{name}` is the context."""

    # Takes the context's code, the block's body, and whether the function ends with the block.
    write: Callable[[Writer, str, Body, bool], Code] | None = None
    # In place of `write`, for a form under which the statements after the block run too.
    write_with_rest: Callable[[Writer, str, Body, Body], Code] | None = None
    # In place of `write`: it decorates the enclosing function if the block is the whole of that,
    # and otherwise a helper.
    decorates: bool = False
    parentheses: bool = True
    # Its row in the report's heat map, where that does not depend on what stands around it.
    position: str = ""

    def fits(self, context: Context) -> bool:
        return self.parentheses or context.code.endswith("()")

    def entering(self, context: Context) -> Program:
        return context.against(MUL, Block(context.name, (MUL, PROBE), self.name), ADD)

    def plainest(self) -> Program:
        return self.entering(CONTEXTS["no_grad"])


def _with(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    return writer.body(body, ends).under(f"with {context}:")


def _around(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    return writer.helper(body).under(f"with {context}:")


def _items(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    if len(body) == 1 and isinstance(only := body[0], Block) and only.form == "with":
        return _with(writer, f"{context}, {CONTEXTS[only.context].code}", only.body, ends)
    writer.imports.add("import contextlib")
    return _with(writer, f"contextlib.nullcontext(), {context}", body, ends)


def _stored(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    code = _with(writer, name := writer.name("guard"), body, ends)
    code.hoisted.insert(0, f"{name} = {context}")
    return code


def _exit_stack(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    writer.imports.add("import contextlib")
    stack = writer.name("stack")
    header = f"with contextlib.ExitStack() as {stack}:"
    return writer.body(body, ends).under(header, f"{stack}.enter_context({context})")


def _manager(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    writer.imports.add("import contextlib")
    lines = [f"with {context}:", "    yield"]
    manager = writer.define("mode", [], ["@contextlib.contextmanager"], lines)
    return _with(writer, manager, body, ends)


def _suspended(writer: Writer, context: str, body: Body, rest: Body) -> Code:
    needed = writer.needed(inner := writer.body(body))
    lines = [f"with {context}:", *indent(writer.function(inner, needed, "yield"))]
    call = writer.define("produce", inner.reads, [], lines)
    code = Code([], inner.reads, list(needed)).then(writer.body(rest))
    return code.under(f"for {', '.join(needed) or '_'} in {call}:")


def _generator(writer: Writer, body: Body, *decorators: str) -> tuple[str, list[str], list[str]]:
    """The call that makes it, the names that it reads, and those that it yields."""
    needed = writer.needed(inner := writer.body(body))
    lines = writer.function(inner, needed, "yield")
    return writer.define("produce", inner.reads, [*decorators], lines), inner.reads, needed


def _resumed(writer: Writer, context: str, body: Body, ends: bool, between: Body = ()) -> Code:
    call, reads, needed = _generator(writer, body)
    pending = writer.name("pending")
    resume = Code([assign(needed, f"next({pending})")], [], needed).under(f"with {context}:")
    return Code([f"{pending} = {call}"], reads).then(writer.body(between), resume)


def _decorated_generator(writer: Writer, context: str, body: Body, ends: bool) -> Code:
    call, reads, needed = _generator(writer, body, f"@{context}")
    return Code([assign(needed, f"next({call})")], reads, needed)


FORMS = Registry(
    Form("with", "{name}", write=_with, basic=True, word=""),
    Form(
        "around",
        "{name} around a helper",
        write=_around,
        basic=True,
        position="around a call",
    ),
    Form(
        "decorator",
        "{name} as a decorator",
        decorates=True,
        basic=True,
        position="decorator on a helper",
    ),
    Form(
        "bare_decorator",
        "{name} as a bare decorator",
        decorates=True,
        parentheses=False,
        basic=True,
        plainer=("decorator",),
        position="decorator on a helper, no parentheses",
    ),
    Form("items", "{name} in a two-item `with`", write=_items),
    Form("stored", "{name} kept in a variable", write=_stored),
    Form("exit_stack", "{name} on an `ExitStack`", write=_exit_stack),
    Form("manager", "{name} in a `contextmanager`", write=_manager),
    Form(
        "generator",
        "{name} around `yield`",
        write_with_rest=_suspended,
        plainer=("manager",),
    ),
    Form("resumed", "{name} around `next()`", write=_resumed, plainer=("generator",)),
    Form(
        "generator_decorator",
        "{name} on a generator",
        write=_decorated_generator,
        plainer=("decorator", "generator", "resumed"),
    ),
    Form(
        "resumed_later",
        "{name} around a late `next()`",
        write=functools.partial(_resumed, between=(BREAK,)),
        plainer=("resumed",),
        for_all=False,
    ),
)


def basic_forms(context: Context) -> list[str]:
    return [form.name for form in FORMS if form.basic and form.fits(context)]


def split_decorators(body: Body) -> tuple[list[Block], Body]:
    """The blocks that decorate the function whose body this is, and what is left inside them."""
    decorators = []
    while len(body) == 1 and isinstance(block := body[0], Block) and FORMS[block.form].decorates:
        decorators.append(block)
        body = block.body
    return decorators, body


def decorators_of(blocks: list[Block]) -> list[str]:
    return [
        "@" + CONTEXTS[block.context].code.removesuffix("()" * (not FORMS[block.form].parentheses))
        for block in blocks
    ]
