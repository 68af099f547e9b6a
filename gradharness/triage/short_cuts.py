"""Goes straight to the part of a program that a known fault needs, in place of step by step.

What is tried depends only on the program and on the built-in known differences, and each try is
run. So a fault that this torch lacks is never assumed, and other cases have no say in an id.
"""

import functools
import itertools
from collections.abc import Iterator, Set

from gradharness.core.case import curated_folder
from gradharness.core.result import Symptom
from gradharness.grammar import trigger
from gradharness.grammar.constructs import CONSTRUCTS, CONTEXTS
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Body,
    Node,
    Program,
    Scope,
    Step,
    contexts,
)
from gradharness.store import known
from gradharness.triage import edits, symptoms
from gradharness.triage.ladder import Evaluate
from gradharness.triage.witness import Witness

Trigger = frozenset[str]

# No known fault needs more statements. Of a trigger's parts, the few smallest are worth a run.
_STATEMENTS = 4
_TRIES = 4


def short_cut(
    evaluate: Evaluate, witness: Witness, left: Set[int]
) -> tuple[set[int], Witness] | None:
    """Which of the nodes in `left` show a known fault with that symptom, and as what program."""
    is_error = "raises" in witness.symptom.kind
    rest = witness.with_program(edits.restrict(witness.program, left))
    for kept, part in _parts(witness, left):
        # A long jump lands on another fault more easily than a step does, so the text must fit too.
        if part.holds(evaluate) and (not is_error or part.gists(evaluate) == rest.gists(evaluate)):
            return kept, part
    return None


def _parts(witness: Witness, left: Set[int]) -> Iterator[tuple[set[int], Witness]]:
    """Parts of the nodes in `left`, each made as plain as a known trigger allows.

    Thousands of cases have the same few of these, so nearly all are look-ups.
    """
    program = witness.program
    slices = [each for each in edits.slices(program) if each <= left]
    for words in _known_triggers(witness.target.runner, witness.symptom):
        if _toward(witness, program, words) is None:
            continue
        tried: set[Program] = set()
        for size in range(1, _STATEMENTS + 1):
            for chosen in itertools.combinations(slices, size):
                kept = set[int]().union(*chosen)
                part = _toward(witness, edits.restrict(program, kept), words)
                if part and part not in tried and len(tried) < _TRIES:
                    tried.add(part)
                    yield kept, witness.with_program(part)
            if len(tried) == _TRIES:
                break


@functools.cache
def _known_triggers(runner: str, symptom: Symptom) -> list[Trigger]:
    """Those of the faults that have this symptom or can lead to it, the smallest first."""
    found = {
        words
        for cause, words in _known().get(runner, ())
        if cause == symptom or symptoms.causes(symptom, [cause], upstream=True)
    }
    return sorted(found, key=lambda words: (len(words), sorted(words)))


@functools.cache
def _known() -> dict[str, list[tuple[Symptom, Trigger]]]:
    faults: dict[str, list[tuple[Symptom, Trigger]]] = {}
    for entry in known.load(curated_folder() / "known.toml"):
        for match in entry.match:
            aspect, _, kind = match.symptom.partition(":")
            if kind and match.trigger is not None:
                faults.setdefault(entry.runner, []).append((Symptom(aspect, kind), match.trigger))
    return faults


def _toward(witness: Witness, program: Program, words: Trigger) -> Program | None:
    """With what is not in the trigger made plain, if all of the trigger is then left."""

    def plain(name: str, default: str = "") -> str:
        return next((each for each in _plainer(name) if trigger.word_of(each) in words), default)

    def visit(body: Body) -> Iterator[Node]:
        for node in body:
            match node:
                case Step(op, operand):
                    # These two have no word, and differ.
                    default = "x" if operand == "x" else Step.operand
                    yield Step(plain(op, "mul"), plain(operand, default))
                case BareCall(context) if plain(context):
                    yield node
                case Block(context, inner, form) if plain(context):
                    yield Block(plain(context), tuple(visit(inner)), plain(form, Block.form))
                case Scope(kind, inner) if plain(kind):
                    yield Scope(plain(kind), tuple(visit(inner)))
                case Block() | Scope():
                    yield from visit(node.body)

    calls = program.calls[: witness.call + 1][0 if "several_calls" in words else -1 :]
    # The caller's mode can stand for a context, as when the reducer moves one out.
    if (mode := trigger.last_mode(words)) != "grad" and mode != calls[-1]:
        if mode not in (CONTEXTS[name].mode for name in contexts(program.body)):
            return None
        calls = (*calls[:-1], mode)
    dtype, change, history, setting = map(plain, program.options, Program(()).options)
    module = program.module and "module" in words
    body = tuple(visit(program.body))
    part = Program(body, module, calls, dtype, change, history, setting, program.operator)
    return part if part.body and words <= set(trigger.of_program(part)) else None


@functools.cache
def _plainer(name: str) -> tuple[str, ...]:
    """Itself, and all that the reducer could make of it."""
    below = (each for plainer in CONSTRUCTS[name].plainer for each in _plainer(plainer))
    return tuple(dict.fromkeys((name, *below)))
