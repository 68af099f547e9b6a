"""A finding's title, in plain words, from the phrases on the records."""

import itertools

from gradharness.core.case import AUTOCAST, grad_mode
from gradharness.core.result import END_OF_HISTORY, Mismatch, Symptom
from gradharness.grammar.constructs import (
    CHANGES,
    CONTEXTS,
    DTYPES,
    ENCLOSURES,
    FORMS,
    HISTORIES,
    OPERANDS,
    SETTINGS,
    STATEMENTS,
)
from gradharness.grammar.tree import MUL, BareCall, Block, Body, Node, Program, Scope, Step, nodes
from gradharness.worker.compare.aspects import kind_of

_AMBIENT = {"grad": "with grad on", "no_grad": "under no_grad", "inference": "in inference mode"}
_PLURALS = {statement.phrase: statement.plural for statement in STATEMENTS if statement.plural}


def for_program(runner: str, mismatch: Mismatch, program: Program) -> str:
    parts = _body(program.body), "in a module" * program.module, DTYPES[program.dtype].phrase
    subject = " ".join(filter(None, parts))
    *earlier, mode = program.calls
    holder = mismatch.where.partition(".")[0].partition("[")[0]
    state = {"fn": "the module's state", "output": "its output"}.get(holder, "its input")
    output = "the caller's result from" if holder == END_OF_HISTORY else "output of"
    title = _sentence(mismatch.symptom, subject, f"{output} {subject}", state)
    if setting := SETTINGS[program.setting].phrase:
        title += f", with {setting}"
    if program.has_history:
        title += f", when {HISTORIES[program.history].phrase}"
    elif change := CHANGES[program.change].phrase:
        title += f", when {change} between calls"
    elif earlier and set(earlier) == {mode}:
        title += ", on a repeated call" + f" {_AMBIENT[mode]}" * (mode != "grad")
    elif earlier:
        title += f", when called {_AMBIENT[mode]} after a call {_AMBIENT[earlier[-1]]}"
    elif mode != "grad":
        title += f", when called {_AMBIENT[mode]}"
    return f"{runner}: {title}"


def for_file(runner: str, mismatch: Mismatch, case: str) -> str:
    title = _sentence(mismatch.symptom, case, f"{mismatch.where} of {case}", mismatch.where)
    mode = grad_mode(mismatch.ambient)
    states = [_AMBIENT[mode]] * (mode != "grad") + ["under autocast"] * (
        AUTOCAST in mismatch.ambient
    )
    return f"{runner}: {title}" + f", when called {' and '.join(states)}" * bool(states)


def _sentence(symptom: Symptom, subject: str, output: str, state: str) -> str:
    error = symptom.kind.partition(":")[2]
    return kind_of(symptom).sentence.format(
        subject=subject, output=output, state=state, error=error
    )


def _body(body: Body) -> str:
    runs = ((phrase, len(list(run))) for phrase, run in itertools.groupby(map(_node, body)))
    return " followed by ".join(_repeated(phrase, count) for phrase, count in runs)


def _repeated(phrase: str, count: int) -> str:
    if count == 1:
        return phrase
    return f"{count} {_PLURALS[phrase]}" if phrase in _PLURALS else f"{phrase}, {count} times,"


def _node(node: Node) -> str:
    match node:
        case Step(op, operand):
            return " on ".join(filter(None, [STATEMENTS[op].phrase, OPERANDS[operand].phrase]))
        case BareCall(context):
            return f"a bare {CONTEXTS[context].phrase} call"
        case Block(context, body, form):
            name = CONTEXTS[context].phrase.removesuffix("()")
            article = "an" if name[0] in "aeiou" else "a"
            return _inside(body, FORMS[form].phrase.format(a=article, name=name))
        case Scope(kind, body):
            return _inside(body, ENCLOSURES[kind].phrase)


def _inside(body: Body, around: str) -> str:
    if all(inner == MUL for inner in body):
        return around
    inside = _body(body)
    return f"({inside}) in {around}" if len(list(nodes(body))) > 2 else f"{inside} in {around}"
