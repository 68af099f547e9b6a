"""Statements that copy, slice and overwrite tensors, or draw random ones."""

import functools

from gradharness.grammar.constructs.statement import Statement
from gradharness.grammar.tree import Step

_op = functools.partial(Statement, for_all=False)
_view = functools.partial(_op, aliases=True)
_write = functools.partial(_op, writes=True)

TENSORS = (
    _op("exp", "`exp()`", "{new} = {a}.exp()", plainer=("sin",)),
    _op(
        "product",
        "a product",
        "{new} = {a} * {last}",
        plainer=("add", "sin", "join"),
    ),
    _op(
        "contract",
        "`@ x`",
        "{new} = {a} @ x",
        plainer=("sin", "matmul", "product"),
    ),
    _op("total", "`sum(0)`", "{new} = {a}.sum(0, keepdim=True)"),
    _op("clone", "`clone()`", "{new} = {a}.clone()", spelled=("clone",)),
    _op("times_one", "`* 1.0`", "{new} = {a} * 1.0", plainer=("clone",)),
    _op("plus_zero", "`+ 0`", "{new} = {a} + 0", plainer=("clone", "times_one")),
    _view("row", "indexing", "{new} = {a}[0]", plainer=("view",)),
    _view("slice", "a slice", "{new} = {a}[1:]", plainer=("view", "row")),
    _view("unbind", "`unbind()`", "{new} = {a}.unbind()[1]", plainer=("view", "chunk", "row")),
    _view("expand", "`expand()`", "{new} = {a}[:1].expand(2, 2)", plainer=("view", "row", "slice")),
    _view("diagonal", "`diagonal()`", "{new} = {a}.diagonal()", plainer=("view", "row")),
    _write("scale", "`mul_()`", "{a}.mul_(2)", plainer=("update",)),
    _write(
        "sin_in_place",
        "`sin_()`",
        "{a}.sin_()",
        plainer=("update", "sin", "scale"),
    ),
    _write("copy", "`copy_()`", "{a}.copy_({earlier})", plainer=("update", "accumulate")),
    _write("fill_row", "an indexed write", "{a}[0] = 3", plainer=("update",)),
    _write(
        "copy_row",
        "a row assignment",
        "{a}[0] = {earlier}[1]",
        plainer=("update", "copy", "fill_row"),
    ),
    _write(
        "masked_write",
        "a masked write",
        "{a}[{a} > 0.25] = 3",
        plainer=("update", "fill_row"),
    ),
    _write("foreach", "`_foreach_add_()`", "torch._foreach_add_([{a}], 1)", plainer=("update",)),
    _op(
        "out",
        "`mul(out=new)`",
        "torch.mul({earlier}.detach(), 2, out=({new} := torch.empty_like({earlier})))",
        resembles=(Step("mul", "data"),),
    ),
    _op(
        "random",
        "`rand_like()`",
        "{new} = {a} * torch.rand_like({a})",
        spelled=("rand_like", "randn_like", "rand", "randn", "bernoulli"),
    ),
    _op(
        "dropout",
        "`dropout()`",
        "{new} = torch.nn.functional.dropout({a})",
        plainer=("random",),
        spelled=("dropout",),
    ),
    _op("item", "`item()`", "{new} = {a} * {a}.max().item()", plainer=("break",)),
    _op(
        "scatter",
        "`slice_scatter()`",
        "{new} = {a}.slice_scatter({a}[:1] * 2, 0, 1)",
        plainer=("clone",),
    ),
    _op(
        "sparse_lookup",
        "`embedding(sparse=True)`",
        "{new} = torch.nn.functional.embedding({a}.new_zeros(2).long(), {a}, sparse=True)",
        plainer=("clone",),
    ),
    _view(
        "strided",
        "`as_strided()`",
        "{new} = {a}.as_strided((2,), (1,), 1)",
        plainer=("view", "row"),
    ),
    _view(
        "reinterpret",
        "`view(dtype)`",
        "{new} = {a}.view(torch.int16).view({a}.dtype)",
        plainer=("view", "detach"),
        cuts_tape=True,
    ),
    _write(
        "write_back",
        "`copy_()` of the last result",
        "{a}.copy_({last})",
        plainer=("update", "copy"),
    ),
    _write("transpose_in_place", "`t_()`", "{a}.t_()", plainer=("view", "update")),
    _write(
        "unsqueeze_in_place",
        "`unsqueeze_()`",
        "{a}.unsqueeze_(0)",
        plainer=("view", "update", "transpose_in_place"),
    ),
    _write(
        "set",
        "`set_()`",
        "{a}.set_({a}.detach() * 2)",
        plainer=("update", "dot_data_assign"),
        cuts_tape=True,
    ),
    _view(
        "windows",
        "a gapped `unfold()`",
        "{new} = {a}.unfold(-1, 1, 2)[..., 0]",
        plainer=("view", "slice"),
    ),
    _view(
        "overlap",
        "an overlapping `unfold()`",
        "{new} = {a}.flatten()[:3].unfold(0, 2, 1)",
        plainer=("view", "expand", "windows"),
    ),
    _write(
        "out_into",
        "`mul(out=operand)`",
        "torch.mul(x.detach(), 2, out={a})",
        plainer=("update", "copy"),
        cuts_tape=True,
    ),
    _op("underivable", "`heaviside()`", "{new} = {a}.heaviside({a})", plainer=("sin",)),
)
