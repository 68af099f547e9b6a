"""The function `run` of a repro whose witness has a history, which makes the calls itself."""

from gradharness.core import conventions
from gradharness.core.result import END_OF_HISTORY
from gradharness.grammar.code import indent
from gradharness.repro import snippets
from gradharness.repro.run_function import SUPPRESSED, RunFunction, under

_MODE = (
    "torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled({!r})"
)
_STAND_IN = [
    "class Model(type(fn)):  # it shares all that the module has, and only its call is another",
    "    __call__ = forward = staticmethod(call)",
    "",
    "model = object.__new__(Model)",
    "model.__dict__ = vars(fn)",
]


class HistoryRunFunction(RunFunction):
    @property
    def _result(self) -> str:
        return self.value if self._at_end else "seen[0]"

    @property
    def _at_end(self) -> bool:
        return self._finding.mismatch.ambient == END_OF_HISTORY

    @property
    def _is_weighted(self) -> bool:
        return False

    def _calling(self) -> list[str]:
        """The history gets the compiled object itself, unless its calls must be looked into."""
        mismatch, per_call = self._finding.mismatch, any(each.before_call for each in self._lines)
        if not self._at_end or "calls[" in mismatch.access or self._needs_inputs or per_call:
            lines, given = self._recorder()
        else:
            lines, given = self._build(), "f"
        running = [f"output = {self._replay.history}({given})"]
        if (device := self._finding.target.device) != "cpu":
            running = under(f'torch.device("{device}")', running)
        if self._replay.drew or self._is_file:  # a file's history may draw its inputs
            lines += self._code.seeding(conventions.CALL_SEED)
        if not self._at_end:
            return [*lines, *under(SUPPRESSED, running)]
        lines += filter(None, [self._fill(self.reading.before)])
        if self.reading.catches:
            return [*lines, "try:", *indent(running), *snippets.RETURN_ERROR]
        return [*lines, *running]

    @property
    def _needs_inputs(self) -> bool:
        return any(word in each.build for each in self._lines for word in ("$inputs", "$args"))

    def _recorder(self) -> tuple[list[str], str]:
        """The lines that make what the history calls, and its name."""
        build, lines = self._build(), []
        body = ["calls.append(types.SimpleNamespace(args=args, kwargs=kwargs))"]
        if self._needs_inputs:
            device, by_mode = self._finding.target.device, self._replay.one_build_per_mode
            modes = {call.ambient for call in self._finding.outcome.calls}
            key = f"({_MODE.format(device)})" if by_mode and len(modes) > 1 else "0"
            if self._finding.mismatch.where == "build" and not self._at_end:
                build = self._noting(build, snippets.ERROR)
            body += [f"if {key} not in built:", *indent([*build, f"built[{key}] = f"])]
            body.append(f"f = built[{key}]")
            lines.append("built = {}")
        else:
            lines += build
        body += filter(None, (self._fill(each.before_call) for each in self._lines))
        calling = f"f({self._arguments()})"
        body += [f"return {calling}"] if self._at_end else self._watched(calling)
        lines.append("calls = []" if self._at_end else "calls, seen = [], []")
        lines += ["def call(*args, **kwargs):", *indent(body)]
        is_module = "fn" in self._replay.modules
        return (lines + _STAND_IN, "model") if is_module else (lines, "call")

    def _watched(self, calling: str) -> list[str]:
        """Makes each call, and reads the one that differs."""
        lines = [*filter(None, [self._fill(self.reading.before)])]
        if earlier := self._finding.mismatch.call:
            lines[:0] = under(f"len(calls) <= {earlier}", [f"return {calling}"], "if")
        read = snippets.ERROR if self.reading.catches else self.value
        if self.reading.catches or self.reading.in_mode:
            lines += self._noting([f"output = {calling}"], read)
        else:
            lines.append(f"output = {calling}")
        return [*lines, f"seen.append({self.value})", "return output"]

    @staticmethod
    def _noting(lines: list[str], read: str) -> list[str]:
        """The lines, and `read` if they raise. The history itself may catch that error."""
        handler = [f"seen.append({read})", "raise"]
        return ["try:", *indent(lines), "except Exception as error:", *indent(handler)]
