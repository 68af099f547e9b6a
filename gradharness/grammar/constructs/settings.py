"""Settings of the compiler under which autograd's state takes another path."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gradharness.core.registry import Registry
from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import (
    BREAK,
    MUL,
    SIN,
    UPDATE,
    VIEW,
    Block,
    Body,
    Program,
    Scope,
    Step,
)


@dataclass(frozen=True, kw_only=True)
class Setting(Construct):
    for_all: bool = False
    # As TORCH_CONFIG.
    config: Mapping[str, object] = field(default_factory=dict, hash=False)
    # Statements on which it has an effect.
    works: tuple[Body, ...] = ()

    def plainest(self) -> Program:
        return Program((SIN,), calls=("grad",), setting=self.name)


_RECOMPUTED = (
    *(
        (Step(op, returned=False), SIN)
        for op in ("matmul", "random", "dropout", "norm", "saving_function")
    ),
    (Step("sin", "data", returned=False), Step("product", "x"), Step("update", "data")),
)
_DIFFERENTIATING = tuple(
    (SIN, Step(op), SIN) for op in ("autograd_grad", "backward", "create_graph", "force")
)

SETTINGS = Registry(
    Setting("defaults", "", basic=True, word=""),
    Setting(
        "no_memory_budget",
        "a memory budget of 0",
        config={"torch._functorch.config.activation_memory_budget": 0.0},
        works=_RECOMPUTED,
    ),
    Setting(
        "half_memory_budget",
        "a memory budget of 0.5",
        config={"torch._functorch.config.activation_memory_budget": 0.5},
        works=_RECOMPUTED,
        plainer=("no_memory_budget",),
    ),
    Setting(
        "traced_autograd",
        "`trace_autograd_ops`",
        config={"torch._dynamo.config.trace_autograd_ops": True},
        works=(
            *_DIFFERENTIATING,
            *((Step("sin", returned=False), Step(op)) for op in ("autograd_grad", "backward")),
            (Step("mul", "nonleaf"), Step("add"), Step("autograd_grad")),
            *((Step(op), Step("consuming_grad")) for op in ("sin", "view")),
            (Step("sin", returned=False), Step("consuming_grad")),
            (Step("sin", "x_view"), Step("consuming_grad")),
            (Step("sin", "nonleaf_view"), Step("add"), Step("backward")),
            (Step("layer"), Step("backward"), Step("backward")),
            (MUL, Step("hook"), SIN, Step("backward")),
        ),
    ),
    Setting(
        "compiled_backward",
        "`compiled_autograd`",
        config={"torch._dynamo.config.compiled_autograd": True},
        works=(
            *_DIFFERENTIATING[1:3],
            (Step("function"), Step("hook"), Step("backward")),
            (Step("sparse_lookup"), Step("backward"), Step("mul", "x"), Step("backward")),
        ),
    ),
    Setting(
        "nested_breaks",
        "`nested_graph_breaks`",
        config={"torch._dynamo.config.nested_graph_breaks": True},
        works=tuple(
            (Block("no_grad", (MUL, BREAK, MUL), form), Step("add"))
            for form in ("around", "decorator", "manager", "generator")
        ),
    ),
    Setting(
        "no_view_replay",
        "view replay off",
        config={"torch._functorch.config.view_replay_for_aliased_outputs": False},
        works=((VIEW,), (MUL, Step("row"), UPDATE), (MUL, Step("expand"))),
    ),
    Setting(
        "scalar_outputs",
        "`capture_scalar_outputs`",
        config={"torch._dynamo.config.capture_scalar_outputs": True},
        # Without it, a while_loop that needs a gradient is left to eager.
        works=(
            (Scope("while_loop", (SIN,)),),
            (Step("item"),),
            (Scope("scan", (SIN,)),),
            (Scope("while_loop", (Block("no_grad", (SIN,)), Step("add"))),),
        ),
    ),
    Setting(
        "traced_parameters",
        "`Parameter()` traced",
        config={"torch._dynamo.config.graph_break_on_nn_param_ctor": False},
        works=((MUL, Step("parameter"), SIN),),
    ),
    Setting(
        "debug_asserts",
        "`debug_assert`",
        config={"torch._functorch.config.debug_assert": True},
        works=((SIN, VIEW), (MUL, UPDATE, SIN)),
    ),
    Setting(
        "deduplication",
        "`use_graph_deduplication`",
        config={"torch._dynamo.config.use_graph_deduplication": True},
        works=((Scope("loop", (Step("matmul"), SIN, MUL)),),),
    ),
    Setting(
        "checked_leaves",
        "the escaped-gradient check",
        config={"torch._dynamo.config.leaf_function_check_escaped_gradients": True},
        works=((Step("leaf_function"),),),
    ),
)
