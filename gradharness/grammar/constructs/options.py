"""What holds for a whole program: its dtype, and what changes between its calls."""

from dataclasses import dataclass

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import MUL, Step


@dataclass(frozen=True, kw_only=True)
class Dtype(Construct):
    """Its name is torch's."""


@dataclass(frozen=True, kw_only=True)
class Change(Construct):
    """What `make_inputs` does to every second call. Its phrase follows the program's."""

    # In place of that phrase, for a program of one call, in which nothing has changed yet.
    at_first: str = ""
    # The expression for x's `requires_grad`, or the whole line that makes x.
    tracked: str = "True"
    make: str = ""
    # A line that changes the module.
    of_model: str = ""
    # A statement on which it has an effect.
    work: Step = MUL


DTYPES = Registry(
    Dtype("float32", "", basic=True, word=""),
    Dtype("float64", "in `float64`"),
    Dtype("bfloat16", "in `bfloat16`"),
)

CHANGES = Registry(
    Change("none", "", basic=True, word=""),
    Change(
        "input_gains_grad",
        "as `x` gains `requires_grad`",
        at_first="with `x` untracked",
        tracked="call % 2 == 1",
    ),
    Change(
        "input_loses_grad",
        "as `x` loses `requires_grad`",
        tracked="call % 2 == 0",
        plainer=("input_gains_grad",),
    ),
    Change(
        "shape_changes",
        "as the shape changes",
        at_first="with `x` uniform",
        make="x = torch.full((2 + call % 2,) * 2, 0.3{dtype}, requires_grad=True)",
    ),
    Change(
        "unfreeze",
        "as parameters are unfrozen",
        at_first="with frozen parameters",
        of_model="fn.requires_grad_(call % 2 == 1)",
        work=Step("layer", "data"),
    ),
    Change(
        "freeze",
        "as parameters are frozen",
        of_model="fn.requires_grad_(call % 2 == 0)",
        work=Step("layer", "data"),
        plainer=("unfreeze",),
    ),
    Change(
        "eval_then_train",
        "from `eval()` to `train()`",
        at_first="in `eval()`",
        of_model="fn.train(call % 2 == 1)",
        work=Step("norm", "data"),
    ),
)
