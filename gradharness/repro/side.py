"""The function `run` of a repro: one side's calls, eager or compiled, and what it then reads."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import Template

from gradharness.core import conventions, limits, runner_names
from gradharness.core.case import AUTOCAST, grad_mode
from gradharness.core.finding import Finding
from gradharness.core.result import Draws
from gradharness.core.runner_specs import OPTIONS
from gradharness.grammar.code import indent
from gradharness.grammar.tree import decode
from gradharness.repro.subject import Subject, offset
from gradharness.worker.compare.aspects import kind_of
from gradharness.worker.compare.aspects.record import Reading

_CONTEXTS = {
    "grad": "torch.enable_grad",
    "no_grad": "torch.no_grad",
    "inference": "torch.inference_mode",
}
# Around an expression of the case's own, whose names the script must not take for its own.
OPEN, CLOSE = "\1", "\2"
_FOR_DRAWS = {
    Draws.INDUCTORS: "import gradharness",
    Draws.EAGERS: "import torch._inductor.config\ntorch._inductor.config.fallback_random = True",
    Draws.PINNED: "torch.nn.functional.dropout = lambda x, *args, **kwargs: x * 1  # the sides draw other masks",  # noqa: E501
}
_AS_INDUCTOR = "contextlib.nullcontext() if compiled else gradharness.InductorRandom()"
# Otherwise the sides would differ by chance, and the script would show a fault that is none.
_DREW_NOTHING = "assert compiled or {0}.get_rng_state().equal(torch.Generator({1}).manual_seed({2}).get_state())"  # noqa: E501
_NO_TF32 = "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False"
# A kernel fails after its launch has returned.
_WAIT = "torch.cuda.synchronize()"
_SUPPRESSED = "contextlib.suppress(Exception)"
_ANY_OUTPUT = (
    'for out in torch.utils._pytree.tree_leaves(output) if getattr(out, "requires_grad", False)'
)


class Side:
    def __init__(self, finding: Finding, subject: Subject, shims: Sequence[str]) -> None:
        self._finding, self._subject, self._replay = finding, subject, finding.outcome.replay
        self._variants = runner_names.variants(finding.target.runner)
        self._spec = runner_names.spec(finding.target.runner)
        self._runner = self._spec.lines
        self._lines = [self._runner, *(variant.lines for variant in self._variants)]
        self._patches = [patch.lines for patch in self._spec.patches if patch.name in shims]
        self._on_gpu = finding.target.device == "cuda"
        self.reading = kind_of(finding.symptom).reading or Reading("None", backward=True)
        if ".grad_fn." in finding.mismatch.access and not self._replay.history:
            self._hold_leaf()
        self._repeats = self.reading.repeats
        self._calls = self._modes()
        self._wrapper, self._module = self._wrapped()

    @property
    def value(self) -> str:
        return self._fill(self.reading.value)

    def setup(self) -> list[str]:
        texts = [_NO_TF32 * self._on_gpu, *self._patches, *(lines.setup for lines in self._lines)]
        settings = self._replay.settings
        texts += [
            f"import {line.partition(' = ')[0].rpartition('.')[0]}; {line}".replace("$", "$$")
            for line in settings
        ]
        texts += [
            self.reading.setup,
            conventions.COTANGENT * self._weighted,
            _FOR_DRAWS.get(self._draws, ""),
        ]
        return self._fill("\n".join(filter(None, texts))).splitlines() + self._wrapper

    def function(self, looped: bool) -> list[str]:
        """With `looped`, the calls are one loop. Otherwise each is written out."""
        body = [*self._subject.start]
        body += [
            'torch.compiler.set_stance("default" if compiled else "force_eager")'
        ] * self._replay.has_compiled_parts
        body += self._calling(looped)
        for around in filter(None, (lines.around for lines in self._lines)):
            body = self._under(
                f"{self._fill(around)} if compiled else contextlib.nullcontext()", body
            )
        result = self._result
        return ["def run(compiled):", *indent(body + [f"return {result}"] * (result != "None"))]

    @property
    def _result(self) -> str:
        return "seen" if self.reading.in_mode else self.value

    def _calling(self, looped: bool) -> list[str]:
        calls, body = self._calls, []
        (last, mode), *_ = calls[::-1]
        casts = any(AUTOCAST in mode for _, mode in calls)
        if self._repeats:
            turn = self._call(str(last), mode, last, first=None)
            turn = self._under(self.reading.around, turn)
            body += [f"for call in range({limits.WARM_UP_CALLS + 1}):", *indent(turn)]
        elif turns := self._replay.warm_up_calls:
            for index, mode in calls:
                turn = self._call(str(index), mode, index, None if index == calls[0][0] else False)
                body += [f"for call in range({turns + 1}):", *indent(turn)]
        elif (
            looped
            and len(calls) == last + 1 > 1
            and not (casts or any(map(self._raises, range(last))))
        ):
            modes = ", ".join(_CONTEXTS[mode] for _, mode in calls)
            turn = self._call("call", "mode", last, first=None)
            body += [f"for call, mode in enumerate([{modes}]):", *indent(turn)]
        else:
            for index, mode in calls:
                body += self._call(str(index), mode, index, first=index == calls[0][0])
        return body

    def _hold_leaf(self) -> None:
        """The way to a leaf behind an input is gone once the call has updated that input."""
        found = self._finding.mismatch
        self.reading = replace(self.reading, before=f"held = {_own(found.access)}")
        numbers = found.numbers.replace(found.access, "held")
        self._finding = replace(
            self._finding, mismatch=replace(found, access="held", numbers=numbers)
        )

    def _modes(self) -> list[tuple[int, str]]:
        """The calls up to the one that differs, which the same compiled object makes."""
        witness, mismatch = self._finding.witness, self._finding.mismatch
        calls = decode(witness.program).calls if witness.program else self._replay.calls
        modes = [*calls[: mismatch.call], mismatch.ambient]
        own = self._replay.one_build_per_mode or self._repeats
        others = () if own else self._spec.modes
        return [
            (index, mode)
            for index, mode in enumerate(modes)
            if mode == mismatch.ambient or grad_mode(mode) in others
        ]

    def _call(self, call: str, mode: str, index: int, first: bool | None) -> list[str]:
        """`first` is None in a loop, where `index` is that of the last turn."""
        subject, reading, is_last = self._subject, self.reading, index == self._calls[-1][0]
        lines = self._cleared() * (first is not True) + subject.make_inputs(call)
        inside = self._build() if first is not False else []
        if self._runner.traces and inside:
            # The tracer's own call uses up the inputs, and in a file it may run backward.
            inside = self._under(self._context(mode, always=True), inside)
            inside += self._cleared() * (reading.backward and not self._finding.witness.program)
            inside += subject.make_inputs(call)
            lines, inside = lines + self._under("call == 0" * (first is None), inside, "if"), []
        elif first is None:
            inside = self._under("call == 0", inside, "if")
        before = [*(each.before_call for each in self._lines), reading.before]
        inside += filter(None, map(self._fill, before))
        inside += [subject.seed(offset(conventions.CALL_SEED, call))] * self._replay.drew
        inside.append(f"output = f({self._arguments()})")
        inside += [_WAIT] * self._on_gpu
        generator = ("torch.cuda", '"cuda"') if self._on_gpu else ("torch", "")
        seed = offset(conventions.CALL_SEED, call)
        inside += [_DREW_NOTHING.format(*generator, seed)] * (self._draws is Draws.PINNED)
        # CUDA graphs replay a call only if the last one's backward has run.
        needed = reading.backward or self._repeats or self._replay.warm_up_calls
        needed = needed or self._may_need_earlier_backward
        backward = self._backward(call) if needed and not self._spec.for_inference else []
        backward += [_WAIT] * bool(backward and self._on_gpu)
        if self._raises(index) and is_last and reading.in_mode:
            # A failed compile can abandon a guard, which resets the mode once the error is freed.
            inside = ["try:", *indent(inside), "except Exception:", f"    return {self.value}"]
        elif self._raises(index) and not (is_last and reading.catches):
            inside = ["output = None"] * bool(backward) + self._under(_SUPPRESSED, inside)
            backward = backward and self._under(_SUPPRESSED, backward)
        inside += [f"seen = {self.value}"] * (is_last and reading.in_mode)
        drawing = _AS_INDUCTOR if self._draws is Draws.INDUCTORS else ""
        lines += self._under(drawing, self._under(self._context(mode), inside) + backward)
        if is_last and reading.catches:
            return [
                "try:",
                *indent(lines),
                "except Exception as error:",
                "    return repr(error)[:300]",
            ]
        return lines

    def _raises(self, index: int) -> bool:
        return any(
            c.call == index and (c.raised or c.eager_raised) for c in self._finding.outcome.calls
        )

    def _context(self, mode: str, always: bool = False) -> str:
        """Grad is on anyway, unless a call has left it off."""
        may_leak = self.reading.in_mode or len(self._calls) > 1 or self._repeats
        may_leak |= "set_grad_enabled" in self._finding.witness.source
        plain = mode.removesuffix(AUTOCAST)
        items = [f"{_CONTEXTS.get(plain, plain)}()"] * (plain != "grad" or may_leak or always)
        items += [f'torch.autocast("{self._finding.target.device}")'] * (mode != plain)
        return ", ".join(items)

    @staticmethod
    def _under(header: str, lines: list[str], keyword: str = "with") -> list[str]:
        return [f"{keyword} {header}:", *indent(lines)] if header else lines

    def _cleared(self) -> list[str]:
        replay = self._replay
        cleared = [f"{_own(module)}.zero_grad()" for module in replay.modules]
        cleared += [f"{_own(tensor)}.grad = None" for tensor in replay.parameters + replay.buffers]
        needed = self.reading.backward or replay.warm_up_calls or not self._finding.witness.program
        return ["; ".join(cleared)] if cleared and needed and not self._repeats else []

    @property
    def _callee(self) -> str:
        """The function in DDP or FSDP, for a variant that wraps it."""
        return "".join(lines.wrap for lines in self._lines).replace("$module", self._module)

    def _build(self) -> list[str]:
        built = "$built"
        for template in (*(lines.build for lines in self._lines), self._runner.finish):
            built = template.replace("$built", built)
        eager = self._module if self._by_position else "fn"
        line = f"f = {self._fill(built)} if compiled else {self._callee or eager}"
        if not (self._runner.traces and self._reached and "$numbers" in self.reading.value):
            return [line]
        state = f"{self._module}.state_dict()"
        return [f"state = copy.deepcopy({state})", line, f"{self._module}.load_state_dict(state)"]

    def _backward(self, call: str) -> list[str]:
        """With the worker's own cotangents, where those may matter."""
        outputs = self._replay.outputs
        if outputs is None:
            return [f"torch.autograd.backward([out.sum() {_ANY_OUTPUT}])"]
        if self._weighted:
            roots = ", ".join(f"({seed}, {_own(access)})" for seed, access in outputs)
            strided = self._replay.strided and (
                int(call) % 2 == 0 if call.isdigit() else "call % 2 == 0"
            )
            tracked = f"for seed, out in [{roots}] if out.requires_grad"
            starts = f"[(out, cotangent(out, seed, {strided})) {tracked}]"
            return [
                f"starts = {starts}",
                "torch.autograd.backward([t.clone() for t, _ in starts], [w for _, w in starts])",
            ]
        roots = ", ".join(_own(access) for _, access in outputs)
        if len(outputs) == 1:
            return [f"if {roots}.requires_grad:", f"    {roots}.sum().backward()"]
        return [
            f"torch.autograd.backward([out.sum() for out in [{roots}] if out.requires_grad])"
        ] * bool(outputs)

    @property
    def _may_need_earlier_backward(self) -> bool:
        """A model's backward can change its state, as when a checkpoint runs a batch norm again."""
        is_state = self._finding.symptom.aspect == "mutation" and bool(self._replay.modules)
        return is_state and len(self._calls) > 1 and not self._finding.witness.program

    @property
    def _draws(self) -> Draws:
        return self._replay.draws if self._finding.mismatch.kind == "wrong" else Draws.OWN

    @property
    def _weighted(self) -> bool:
        in_a_file = self.reading.catches and not self._finding.witness.program
        wanted = self.reading.backward and ("$numbers" in self.reading.value or in_a_file)
        return wanted and bool(self._replay.outputs)

    @property
    def _reached(self) -> tuple[str, ...]:
        return self._replay.modules + self._replay.parameters + self._replay.buffers

    @property
    def _by_position(self) -> bool:
        return "$inputs" in self._runner.build and bool(self._subject.keywords)

    def _arguments(self) -> str:
        keywords = self._subject.keywords
        spread = f"*{keywords}.values()" if self._by_position else f"**{keywords}"
        return ", ".join([*self._subject.positional, *[spread] * bool(keywords)])

    def _wrapped(self) -> tuple[list[str], str]:
        """For a tracer, a module with all that `fn` reaches, which would otherwise be baked in."""
        replay, traces = self._replay, self._runner.traces
        converts = traces and not replay.returns_tensors
        is_module = self._reached == ("fn",)
        ready = (is_module or (traces and not self._reached)) and not (
            converts or self._by_position
        )
        if ready or not any("$module" in lines.build + lines.wrap for lines in self._lines):
            return [], "fn"
        named = (
            f"{name!r}: args[{replay.positional + i}]" for i, name in enumerate(replay.keywords)
        )
        arguments = (
            f"*args[:{replay.positional}], **{{{', '.join(named)}}}" if replay.keywords else "*args"
        )
        result = f"{'self[0]' if is_module else 'fn'}({arguments})"
        if converts:
            as_tensor = "lambda v: v if torch.is_tensor(v) else torch.tensor(bool(v))"
            result = f"torch.utils._pytree.tree_map({as_tensor}, {result})"
        loose = {
            f"tensor{i}": access for i, access in enumerate(replay.parameters + replay.buffers)
        }
        swapped = ", ".join(
            f"{_own(access)}=self.{name}" for name, access in loose.items() if access.isidentifier()
        )
        swaps = f"unittest.mock.patch.dict(globals(), {swapped})" * bool(
            swapped and self._runner.swaps_state
        )
        base = "ModuleList" if replay.modules else "Module"
        forward = ["def forward(self, *args):", *indent(self._under(swaps, [f"return {result}"]))]
        lines = ["", f"class Wrapper(torch.nn.{base}):", *indent(forward)]
        made = (
            f"Wrapper([{', '.join(map(_own, replay.modules))}])" if replay.modules else "Wrapper()"
        )
        if not loose:
            return lines, made
        kinds = ["parameter"] * len(replay.parameters) + ["buffer"] * len(replay.buffers)
        registered = (
            f'wrapper.register_{kind}("{name}", {_own(loose[name])})'
            for kind, name in zip(kinds, loose, strict=True)
        )
        return [*lines, "", "; ".join([f"wrapper = {made}", *registered])], "wrapper"

    def _fill(self, template: str) -> str:
        mismatch, subject = self._finding.mismatch, self._subject
        # A baseline keeps no expression for the numbers, and a plain value has none.
        access = mismatch.access + ".grad" * self.reading.backward
        numbers = mismatch.numbers or (
            f"torch.as_tensor({access}).flatten().tolist()" if mismatch.gap else f"repr({access})"
        )
        follows = len(self._calls) > 1 and "fn" in self._replay.modules and self._replay.takes_index
        keywords = [f"{v.name}=True" for v in self._variants if v in OPTIONS]
        options = "".join(f", {each}" for each in (*keywords, *self._replay.compile_keywords))
        fn, as_it_is = self._callee or "fn", self._replay.has_compiled_parts and not options
        text = Template(template).substitute(
            fn=fn,
            as_compiled=fn if as_it_is else f"torch.compile({fn}{options})",
            collectives="nccl" if self._on_gpu else "gloo",
            module=self._module,
            args=_as_tuple(", ".join(subject.positional)),
            kwargs=subject.keywords or "{}",
            inputs=_as_tuple(self._arguments()),
            options=options,
            small=self._replay.elements <= limits.FUSED_ELEMENTS,
            follow_training="f.train(fn.training)" * follows,
            compiles=self._runner.compiles,
            defects=self._runner.defects,
            access=_own(mismatch.access),
            numbers=_own(numbers.replace("$arguments", self._arguments())),
        )
        if self._finding.witness.program and not self._replay.history:
            return re.sub(r"\bargs\[(\d+)\]", lambda found: subject.positional[int(found[1])], text)
        return text


def _own(expression: str) -> str:
    return OPEN + expression + CLOSE


def _as_tuple(items: str) -> str:
    return (
        "tuple(args)"
        if items == "*args"
        else f"({items}{',' * (bool(items) and ',' not in items)})"
    )
