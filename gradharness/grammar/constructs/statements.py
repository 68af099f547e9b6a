"""The statements."""

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.autograd import AUTOGRAD
from gradharness.grammar.constructs.functions import FUNCTIONS
from gradharness.grammar.constructs.kernels import KERNELS
from gradharness.grammar.constructs.statement import Statement, if_tracked
from gradharness.grammar.constructs.tensors import TENSORS
from gradharness.grammar.tree import Step

# Every derivative is positive on the inputs, so no two wrong gradients cancel. The ops and their
# constants are few, so that Inductor's kernel cache hits.
STATEMENTS = Registry(
    Statement("mul", "a plain op", "{new} = {a} * 2", basic=True, word="", weight=12),
    Statement(
        "add",
        "adding `x`",
        "{new} = {a} + x",
        resembles=(Step("mul", "x"),),
        basic=True,
        weight=4,
    ),
    Statement("sin", "`sin()`", "{new} = {a}.sin()", basic=True),
    Statement(
        "view",
        "`t()`",
        "{new} = {a}.t()",
        basic=True,
        aliases=True,
        spelled=("view", "t", "transpose", "permute", "squeeze", "unsqueeze"),
    ),
    Statement(
        "update",
        "`add_()`",
        "{a}.add_(1)",
        basic=True,
        writes=True,
        spelled=("*[!_]_",),
    ),
    Statement(
        "probe",
        "`is_grad_enabled()`",
        "{flag} = torch.is_grad_enabled()",
        flag="grad_on",
        basic=True,
        computes=False,
        spelled=("is_grad_enabled",),
    ),
    Statement(
        "break",
        "a graph break",
        "torch._dynamo.graph_break()",
        basic=True,
        computes=False,
        spelled=("graph_break",),
    ),
    Statement("join", "a sum of two results", "{new} = {a} + {earlier}", plainer=("add",)),
    Statement("matmul", "a matmul", "{new} = {a} @ {a}", plainer=("sin",)),
    Statement("reshape", "`reshape()`", "{new} = {a}.reshape({a}.shape)", plainer=("view",)),
    Statement("chunk", "`chunk()`", "{new} = {a}.chunk(1)[0]", plainer=("view", "reshape")),
    Statement("alias", "`contiguous()`", "{new} = {a}.contiguous()", plainer=("view",)),
    Statement(
        "accumulate",
        "`add_(x)`",
        "{a}.add_(x)",
        plainer=("add", "update"),
        writes=True,
    ),
    Statement(
        "detach",
        "`detach()`",
        "{new} = {a}.detach()",
        plainer=("view",),
        resembles=(Step("mul", "data"),),
        aliases=True,
        spelled=("detach",),
        cuts_tape=True,
    ),
    Statement(
        "detach_in_place",
        "`detach_()`",
        "{a}.detach_()",
        plainer=("update", "break", "detach"),
        in_place=True,
    ),
    Statement(
        "track",
        "`requires_grad_()`",
        "{a}.requires_grad_()",
        plainer=("break",),
        spelled=("requires_grad_",),
    ),
    Statement(
        "dot_data",
        "`.data`",
        "{new} = {a}.data",
        plainer=("view", "detach"),
        resembles=(Step("mul", "data"),),
    ),
    Statement(
        "dot_data_update",
        "`.data.add_()`",
        "{a}.data.add_(1)",
        plainer=("update", "dot_data"),
    ),
    Statement(
        "dot_data_assign",
        "setting `.data`",
        "{a}.data = {a}.data * 2",
        plainer=("update", "break", "dot_data"),
    ),
    Statement(
        "factory", "`ones_like()`", "{new} = torch.ones_like({a})", resembles=(Step("mul", "data"),)
    ),
    Statement(
        "tracked_factory",
        "`ones(requires_grad=True)`",
        "{new} = torch.ones({a}.shape, dtype={a}.dtype, device={a}.device, requires_grad=True)",
        plainer=("break", "factory"),
    ),
    Statement(
        "read_requires_grad",
        "`.requires_grad`",
        "{flag} = {a}.requires_grad",
        flag="tracked",
        plainer=("probe",),
        computes=False,
    ),
    Statement(
        "hook",
        "`register_hook()`",
        if_tracked("{a}.register_hook(lambda gradient: gradient * 10)"),
        plainer=("break", "read_requires_grad"),
        spelled=("register_hook",),
    ),
    Statement(
        "retain_grad",
        "`retain_grad()`",
        if_tracked("{a}.retain_grad()"),
        plainer=("break", "read_requires_grad"),
        spelled=("retain_grad",),
    ),
    Statement(
        "autograd_grad",
        "`autograd.grad()`",
        "{new} = {a}\n"
        + if_tracked(
            "{new} = torch.autograd.grad([{a}], [x], [torch.ones_like({a})], retain_graph=True)[0]"
        ),
        plainer=("break", "read_requires_grad"),
    ),
    Statement(
        "backward",
        "`backward()`",
        if_tracked("{a}.backward(torch.ones_like({a}), retain_graph=True)"),
        plainer=("break", "read_requires_grad", "autograd_grad"),
    ),
    Statement(
        "layer",
        "`Linear`",
        "{new} = self.layer({a})",
        state="self.layer = torch.nn.Linear(2, 2)",
        plainer=("sin", "matmul"),
        resembles=(Step("mul", "weight"),),
    ),
    Statement(
        "norm",
        "`BatchNorm1d`",
        "{new} = self.norm({a})",
        state="self.norm = torch.nn.BatchNorm1d(2)",
        plainer=("sin", "layer"),
        # It counts its batches in place.
        resembles=(Step("mul", "weight"), Step("update", "buffer")),
    ),
    # The writer knows what there is to return, and whether these two need a condition.
    Statement("return", "`return`", "return", computes=False),
    Statement("raise", "`raise`", 'raise ValueError("stop")', computes=False, fails=True),
    Statement(
        "fail_running",
        "a bad index",
        # On a GPU, a bad index is a device-side assert, after which the process can do nothing.
        "{new} = {a}.cpu().gather(0, torch.full_like({a}.cpu(), 7, dtype=torch.long))"
        ".to({a}.device)",
        plainer=("raise",),
        fails=True,
    ),
    Statement(
        "fail_tracing",
        "a shape error",
        "{new} = {a} + {a}.new_ones(5)",
        plainer=("raise", "fail_running"),
        fails=True,
    ),
    *TENSORS,
    *FUNCTIONS,
    *AUTOGRAD,
    *KERNELS,
    Statement(
        "operator",
        "an operator",
        "{new} = {operator}",
        drawn=False,
    ),
)
