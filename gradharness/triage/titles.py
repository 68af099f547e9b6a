"""A finding's title, in plain words."""

from __future__ import annotations

import itertools
from fnmatch import fnmatchcase

from gradharness.generate.printer import SPELLING
from gradharness.generate.tree import (
    BareCall,
    Block,
    Context,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Step,
    nodes,
)
from gradharness.result import AUTOGRAD_CHECK, Mismatch, Symptom

# `{subject}` is the program or case, and `{output}` and `{state}` are the thing that differs.
_SENTENCES = {
    "requires_grad:gained": "{output} requires grad",
    "requires_grad:lost": "{output} does not require grad",
    "is_inference:gained": "{output} is an inference tensor",
    "is_inference:lost": "{output} is not an inference tensor",
    "observed_flag:*": "{subject} reads the wrong mode",
    "mode_after:*_leaked": "{subject} leaves {where} changed for the caller",
    "mode_after:*_kept": "{subject} does not change the caller's {where}",
    "value:wrong": "{output} has wrong values",
    "value:form": "{output} has the wrong dtype or shape",
    "value:structure": "{subject} returns another structure",
    "gradient:unexpected": "{subject} gives {state} a gradient where eager gives none",
    "gradient:zeros": "{subject} gives {state} a zero gradient where eager gives none",
    "gradient:missing": "{subject} gives {state} no gradient",
    "gradient:*": "{subject} gives {state} a wrong gradient",
    "mutation:requires_grad_gained": "{subject} makes {state} require grad",
    "mutation:requires_grad_lost": "{subject} leaves {state} not requiring grad",
    "mutation:*": "{subject} leaves wrong values in {state}",
    f"exception:raises:{AUTOGRAD_CHECK}": "{subject} fails an autograd check that eager passes",
    f"exception:*:{AUTOGRAD_CHECK}": "backward through {subject} fails an autograd check",
    "exception:raises:*": "{subject} raises {error}",
    "exception:backward_raises:*": "backward through {subject} raises {error}",
    "exception:accepts": "{subject} runs where eager raises",
    "exception:backward_accepts": "backward through {subject} runs where eager raises",
    "process_state:*": "{subject} leaves the process's state changed",
    "crash:*": "{subject} kills the process",
    "timeout:*": "{subject} hangs",
    "graph:*": "{subject} leaves a malformed graph",
}
_STATEMENTS = {
    Op.MUL: "an op",
    Op.ADD: "a sum with the input",
    Op.SIN: "an op that saves its input",
    Op.VIEW: "a view",
    Op.UPDATE: "an in-place op",
    Op.PROBE: "is_grad_enabled()",
    Op.BREAK: "a graph break",
}
_AMBIENT = {"grad": "with grad on", "no_grad": "under no_grad", "inference": "in inference mode"}


def for_program(runner: str, symptom: Symptom, program: Program) -> str:
    subject = _body(program.body) + (" in a module" if program.module else "")
    *earlier, mode = program.calls
    title = _sentence(symptom, subject, f"output of {subject}", "its input")
    if earlier and set(earlier) == {mode}:
        title += ", on a repeated call" + f" {_AMBIENT[mode]}" * (mode != "grad")
    elif earlier:
        title += f", when called {_AMBIENT[mode]} after a call {_AMBIENT[earlier[-1]]}"
    elif mode != "grad":
        title += f", when called {_AMBIENT[mode]}"
    return f"{runner}: {title}"


def for_file(runner: str, mismatch: Mismatch, case: str) -> str:
    title = _sentence(mismatch.symptom, case, f"{mismatch.where} of {case}", mismatch.where)
    called = f", when called {_AMBIENT[mismatch.ambient]}" if mismatch.ambient != "grad" else ""
    return f"{runner}: {title}{called}"


def _sentence(symptom: Symptom, subject: str, output: str, state: str) -> str:
    sentence = next(text for key, text in _SENTENCES.items() if fnmatchcase(str(symptom), key))
    return sentence.format(
        subject=subject,
        output=output,
        state=state,
        where=f"{symptom.kind.partition('_')[0]} mode",
        error=symptom.kind.partition(":")[2],
    )


def _body(body: tuple[Node, ...]) -> str:
    runs = ((phrase, len(list(run))) for phrase, run in itertools.groupby(map(_node, body)))
    return " followed by ".join(_repeated(phrase, count) for phrase, count in runs)


def _repeated(phrase: str, count: int) -> str:
    if count == 1:
        return phrase
    plurals = {"an op": "ops", "a view": "views", "an in-place op": "in-place ops"}
    return f"{count} {plurals[phrase]}" if phrase in plurals else f"{phrase}, {count} times,"


def _node(node: Node) -> str:
    match node:
        case Step(op, operand):
            return _STATEMENTS[op] + (" on an untracked input" * (operand is Operand.UNTRACKED))
        case BareCall(context):
            return f"a bare {SPELLING[context].removeprefix('torch.')} call"
        case Block(context, body, form):
            block = _block(context, form)
            if all(inner == Step(Op.MUL) for inner in body):
                return block
            inside = _body(body)
            return (
                f"({inside}) in {block}" if len(list(nodes(body))) > 2 else f"{inside} in {block}"
            )


def _block(context: Context, form: Form) -> str:
    name = SPELLING[context].removeprefix("torch.").removesuffix("()")
    article = "an" if name[0] in "ei" else "a"
    if form is Form.WITH:
        return f"{article} {name} block"
    if form is Form.AROUND_CALL:
        return f"a helper called in {article} {name} block"
    return f"a function decorated with {name}"
