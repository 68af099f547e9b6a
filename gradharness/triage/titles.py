"""A finding's title, in plain words."""

from __future__ import annotations

import itertools
from fnmatch import fnmatchcase

from gradharness.core.result import AUTOGRAD_CHECK, Mismatch, Symptom
from gradharness.grammar.functions import SPELLING
from gradharness.grammar.statements import STATEMENTS
from gradharness.grammar.tree import (
    BareCall,
    Block,
    Change,
    Context,
    Dtype,
    Enclosure,
    Form,
    Node,
    Op,
    Operand,
    Program,
    Scope,
    Step,
    nodes,
)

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
    "optimisation:not_frozen": "{subject} is not frozen, as it is with no_grad around the call",
    "optimisation:recompile": "{subject} is compiled again on every call",
    "optimisation:fallback": "{subject} falls back on every call",
    "graph:*": "{subject} leaves a malformed graph",
}
_OPERANDS = {
    Operand.UNTRACKED: "an untracked input",
    Operand.EARLIER: "an earlier tensor",
    Operand.WEIGHT: "a parameter",
    Operand.BUFFER: "a buffer",
    Operand.NON_LEAF: "a non-leaf input",
    Operand.INFERENCE: "an inference tensor",
    Operand.JAGGED: "a nested tensor",
}
_FORMS = {
    Form.WITH: "{a} {name} block",
    Form.AROUND_CALL: "a helper called in {a} {name} block",
    Form.DECORATOR: "a function decorated with {name}",
    Form.BARE_DECORATOR: "a function decorated with {name}",
    Form.ITEMS: "a with of {name} and another item",
    Form.STORED: "a stored {name} object",
    Form.EXIT_STACK: "{name} on an ExitStack",
    Form.MANAGER: "a contextmanager around {name}",
    Form.GENERATOR: "a generator that yields under {name}",
    Form.RESUMED: "a generator resumed under {name}",
    Form.GENERATOR_DECORATOR: "a generator decorated with {name}",
}
_ENCLOSURES = {
    Enclosure.LOOP: "a loop",
    Enclosure.IF_GRAD: "a branch on the mode",
    Enclosure.TRY: "a try",
    Enclosure.AUTOCAST: "autocast",
    Enclosure.CHECKPOINT: "a checkpoint",
    Enclosure.REENTRANT_CHECKPOINT: "a reentrant checkpoint",
    Enclosure.FUNC_GRAD: "func.grad",
    Enclosure.VJP: "func.vjp",
    Enclosure.VMAP: "vmap",
    Enclosure.COND: "torch.cond",
}
_CHANGES = {
    Change.INPUT_GAINS: "the input gains requires_grad",
    Change.INPUT_LOSES: "the input loses requires_grad",
    Change.SHAPE: "the shape changes",
    Change.UNFREEZE: "the parameters are unfrozen",
    Change.FREEZE: "the parameters are frozen",
    Change.TRAIN: "the model goes from eval to train",
}
_AMBIENT = {"grad": "with grad on", "no_grad": "under no_grad", "inference": "in inference mode"}


def for_program(runner: str, mismatch: Mismatch, program: Program) -> str:
    subject = _body(program.body) + (" in a module" if program.module else "")
    subject += f" in {program.dtype}" * (program.dtype is not Dtype.FLOAT32)
    *earlier, mode = program.calls
    holder = mismatch.where.partition(".")[0].partition("[")[0]
    state = {"fn": "the module's state", "output": "its output"}.get(holder, "its input")
    title = _sentence(mismatch.symptom, subject, f"output of {subject}", state)
    if program.change in _CHANGES:
        title += f", when {_CHANGES[program.change]} between calls"
    elif earlier and set(earlier) == {mode}:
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
            on = f" on {_OPERANDS[operand]}" if operand in _OPERANDS else ""
            return STATEMENTS[op].phrase + on
        case BareCall(context):
            return f"a bare {SPELLING[context].removeprefix('torch.')} call"
        case Block(context, body, form):
            return _inside(body, _block(context, form))
        case Scope(kind, body):
            return _inside(body, _ENCLOSURES[kind])


def _block(context: Context, form: Form) -> str:
    name = SPELLING[context].removeprefix("torch.").removesuffix("()")
    return _FORMS[form].format(a="an" if name[0] in "ei" else "a", name=name)


def _inside(body: tuple[Node, ...], around: str) -> str:
    if all(inner == Step(Op.MUL) for inner in body):
        return around
    inside = _body(body)
    return f"({inside}) in {around}" if len(list(nodes(body))) > 2 else f"{inside} in {around}"
