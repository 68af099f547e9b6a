"""A finding's title, in the words of the code, from the phrases on the records.

Suites meet different witnesses of one fault. So a title says only what the id is made from, which
holds of them all, unless the witness is the one program that every suite ends with.
"""

from collections.abc import Sequence
from typing import Any

from gradharness.core.case import AUTOCAST, Case, GeneratedCase, VariedCase, WatchedCase, grad_mode
from gradharness.core.registry import Registry
from gradharness.core.result import END_OF_HISTORY, Mismatch, Symptom, as_in_the_model
from gradharness.core.text import as_code, listed
from gradharness.grammar import trigger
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
from gradharness.grammar.tree import MUL, Block, Program, Scope, Step, decode, nodes, operators
from gradharness.worker.compare.aspects import kind_of

# Of a name that a user or a compiler chose.
_LONGEST_NAME = 60
_RESULT = "a result"
_MODES = {"grad": "", "no_grad": "no_grad", "inference": "inference_mode"}


def title(witness: Case, mismatch: Mismatch, words: Sequence[str]) -> str:
    """Without the runner. `words` are the finding's trigger."""
    if not isinstance(witness, GeneratedCase):
        return _of_file(witness, mismatch)
    if (program := decode(witness.program)) in trigger.spellings(words):
        return _of_spelling(program, mismatch, words)
    return _of_trigger(words, mismatch.symptom, program)


def _of_spelling(program: Program, mismatch: Mismatch, words: Sequence[str]) -> str:
    """One statement, and what stands around it."""
    step, *around = reversed(list(nodes(program.body)))
    assert isinstance(step, Step)
    statement, operand = STATEMENTS[step.op], OPERANDS[step.operand].phrase
    inside = [
        ("under", _context(node.context, node.form))
        if isinstance(node, Block)
        else ("in", ENCLOSURES[node.kind].phrase)
        for node in around
        if isinstance(node, Block | Scope)
    ]
    head = f"{statement.phrase} on {operand}" if operand else statement.on_input
    subject = [head, *map(" ".join, inside)]
    if step == MUL and any(isinstance(node, Scope) for node in around):
        # Any op would do, and an enclosure says more than it does.
        subject = [inside[0][1], *map(" ".join, inside[1:])]
    state = _place(mismatch.where.replace("fn.", "self.", 1))
    return _sentence(mismatch.symptom, [*subject, *_setting(words)], state)


def _of_trigger(words: Sequence[str], symptom: Symptom, program: Program) -> str:
    """All that the fault needs, and nothing of where each part stands."""
    parts = _parts(words)
    if names := [_code(operator.name) for operator in reversed(operators(program.body))]:
        unnamed = STATEMENTS["operator"].phrase
        parts = [each for part in parts for each in (names if part == unnamed else [part])]
    head, *others = dict.fromkeys(parts)
    with_others = f"with {listed(others, len(others))}" if others else ""
    return _sentence(symptom, [head, with_others, *_setting(words)])


def _parts(words: Sequence[str]) -> list[str]:
    """The most telling first."""
    if list(words) == ["no_grad"]:
        # Also the trigger of a fault that any context has, whatever is in it.
        return ["a grad-mode switch"]
    statements, operands = _named(words, STATEMENTS)[::-1], _named(words, OPERANDS)[::-1]
    rare = [each.phrase for each in statements if not each.basic]
    rare += [each.phrase for each in _named(words, ENCLOSURES)]
    basic = [each.phrase for each in statements if each.basic]
    inputs = [each.phrase for each in operands if not each.age]
    head, *rest = [*rare, *_contexts(words), *basic] or inputs[:1] or [STATEMENTS[MUL.op].phrase]
    return [
        head,
        *(phrase for phrase in rest if phrase not in basic),
        *(phrase for phrase in inputs if phrase != head),
        *(phrase for phrase in rest if phrase in basic),
        *(each.phrase for each in operands if each.age),
    ]


def _contexts(words: Sequence[str]) -> list[str]:
    contexts, forms = _named(words, CONTEXTS), _named(words, FORMS)
    ways = [form.phrase for form in forms]
    is_bare, is_nested = "bare_call" in words, "nested" in words
    names = [_context(context.name) for context in contexts]
    if len(names) == 1:
        ways += ["{name} as a plain call"] * is_bare + ["nested {name}"] * is_nested
        return [way.format(name=names[0]) for way in ways] or names
    # The trigger does not say which of several is entered in which way.
    ways += ["a context as a plain call"] * is_bare + ["nesting"] * is_nested
    return names + [way.format(name="a context") for way in ways]


def _context(name: str, form: str = Block.form) -> str:
    return FORMS[form].phrase.format(name=f"`{CONTEXTS[name].phrase.removesuffix('()')}`")


def _setting(words: Sequence[str]) -> list[str]:
    """How the program is called and compiled."""
    is_later, changes = "several_calls" in words, _named(words, CHANGES)
    phrases = [
        *(history.phrase for history in _named(words, HISTORIES)),
        *(f"with {setting.phrase}" for setting in _named(words, SETTINGS)),
        *(change.phrase if is_later else change.at_first for change in changes),
        _call(trigger.last_mode(words), is_later and not changes),
        *(dtype.phrase for dtype in _named(words, DTYPES)),
        "as a Python value changes" * ("changing_value" in words),
        "in a module" * ("module" in words),
    ]
    return list(filter(None, phrases))


def _call(ambient: str, is_later: bool = False) -> str:
    modes = filter(None, [_MODES[grad_mode(ambient)], "autocast" * (AUTOCAST in ambient)])
    around = " and ".join(f"`{mode}`" for mode in modes)
    if not around:
        return "in a later call" if is_later else ""
    return f"(with {around} around {'a later' if is_later else 'the'} call)"


def _of_file(case: Case, mismatch: Mismatch) -> str:
    if isinstance(case, VariedCase):
        # Which one is the witness depends on the seed, and so do its call and its tensors.
        name = case.file if case.comes_from_user else case.file.removeprefix("curated/")
        return _sentence(mismatch.symptom, ["a variation of", _code(name)])
    name = case.id if case.comes_from_user else case.id.removeprefix("curated/")
    if isinstance(case, WatchedCase):  # whose id is the line that compiled it
        name = case.lasting_id.rpartition(": ")[2]
    subject = [_code(name), _call(mismatch.ambient)]
    return _sentence(mismatch.symptom, subject, _place(as_in_the_model(mismatch.where)))


def _place(where: str) -> str:
    holder = where.partition(".")[0].partition("[")[0]
    return _RESULT if holder in ("output", END_OF_HISTORY) else _code(where)


def _code(name: str) -> str:
    return as_code(name, _LONGEST_NAME)


def _named(words: Sequence[str], kind: Registry[Any]) -> list[Any]:
    return [construct for construct in trigger.constructs(words) if construct.name in kind]


def _sentence(symptom: Symptom, subject: Sequence[str], place: str = "") -> str:
    kind = kind_of(symptom)
    return (kind.sentence if place else kind.unnamed or kind.sentence).format(
        subject=" ".join(filter(None, subject)),
        error=_code(symptom.kind.partition(":")[2]).strip("`"),
        output=_RESULT,
        state=place or "a tensor",
    )
