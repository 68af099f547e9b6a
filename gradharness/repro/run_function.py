"""The function `run` of a repro: one side's calls, eager or compiled, and what it then reads."""

import ast
import re
from collections.abc import Sequence, Set
from dataclasses import replace
from string import Template

from gradharness.core import conventions, limits, runner_names
from gradharness.core.case import AUTOCAST, GeneratedCase, grad_mode
from gradharness.core.finding import Finding
from gradharness.core.result import Draws
from gradharness.core.runner_specs import OPTIONS
from gradharness.core.text import assignment
from gradharness.grammar.code import indent
from gradharness.grammar.tree import decode
from gradharness.repro import snippets, wrapper
from gradharness.repro.witnessed import Witnessed
from gradharness.worker.compare.aspects import kind_of
from gradharness.worker.compare.aspects.record import Reading

_CONTEXTS = {"grad": "enable_grad", "no_grad": "no_grad", "inference": "inference_mode"}
SUPPRESSED = "contextlib.suppress(Exception)"


class RunFunction:
    def __init__(
        self, finding: Finding, code: Witnessed, shims: Sequence[str], hidden: Set[str]
    ) -> None:
        """`hidden` are the case's globals that have the name of one of the script's variables."""
        self._finding, self._code, self._hidden = finding, code, hidden
        self._replay, self._mismatch = finding.outcome.replay, finding.mismatch
        self._is_file = not isinstance(finding.witness, GeneratedCase)
        self._variants = runner_names.variants(finding.target.runner)
        self._spec = runner_names.spec(finding.target.runner)
        self._lines = [self._spec.lines, *(variant.lines for variant in self._variants)]
        self._patches = [patch.lines for patch in self._spec.patches if patch.name in shims]
        self._draws = self._replay.draws if self._mismatch.kind == "wrong" else Draws.OWN
        self._access = self._of_case(self._mismatch.access)
        self.reading = kind_of(finding.symptom).reading or Reading("None", backward=True)
        if ".grad_fn." in self._access and not self._replay.history:
            # The way to a leaf behind an input is gone once the call has updated that input.
            self.reading = replace(self.reading, before=f"held = {self._access}")
            self._access = "held"
        self._calls = self._modes()
        self._by_position = "$inputs" in self._spec.lines.build and bool(code.keywords)
        self._wrapper, self._module = wrapper.module_for(
            self._replay, self._lines, self._by_position, self._of_case
        )

    @property
    def value(self) -> str:
        return self._fill(self.reading.value)

    def setup(self) -> list[str]:
        """The blocks of code that must come before the function."""
        texts = [*self._patches, *(lines.setup for lines in self._lines), self.reading.setup]
        texts.append(snippets.FOR_DRAWS.get(self._draws, ""))
        blocks = [*map(self._fill, texts), *map(assignment, self._replay.settings)]
        if self._finding.target.device == "cuda":
            blocks.append(snippets.NO_TF32)
        if self._is_weighted:
            blocks.append(snippets.COTANGENT)
        return list(filter(None, [*blocks, *self._wrapper]))

    def definition(self) -> str:
        body = [*self._code.start]
        if self._replay.has_compiled_parts:
            body.append('torch.compiler.set_stance("default" if compiled else "force_eager")')
        body += self._calling()
        for around in filter(None, (lines.around for lines in self._lines)):
            body = under(f"{self._fill(around)} if compiled else contextlib.nullcontext()", body)
        if self._result != "None":
            body.append(f"return {self._result}")
        return _without_unread_names("\n".join(["def run(compiled):", *indent(body)]))

    @property
    def _result(self) -> str:
        return "seen" if self.reading.in_mode else self.value

    def _modes(self) -> list[tuple[int, str]]:
        """The calls up to the one that differs, which the same compiled object makes."""
        witness, mismatch = self._finding.witness, self._mismatch
        calls = (
            decode(witness.program).calls
            if isinstance(witness, GeneratedCase)
            else self._replay.calls
        )
        is_alone = self._replay.one_build_per_mode or self.reading.repeats
        others = () if is_alone else self._spec.modes
        modes = enumerate([*calls[: mismatch.call], mismatch.ambient])
        return [(at, m) for at, m in modes if m == mismatch.ambient or grad_mode(m) in others]

    def _calling(self) -> list[str]:
        if self.reading.repeats:
            turn = under(self.reading.around, self._call(*self._calls[-1], in_loop=True))
            return [f"for call in range({limits.WARM_UP_CALLS + 1}):", *indent(turn)]
        body, warm_up = [], self._replay.warm_up_calls
        for index, mode in self._calls:
            turn = self._call(index, mode, in_loop=warm_up > 0)
            body += [f"for call in range({warm_up + 1}):", *indent(turn)] if warm_up else turn
        return body

    def _call(self, index: int, mode: str, in_loop: bool) -> list[str]:
        reading, is_last = self.reading, index == self._calls[-1][0]
        is_first = index == self._calls[0][0] or reading.repeats
        lines = [] if is_first and not in_loop else self._cleared()
        lines += self._code.make_inputs(index)
        building, once = self._build() if is_first else [], "call == 0" if in_loop else ""
        if building and self._spec.lines.traces:
            # The tracer's own call uses up the inputs, and in a file it may run backward.
            building = under(self._context(mode, always=True), building)
            building += self._cleared() if reading.backward and self._is_file else []
            lines += under(once, [*building, *self._code.make_inputs(index)], "if")
            building = []
        inside = [*under(once if building else "", building, "if"), *self._forward(index)]
        backward = self._backward(index)
        if self._raises(index) and is_last and reading.in_mode:
            # A failed compile can abandon a guard, which resets the mode once the error is freed.
            inside = ["try:", *indent(inside), "except Exception:", f"    return {self.value}"]
        elif self._raises(index) and not (is_last and reading.catches):
            inside = [*(["output = None"] if backward else []), *under(SUPPRESSED, inside)]
            backward = backward and under(SUPPRESSED, backward)
        if is_last and reading.in_mode:
            inside.append(f"seen = {self.value}")
        drawing = snippets.AS_INDUCTOR if self._draws is Draws.INDUCTORS else ""
        lines += under(drawing, under(self._context(mode), inside) + backward)
        if is_last and reading.catches:
            return ["try:", *indent(lines), *snippets.RETURN_ERROR]
        return lines

    def _forward(self, index: int) -> list[str]:
        before = [*(each.before_call for each in self._lines), self.reading.before]
        lines = list(filter(None, map(self._fill, before)))
        seed, device = conventions.CALL_SEED + index, self._finding.target.device
        if self._replay.drew:
            lines += self._code.seeding(seed)
        lines += [f"output = f({self._arguments()})", *snippets.wait(device)]
        if self._draws is Draws.PINNED:
            lines += snippets.drew_nothing(device, seed)
        return lines

    def _backward(self, index: int) -> list[str]:
        """With the worker's own cotangents, where those may matter."""
        outputs = self._replay.outputs
        if not self._needs_backward or outputs == ():
            return []
        if outputs is None:
            lines = snippets.BACKWARD_FROM_ANY
        elif self._is_weighted:
            roots = ", ".join(f"({seed}, {self._of_case(access)})" for seed, access in outputs)
            lines = [f"backward([{roots}], strided={self._replay.strided and index % 2 == 0})"]
        elif len(outputs) == 1:
            root = self._of_case(outputs[0][1])
            lines = [f"if {root}.requires_grad:", f"    {root}.sum().backward()"]
        else:
            roots = ", ".join(self._of_case(access) for _, access in outputs)
            lines = [f"torch.autograd.backward([t.sum() for t in [{roots}] if t.requires_grad])"]
        return [*lines, *snippets.wait(self._finding.target.device)]

    @property
    def _needs_backward(self) -> bool:
        # A model's backward can change its state, as when a checkpoint runs a batch norm again.
        is_state = self._finding.symptom.aspect == "mutation" and bool(self._replay.modules)
        is_changed_earlier = is_state and len(self._calls) > 1 and self._is_file
        # CUDA graphs replay a call only if the last one's backward has run.
        is_repeated = self.reading.repeats or self._replay.warm_up_calls > 0
        is_wanted = self.reading.backward or is_repeated or is_changed_earlier
        return is_wanted and not self._spec.for_inference

    @property
    def _is_weighted(self) -> bool:
        may_matter = "$numbers" in self.reading.value or (self.reading.catches and self._is_file)
        return self.reading.backward and may_matter and bool(self._replay.outputs)

    def _raises(self, index: int) -> bool:
        calls = self._finding.outcome.calls
        return any(c.call == index and (c.raised or c.eager_raised) for c in calls)

    def _context(self, mode: str, always: bool = False) -> str:
        """Grad is on anyway, unless a call has left it off."""
        may_leak = self.reading.in_mode or len(self._calls) > 1 or self.reading.repeats
        may_leak |= "set_grad_enabled" in self._finding.witness.source
        items = []
        if grad_mode(mode) != "grad" or may_leak or always:
            items.append(f"torch.{_CONTEXTS[grad_mode(mode)]}()")
        if AUTOCAST in mode:
            items.append(f'torch.autocast("{self._finding.target.device}")')
        return ", ".join(items)

    def _cleared(self) -> list[str]:
        replay = self._replay
        is_needed = self.reading.backward or replay.warm_up_calls or self._is_file
        if self.reading.repeats or not is_needed:
            return []
        return [
            *(f"{self._of_case(module)}.zero_grad()" for module in replay.modules),
            *(f"{self._of_case(t)}.grad = None" for t in replay.parameters + replay.buffers),
        ]

    @property
    def _callee(self) -> str:
        """The function in DDP or FSDP, for a variant that wraps it."""
        return "".join(lines.wrap for lines in self._lines).replace("$module", self._module)

    def _build(self) -> list[str]:
        built, replay = "$built", self._replay
        for template in (*(lines.build for lines in self._lines), self._spec.lines.finish):
            built = template.replace("$built", built)
        eager = self._callee or (self._module if self._by_position else "fn")
        line = f"f = {self._fill(built)} if compiled else {eager}"
        has_state = replay.modules or replay.parameters or replay.buffers
        if not (self._spec.lines.traces and has_state and "$numbers" in self.reading.value):
            return [line]
        state = f"{self._module}.state_dict()"
        return [f"state = copy.deepcopy({state})", line, f"{self._module}.load_state_dict(state)"]

    def _arguments(self) -> str:
        if not (keywords := self._code.keywords):
            return ", ".join(self._code.positional)
        spread = f"*{keywords}.values()" if self._by_position else f"**{keywords}"
        return ", ".join([*self._code.positional, spread])

    def _numbers(self) -> str:
        if spelled := self._mismatch.numbers:
            spelled = spelled.replace(self._mismatch.access, self._access)
            return spelled.replace("$arguments", self._arguments())
        # A baseline keeps no expression for the numbers, and a plain value has none.
        read = f"{self._access}.grad" if self.reading.backward else self._access
        return (
            f"torch.as_tensor({read}).flatten().tolist()" if self._mismatch.gap else f"repr({read})"
        )

    def _of_case(self, access: str) -> str:
        """An expression of the case's, spelled so that no variable of the script's hides it."""

        def spelled(name: re.Match[str]) -> str:
            return f'globals()["{name[0]}"]' if name[0] in self._hidden else name[0]

        return re.sub(r"""(?<![\w.'"])\w+""", spelled, access)

    def _fill(self, template: str) -> str:
        replay, code = self._replay, self._code
        follows = len(self._calls) > 1 and "fn" in replay.modules and replay.takes_index
        keywords = [f"{v.name}=True" for v in self._variants if v in OPTIONS]
        options = "".join(f", {each}" for each in (*keywords, *replay.compile_keywords))
        fn, as_it_is = self._callee or "fn", replay.has_compiled_parts and not options
        text = Template(template).substitute(
            fn=fn,
            as_compiled=fn if as_it_is else f"torch.compile({fn}{options})",
            collectives="nccl" if self._finding.target.device == "cuda" else "gloo",
            module=self._module,
            args=_as_tuple(", ".join(code.positional)),
            kwargs=code.keywords or "{}",
            inputs=_as_tuple(self._arguments()),
            options=options,
            small=replay.elements <= limits.FUSED_ELEMENTS,
            follow_training="f.train(fn.training)" if follows else "",
            compiles=self._spec.lines.compiles,
            defects=self._spec.lines.defects,
            access=self._access,
            numbers=self._numbers(),
        )
        if self._is_file or replay.history:
            return text
        # A generated program's inputs have names of their own.
        return re.sub(r"\bargs\[(\d+)\]", lambda found: code.positional[int(found[1])], text)


def under(header: str, lines: list[str], keyword: str = "with") -> list[str]:
    return [f"{keyword} {header}:", *indent(lines)] if header else lines


def _without_unread_names(function: str) -> str:
    """The lines keep a call's result and the built object, which not every symptom reads."""
    names = (node for node in ast.walk(ast.parse(function)) if isinstance(node, ast.Name))
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    for name in {"output", "built"} - read:
        function = re.sub(rf"(?<=[ (]){name} :?= ", "", function)
    return function


def _as_tuple(items: str) -> str:
    if items == "*args":
        return "tuple(args)"
    return f"({items},)" if items and "," not in items else f"({items})"
