"""For a tracer, a module that holds all that `fn` reaches, which would otherwise be baked in."""

from collections.abc import Callable, Sequence

from gradharness.core.result import Replay
from gradharness.core.runner_specs import Lines
from gradharness.grammar.code import indent

_AS_TENSOR = "lambda v: v if torch.is_tensor(v) else torch.tensor(bool(v))"


def module_for(
    replay: Replay, lines: Sequence[Lines], by_position: bool, spelled: Callable[[str], str]
) -> tuple[list[str], str]:
    """The blocks of code that make it, and an expression for it. `lines[0]` are the runner's."""
    runner, reached = lines[0], replay.modules + replay.parameters + replay.buffers
    converts, is_module = runner.traces and not replay.returns_tensors, reached == ("fn",)
    is_ready = (is_module or (runner.traces and not reached)) and not (converts or by_position)
    if is_ready or not any("$module" in each.build + each.wrap for each in lines):
        return [], "fn"
    result = f"{'self[0]' if is_module else 'fn'}({_arguments(replay)})"
    if converts:
        result = f"torch.utils._pytree.tree_map({_AS_TENSOR}, {result})"
    body = [f"return {result}"]
    loose = {f"tensor{at}": each for at, each in enumerate(replay.parameters + replay.buffers)}
    swapped = [f"{access}=self.{name}" for name, access in loose.items() if access.isidentifier()]
    if swapped and runner.swaps_state:
        body = [f"with unittest.mock.patch.dict(globals(), {', '.join(swapped)}):", *indent(body)]
    forward = ["def forward(self, *args):", *indent(body)]
    base = "ModuleList" if replay.modules else "Module"
    definition = "\n".join([f"class Wrapper(torch.nn.{base}):", *indent(forward)])
    made = (
        f"Wrapper([{', '.join(map(spelled, replay.modules))}])" if replay.modules else "Wrapper()"
    )
    if not loose:
        return [definition], made
    registering = [f"wrapper = {made}"]
    for name, access in loose.items():
        kind = "parameter" if access in replay.parameters else "buffer"
        registering.append(f'wrapper.register_{kind}("{name}", {spelled(access)})')
    return [definition, "\n".join(registering)], "wrapper"


def _arguments(replay: Replay) -> str:
    """A tracer passes them all by position."""
    if not replay.keywords:
        return "*args"
    named = (f"{key!r}: args[{at}]" for at, key in enumerate(replay.keywords, replay.positional))
    return f"*args[:{replay.positional}], **{{{', '.join(named)}}}"
