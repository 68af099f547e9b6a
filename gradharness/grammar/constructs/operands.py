"""The tensors that a statement can work on."""

from dataclasses import dataclass

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import Program, Step


@dataclass(frozen=True, kw_only=True)
class Operand(Construct):
    """The last of its `plainer` is the basic input that is most like it."""

    # For an input, the lines of `make_inputs` that make it. `{tracked}` is x's `requires_grad`.
    make: str = ""
    # For an input that aliases another, the other's name.
    base: str = ""
    # For a tensor that the program made, how many it has made since.
    age: int | None = None
    # Whether it is an input that gathers a gradient.
    is_tracked_leaf: bool = False
    # For a module's tensor, the line of `__init__` that makes it.
    state: str = ""
    # The statement by which the suites view it, and whether they update it outside inference mode.
    view: str = "view"
    updatable: bool = True
    # Few ops take a nested tensor, so `strategies` does not leave one as the latest.
    takes_any_op: bool = True

    def plainest(self) -> Program:
        return Program((Step("mul", self.name),))


_LOW, _HIGH = "[[0.1, 0.2], [0.3, 0.4]]", "[[0.5, 0.6], [0.7, 0.8]]"

OPERANDS = Registry(
    # The latest tensor made, which at first is x.
    Operand("last", "", basic=True, word="", weight=24, age=0),
    Operand(
        "x",
        "",
        make=f"x = torch.tensor({_LOW}{{dtype}}, requires_grad={{tracked}})",
        plainer=("last",),
        basic=True,
        word="",
        weight=2,
        is_tracked_leaf=True,
    ),
    Operand(
        "data",
        "an untracked input",
        make=f"data = torch.tensor({_HIGH}{{dtype}})",
        plainer=("last",),
        basic=True,
        word="untracked",
        weight=2,
    ),
    # The tensor that was the latest before that one.
    Operand("earlier", "an earlier tensor", plainer=("last", "x"), weight=2, age=1),
    Operand(
        "weight",
        "a parameter",
        state="self.weight = torch.nn.Parameter(torch.tensor([[0.4, 0.3], [0.2, 0.1]]))",
        plainer=("last", "x"),
    ),
    Operand(
        "buffer",
        "a buffer",
        state='self.register_buffer("buffer", torch.tensor([[0.8, 0.7], [0.6, 0.5]]))',
        plainer=("last", "data"),
    ),
    Operand(
        "nonleaf",
        "a non-leaf input",
        make=f"nonleaf = torch.tensor({_LOW}{{dtype}}, requires_grad=True) * 2",
        plainer=("last", "x"),
    ),
    Operand(
        "cached",
        "an inference tensor",
        make=f"with torch.inference_mode():\n    cached = torch.tensor({_HIGH}{{dtype}})",
        plainer=("last", "data"),
        updatable=False,
    ),
    Operand(
        "jagged",
        "a jagged tensor",
        make="rows = [torch.full((2, 2), 0.1{dtype}), torch.full((3, 2), 0.2{dtype})]\n"
        "jagged = torch.nested.nested_tensor(rows, layout=torch.jagged, requires_grad=True)",
        plainer=("last", "x"),
        view="chunk",
        takes_any_op=False,
        is_tracked_leaf=True,
    ),
    *(
        Operand(
            f"back{age}",
            "an earlier tensor",
            plainer=("last", "earlier", "x"),
            age=age,
            word="earlier",
            drawn=False,
        )
        for age in (2, 3)
    ),
    Operand(
        "y",
        "a second input",
        make=f"y = torch.tensor({_HIGH}{{dtype}}, requires_grad=True)",
        plainer=("last", "data", "x"),
        is_tracked_leaf=True,
        for_all=False,
    ),
    Operand(
        "twin",
        "an input given twice",
        make="twin = x",
        base="x",
        plainer=("last", "y", "x"),
        for_all=False,
    ),
    Operand(
        "x_view",
        "an input that views `x`",
        make="x_view = x.t()",
        base="x",
        plainer=("last", "nonleaf", "y", "twin", "x"),
        for_all=False,
    ),
    Operand(
        "data_view",
        "an untracked view input",
        make="data_view = data.t()",
        base="data",
        plainer=("last", "data"),
        for_all=False,
    ),
    Operand(
        "nonleaf_view",
        "a non-leaf view input",
        make="nonleaf_view = nonleaf.t()",
        base="nonleaf",
        plainer=("last", "x_view", "nonleaf"),
        for_all=False,
    ),
    Operand(
        "x_data",
        "`x.detach()` as an input",
        make="x_data = x.detach()",
        base="x",
        plainer=("last", "twin", "data"),
        for_all=False,
    ),
    *(
        Operand(
            name,
            phrase,
            make=f"{name} = {make}",
            base="data",
            plainer=("last", "data_view", "data"),
            for_all=False,
        )
        for name, phrase, make in (
            ("data_tail", "an input sliced from another", "data[1:]"),
            ("data_bits", "a `view(dtype)` input", "data.view(torch.int32)"),
            (
                "data_later",
                "an input aliased in odd calls",
                "data[:] if call % 2 else data.clone()",
            ),
        )
    ),
    Operand(
        "part",
        "a sliced input",
        make=f"part = torch.tensor({_HIGH}{{dtype}})[:1]",
        plainer=("last", "data"),
        for_all=False,
    ),
    Operand(
        "empty",
        "an empty input",
        make="empty = torch.ones(0{dtype})",
        plainer=("last", "data"),
        drawn=False,
    ),
    Operand(
        "attribute",
        "a tensor attribute",
        state=f"self.attribute = torch.tensor({_HIGH})",
        plainer=("last", "buffer", "data"),
        for_all=False,
    ),
    Operand(
        "tied",
        "a tied buffer",
        state=f'self.register_buffer("tied", torch.tensor({_HIGH}))\n'
        'self.register_buffer("again", self.tied)',
        plainer=("last", "buffer", "data"),
        for_all=False,
    ),
    Operand(
        "tagged",
        "a tensor subclass",
        make=f"tagged = torch.tensor({_LOW}{{dtype}}).as_subclass(Tagged).requires_grad_()",
        definitions=("class Tagged(torch.Tensor):\n    pass",),
        plainer=("last", "x"),
        is_tracked_leaf=True,
        for_all=False,
    ),
    Operand(
        "paired",
        "a wrapper subclass",
        make=f"halves = torch.tensor({_LOW}{{dtype}}), torch.tensor({_HIGH}{{dtype}})\n"
        "paired = TwoTensor(*halves).requires_grad_()",
        imports=("from torch.testing._internal.two_tensor import TwoTensor",),
        plainer=("last", "x"),
        takes_any_op=False,
        is_tracked_leaf=True,
        for_all=False,
    ),
    Operand(
        "paired_nonleaf",
        "a non-leaf wrapper subclass",
        make=f"parts = torch.tensor({_LOW}{{dtype}}), torch.tensor({_HIGH}{{dtype}})\n"
        "paired_nonleaf = TwoTensor(*parts).requires_grad_() * 2",
        imports=("from torch.testing._internal.two_tensor import TwoTensor",),
        plainer=("last", "paired", "nonleaf"),
        takes_any_op=False,
        for_all=False,
    ),
)

# The operands that name a tensor by its age, youngest first.
BY_AGE = [operand.name for operand in OPERANDS if operand.age is not None]

# For an operator's input, what follows the expression of its values. None changes its shape.
LAYOUTS = {
    "transposed": ".mT.contiguous().mT.detach()",
    "gapped": ".repeat_interleave(2, -1)[..., ::2].detach()",
    "offset": "[None].repeat_interleave(2, 0)[1].detach()",
    "negated": ".neg()._neg_view().detach()",
    "conjugated": ".conj().detach()",
}
# The same for values that samples seldom have.
EXTREMES = {
    "infinite": ".relu().reciprocal()",
    "minus infinite": ".relu().log()",
    "not a number": ".sqrt()",
    "huge": ".mul(1e30)",
    "out of range": ".mul(-3.0)",
}
# In the expression of an input, what makes one of its sizes larger in every call.
GROWTH = " + call"
