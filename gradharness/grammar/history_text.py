"""Spells a named history as a function, for a generated program or for any case file."""

import re
from collections.abc import Sequence
from string import Template

from gradharness.grammar.code import indent
from gradharness.grammar.constructs import OPERANDS
from gradharness.grammar.constructs.histories import History

# The words of a history as Python, for a case of which nothing is known. Each may use earlier ones.
_DEFINITIONS = {
    "args": """\
wanted = inspect.signature(make_inputs).parameters.values()
made = make_inputs(*(0 for p in wanted if p.default is p.empty and p.kind < p.VAR_POSITIONAL))
args, kwargs = ((), made) if isinstance(made, dict) else (getattr(made, "args", made), getattr(made, "kwargs", {}))""",  # noqa: E501
    "inputs": "inputs = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)]",
    "some": """\
def some(what, found):
    if not (found := list(found)):
        raise ValueError(f"it has no {what}")
    return found""",
    "head": 'head = max(some("tensor input", inputs), key=torch.is_floating_point)',
    "given": """\
def given(v):
    swapped = tree_map(lambda t: v if t is head else t, (args, kwargs))
    return fn(*swapped[0], **swapped[1])""",
    "reached": """\
own = globals()["fn"]
cells = [cell.cell_contents for cell in getattr(own, "__closure__", None) or ()]
reached = [own, getattr(own, "__self__", None), *cells, *getattr(own, "__globals__", globals()).values()]""",  # noqa: E501
    "model": "model = torch.nn.ModuleList(v for v in reached if isinstance(v, torch.nn.Module))",
    "weights": "weights = [*model.parameters(), *(v for v in reached if isinstance(v, torch.nn.Parameter))]",  # noqa: E501
    "held": """\
spaces = [getattr(own, "__globals__", globals()), *map(vars, model.modules())]
inner = [v for space in spaces for key, v in space.items() if key[0] != "_" or key == "_modules"]
plain = [v for v in inner if hasattr(v, "__dict__") and not (callable(v) or inspect.ismodule(v))]
held = [dict(enumerate(args)), kwargs, *spaces, *map(vars, plain), *(v for v in inner if isinstance(v, dict))]""",  # noqa: E501
    "tensors": """\
def tensors(out):
    found = some("floating-point output", (t for t in tree_leaves(out) if torch.is_tensor(t) and t.is_floating_point()))
    return [t for t in found if t.requires_grad] or found""",  # noqa: E501
    # Weighted, since the plain sum of a normalised output has no gradient.
    "total": """\
def total(t):
    return (t * torch.arange(t.numel(), device=t.device).cos().view(t.shape)).sum() / t.numel() ** 0.5""",  # noqa: E501
    "loss": "def loss(out):\n    return sum(map(total, tensors(out)))",
}
_OF_ANY_CASE = {
    "args": "*args, **kwargs",
    "first": "head",
    "other": "head.detach().div(2).requires_grad_(head.requires_grad) if head.is_floating_point() else head.roll(1)",  # noqa: E501
    "floats": 'some("floating-point input", filter(torch.is_floating_point, inputs))',
    "leaves": 'some("leaf that requires grad", {t: 0 for t in inputs + weights if t.is_leaf and t.requires_grad})',  # noqa: E501
    "parameters": 'some("parameter", dict.fromkeys(weights))',
    "layers": 'some("layer", (m for m in model.modules() if m not in (model, own) and not [*m.children()]))',  # noqa: E501
    "buffers": "[t for t in model.buffers() if t.is_floating_point()]",
    "holders": "held",
    "held_args": "*held[0].values(), **kwargs",
    "places": 'some("Python value of that kind", places)',
    "device": "torch.empty(0).device.type",
}
_IMPORTS = ("import inspect, torch", "from torch.utils._pytree import tree_leaves, tree_map")


def for_file(history: History) -> list[str]:
    """The function's body. All is local to it, so that it takes no name from the file."""
    text = Template(history.code).substitute(_OF_ANY_CASE)
    for name, definition in reversed(_DEFINITIONS.items()):
        if name == "args" or re.search(rf"(?<![.\w]){name}\b(?!=)", text):
            text = f"{definition}\n{text}"
    return indent([*_IMPORTS, *history.imports, *text.split("\n")])


def for_program(
    history: History,
    inputs: Sequence[str],
    making: list[str],
    outputs: Sequence[bool],
    stateful: bool,
) -> list[str]:
    """`making` makes the inputs, and `outputs` says of each output whether it is a tensor."""
    first, *rest = inputs
    leaves = [name for name in inputs if name not in OPERANDS or OPERANDS[name].is_tracked_leaf]
    text = Template(history.code).substitute(
        args=", ".join(inputs),
        first=first,
        other=f"{first}.detach().div(2).requires_grad_({first}.requires_grad)",
        floats=f"[{', '.join(inputs)}]",
        leaves=f"[{', '.join(leaves + ['*fn.parameters()'] * stateful)}]",
        parameters="[*fn.parameters()]",
        buffers="[*fn.buffers()]" if stateful else "[]",
        layers="fn.children()",
        holders="[d for m in fn.modules() for d in (vars(m), m._modules)]" if stateful else "[]",
        held_args=", ".join(inputs),
        places="places",
        device=f"{first}.device.type",
    )
    alone = len(outputs) == 1
    listed = (
        r"[\1]" if alone else r"\1" if all(outputs) else r"[t for t in \1 if torch.is_tensor(t)]"
    )
    for pattern, spelled in (
        (r" \+ \[\]", ""),
        (r"\bloss\((\w+)\)", r"\1.sum()" if alone else r"sum(t.sum() for t in tensors(\1))"),
        (r"\btotal\((\w+)\)", r"\1.sum()"),
        (r"\bgiven\((\w+)\)", f"fn({', '.join([chr(92) + '1', *rest])})"),
        (r"\btensors\((\w+)\)\[-?\d\]", r"\1" if alone else r"\g<0>"),
        (r"\btensors\((\w+)\)", listed),
    ):
        text = re.sub(pattern, spelled, text)
    return ["def history(fn):", *indent([*making, *text.split("\n")])]
