"""The named histories: what a caller does with `fn`, other than one call and one backward.

A record's code is written in a few words, which `grammar.history_text` spells for each case:

- `$args` are the inputs, and `$first` is the first of them that has floating-point numbers.
  `$other` is like it, with other numbers. `given(v)` calls `fn` with `v` in its place.
- `$floats`, `$leaves`, `$parameters`, `$buffers` and `$layers` are lists.
- `$holders` are the dicts that hold the Python values which `fn` may read, and `$held_args` are the
  inputs as they stand in those. `$places` is `places`, which must not be empty.
- `$device` is a device's type.
- `tensors(out)` lists a result's tensors. `loss(out)` is a scalar of them all, `total(t)` of one.

The gradients of inputs and parameters are compared at the end anyway, so few return anything.
"""

from dataclasses import KW_ONLY, dataclass
from textwrap import dedent
from typing import Any

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import SIN, Body, Program, Scope, Step


@dataclass(frozen=True)
class History(Construct):
    """Its phrase follows the program's, as in "`x.sin()` in double backward"."""

    code: str
    _: KW_ONLY
    # The plainest statements that it fits, and others on which it has an effect.
    work: Body = (SIN,)
    also: tuple[Body, ...] = ()
    # The constructs with which eager refuses it, and whether it fits statements other than those.
    unfit_for: tuple[str, ...] = ()
    is_general: bool = True
    # Whether it changes a Python value between calls, to which a traced graph is specialised.
    changes_python: bool = False

    def plainest(self) -> Program:
        return Program(self.work, history=self.name)


def _history(name: str, phrase: str, code: str, **more: Any) -> History:
    return History(name, phrase, dedent(code).strip(), for_all=False, **more)


def _between(name: str, phrase: str, edit: str, **more: Any) -> History:
    """With something done between forward and backward."""
    return _history(name, phrase, f"out = fn($args)\n{edit}\nloss(out).backward()", **more)


def _under(name: str, phrase: str, context: str, **more: Any) -> History:
    code = f"with {context}:\n    out = fn($args)\nloss(out).backward()"
    return _history(name, phrase, code, **more)


def _transformed(name: str, phrase: str, call: str, **more: Any) -> History:
    return _history(
        name,
        f"called in {phrase}",
        f"{_SCALAR}return {call}",
        unfit_for=("saving_function", "checkpoint"),
        **more,
    )


def _changing(name: str, phrase: str, test: str, changed: str, **more: Any) -> History:
    """Each argument, attribute and global `v` that passes the test takes four values in turn."""
    code = f"""
        items = [(holder, key, v) for holder in $holders for key, v in holder.items()]
        places = [(h, key, v) for h, key, v in items if {test} and str(key)[:1] != "_"]
        for turn in range(4):
            for holder, key, v in $places:
                holder[key] = {changed}
            out = fn($held_args)
            loss(out).backward()
        """
    plain = {"plainer": ("accumulation",), "is_general": False, "work": (Step("norm"),)}
    return _history(name, f"as its {phrase} change", code, changes_python=True, **plain | more)


def _hidden(op: str, operand: str = "last") -> Step:
    return Step(op, operand, returned=False)


_TWO_HEADS = (SIN, Step("sin", "y"))
_HEADS = (
    (SIN, SIN),
    (_hidden("sin"), SIN, Step("exp", "earlier")),
    (Step("sin", "y"), Step("view", "x")),
)
_LAYER, _MATMUL = (Step("layer"),), (Step("matmul"),)
_BATCH = (Step("contract", "data"),)
_SAVING = (
    _BATCH,
    (Step("product", "data"),),
    (Step("exp"),),
    (_hidden("mul"), SIN),
    (_hidden("view"), SIN),
)
_RANDOM = ((Step("random"),), (Step("norm"),))
_CASTING = ((Scope("no_autocast", _MATMUL),), _LAYER, (_hidden("matmul"), Step("saving_function")))
_CHECKPOINT = ("from torch.utils.checkpoint import checkpoint",)
_AUTOCAST = "torch.autocast($device, torch.bfloat16)"
_TENFOLD = "lambda gradient: gradient * 10"
_DOUBLING = "lambda _, args, v: v * 2 if torch.is_tensor(v) else v"
_SCALAR = "def scalar(v):\n    out = given(v)\n    return loss(out)\n\n"
# Enough for a compiler to choose otherwise what to save.
_LARGER = (
    "larger = torch.cat([$first.detach()] * (2 + 256 // $first.numel()))\n"
    "larger.requires_grad_($first.requires_grad)\n"
)
_STEP = "out = fn($args)\nloss(out).backward()"
_SGD = "optimizer = torch.optim.SGD($leaves, lr=0.01, weight_decay=0.5)"

HISTORIES = Registry(
    History("calls", "", "", basic=True, word=""),
    _history(
        "accumulation",
        "over two backward passes",
        """
        for _ in range(2):
            out = fn($args)
            loss(out).backward()
        """,
        also=_RANDOM,
    ),
    _history(
        "two_forwards",
        "called twice before backward",
        """
        other = $other
        first, second = fn($args), given(other)
        loss(first).backward()
        loss(second).backward()
        """,
        plainer=("accumulation",),
        also=(
            *_RANDOM,
            (Step("spectral_layer"),),
            (Step("product", "buffer"), Step("update", "buffer")),
        ),
    ),
    _history(
        "chained",
        "fed its own result",
        """
        out = fn($args)
        v = tensors(out)[0]
        out = given(v)
        loss(out).backward()
        """,
        plainer=("two_forwards",),
    ),
    _history(
        "two_sizes",
        "called on two sizes before backward",
        f"{_LARGER}first, second = fn($args), given(larger)\n"
        "loss(first).backward()\nloss(second).backward()",
        plainer=("two_forwards",),
        unfit_for=("y",),
    ),
    _history(
        "pending_backward",
        "with another graph pending",
        """
        gain = torch.ones((), requires_grad=True)
        pending = sum((gain * t.detach()).sum() for t in $floats + $buffers)
        fn($args)
        pending.backward()
        return gain.grad
        """,
        also=(
            (Step("norm"),),
            *(
                (Step(op, "data"), Step("sin", "data"))
                for op in ("dot_data_update", "dot_data_assign", "set", "view")
            ),
        ),
    ),
    _history(
        "hold_output",
        "with a result held over a call",
        """
        held, other = fn($args), $other
        given(other)
        return tensors(held)
        """,
        also=((Step("factory"), Step("accumulate")),),
    ),
    *(
        _history(
            f"{which}_output",
            f"with backward from its {which} output",
            f"out = fn($args)\nt = tensors(out)[{index}]\ntotal(t).backward()",
            work=_TWO_HEADS,
            also=_HEADS,
            plainer=("first_output",) * bool(index),
        )
        for which, index in (("first", 0), ("last", -1))
    ),
    _history(
        "retain_graph",
        "with `retain_graph`",
        "out = fn($args)\nloss(out).backward(retain_graph=True)\nloss(out).backward()",
        also=_SAVING,
    ),
    _history(
        "later_retain_graph",
        "with a later `retain_graph`",
        f"{_STEP}\nout = fn($args)\nloss(out).backward(retain_graph=True)\nloss(out).backward()",
        plainer=("accumulation", "retain_graph"),
        also=((_hidden("matmul"), SIN),),
    ),
    *(
        _history(
            name,
            f"with a {phrase}backward per output",
            f"""
            out = fn($args)
            for t in tensors(out):
                if t.requires_grad:
                    total(t).backward({option})
            """,
            work=_TWO_HEADS,
            also=_HEADS * bool(option),
            is_general=bool(option),
            plainer=("first_output", "retain_graph"),
        )
        for name, phrase, option in (
            ("each_output", "", "retain_graph=True"),
            ("each_output_freed", "freeing ", ""),
        )
    ),
    _history(
        "some_inputs",
        "with `backward(inputs=)`",
        "out = fn($args)\nloss(out).backward(inputs=$leaves[:1])",
        work=_TWO_HEADS,
        also=(
            (Step("sin", "y"), Step("asking_function", "y"), Step("add")),
            (Step("sin", "y"), Step("hook"), Step("add")),
        ),
    ),
    _history(
        "between_outputs",
        "with `grad()` between outputs",
        """
        out = fn($args)
        t = tensors(out)[-1]
        return torch.autograd.grad(total(t), tensors(out)[0])
        """,
        work=(SIN, SIN),
    ),
    _history(
        "double_backward",
        "in double backward",
        """
        out = fn($args)
        slopes = torch.autograd.grad(loss(out) ** 2, $leaves, create_graph=True, allow_unused=True)
        sum(slope.square().sum() for slope in slopes if slope is not None).backward()
        """,
        also=_SAVING,
        unfit_for=("withholding_function",),
    ),
    _history(
        "batched_backward",
        "with `is_grads_batched`",
        """
        out = fn($args)
        value = loss(out)
        batch = value.new_tensor([1, 2])
        return torch.autograd.grad(value, $leaves[0], batch, is_grads_batched=True)
        """,
    ),
    _history(
        "optimizer_step",
        "over two `SGD` steps",
        f"""
        {_SGD}
        for _ in range(2):
            optimizer.zero_grad()
            out = fn($args)
            loss(out).backward()
            optimizer.step()
        """,
        plainer=("accumulation",),
        also=((Scope("autocast", _LAYER),),),
    ),
    _between(
        "edit_input",
        "with an input edited after it",
        "with torch.no_grad():\n    torch._foreach_mul_($floats, 2)",
        also=_SAVING,
    ),
    _between(
        "edit_parameter",
        "with a parameter edited after it",
        "with torch.no_grad():\n    torch._foreach_mul_($parameters, 2)",
        work=_LAYER,
        plainer=("edit_input",),
        also=((Step("product", "weight"),),),
    ),
    _history(
        "step_before_backward",
        "with `step()` before backward",
        f"""
        {_SGD}
        first, second = fn($args), fn($args)
        loss(first).backward()
        optimizer.step()
        loss(second).backward()
        """,
        plainer=("two_forwards", "edit_input", "edit_parameter"),
    ),
    _between(
        "edit_output",
        "with its output edited",
        "tensors(out)[0].mul_(2)",
        also=(
            *_SAVING,
            *_HEADS,
            (_hidden("sin"), Step("view")),
            (_hidden("sin"), Step("row"), Step("slice", "earlier")),
        ),
        unfit_for=("expand", "overlap"),
    ),
    _between(
        "output_hook",
        "with a hook on its output",
        f"tensors(out)[0].register_hook({_TENFOLD})",
        also=_HEADS,
    ),
    _history(
        "hook_added",
        "with a tensor hook added later",
        f"{_STEP}\nfor leaf in $leaves:\n    leaf.register_hook({_TENFOLD})\n{_STEP}",
        plainer=("accumulation",),
        also=((_hidden("detach", "y"), Step("product", "x")),),
    ),
    _history(
        "module_hook_added",
        "with a forward hook added later",
        f"{_STEP}\nfor layer in $layers:\n    layer.register_forward_hook({_DOUBLING})\n{_STEP}",
        work=_LAYER,
        plainer=("accumulation",),
    ),
    _changing("changing_floats", "floats", "type(v) is float", "v * (1 - turn / 5)"),
    _changing("changing_integers", "integers", "type(v) is int", "v + turn"),
    _changing("changing_flags", "flags", "type(v) is bool", "v != bool(turn % 2)"),
    _changing(
        "changing_layers",
        "layers",
        'isinstance(v, torch.nn.Module) and not [*v.children()] and key != "fn"',
        "copy.deepcopy(v) if turn else v",
        imports=("import copy",),
    ),
    _history(
        "forward_ad",
        "under forward AD",
        """
        with forward_ad.dual_level():
            dual = forward_ad.make_dual($first.detach(), torch.ones_like($first))
            out = given(dual)
            return [forward_ad.unpack_dual(t).tangent for t in tensors(out)]
        """,
        imports=("from torch.autograd import forward_ad",),
        also=((Step("jvp_function"),),),
        unfit_for=("saving_function",),
    ),
    _transformed("in_func_grad", "`func.grad`", "torch.func.grad(scalar)($first.detach())"),
    _transformed(
        "in_vmap",
        "`vmap`",
        "torch.func.vmap(scalar)(torch.stack([$first, $other]))",
        plainer=("in_func_grad",),
    ),
    _transformed(
        "in_func_jvp",
        "`func.jvp`",
        "torch.func.jvp(scalar, ($first.detach(),), (torch.ones_like($first),))",
        plainer=("forward_ad", "in_func_grad"),
    ),
    _transformed(
        "in_func_vjp",
        "`func.vjp`",
        "torch.func.vjp(scalar, $first.detach())[1]($first.new_ones(()))",
        plainer=("in_func_grad",),
    ),
    _under(
        "in_pack_hooks",
        "called in `saved_tensors_hooks`",
        "torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)",
        also=_SAVING,
    ),
    _history(
        "in_checkpoint",
        "called in `checkpoint`",
        "out = checkpoint(fn, $args, use_reentrant=False)\nloss(out).backward()",
        imports=_CHECKPOINT,
        plainer=("in_pack_hooks",),
        also=_RANDOM,
    ),
    _history(
        "checkpointed_sizes",
        "checkpointed on two sizes",
        f"{_LARGER}{_SCALAR}first = checkpoint(scalar, $first, use_reentrant=False)\n"
        "(first + checkpoint(scalar, larger, use_reentrant=False)).backward()",
        imports=_CHECKPOINT,
        plainer=("two_sizes", "in_checkpoint"),
        also=((_hidden("layer"), _hidden("sin"), _hidden("total"), SIN),),
        unfit_for=("y",),
    ),
    _history(
        "in_reentrant_checkpoint",
        "called in reentrant `checkpoint`",
        f"{_SCALAR}checkpoint(scalar, $first, use_reentrant=True).backward()",
        imports=_CHECKPOINT,
        plainer=("in_checkpoint",),
        also=_RANDOM,
    ),
    _under("in_autocast", "called in `autocast`", _AUTOCAST, work=_MATMUL, also=_CASTING),
    _history(
        "backward_in_autocast",
        "with backward in `autocast`",
        f"out = fn($args)\nwith {_AUTOCAST}:\n    loss(out).backward()",
        work=_MATMUL,
    ),
    _history(
        "autocast_switched",
        "with `autocast` switched",
        """
        for enabled in (False, True, False):
            with torch.autocast($device, torch.bfloat16, enabled):
                out = fn($args)
            loss(out).backward()
        """,
        work=_MATMUL,
        plainer=("accumulation", "in_autocast"),
    ),
    _history(
        "inference_result",
        "with its inference result reused",
        """
        with torch.inference_mode():
            target = fn($args)
        out = fn($args)
        t = tensors(out)[-1] * tensors(target)[-1].clone() + tensors(target)[0].mean()
        total(t).backward()
        """,
    ),
    _history(
        "inference_input",
        "fed its inference result",
        """
        with torch.inference_mode():
            out = fn($args)
        v = tensors(out)[0]
        out = given(v)
        loss(out).backward()
        """,
        work=(Step("product", "y"),),
        also=((Step("add", "y"),), _LAYER),
        is_general=False,
    ),
    _history(
        "backward_in_inference",
        "with backward in `inference_mode`",
        "out = fn($args)\nvalue = loss(out)\nwith torch.inference_mode():\n    value.backward()",
        unfit_for=("checkpoint",),
    ),
)

NAMED = [history.name for history in HISTORIES if not history.basic]
