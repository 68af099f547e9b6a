"""What a statement's record holds."""

import re
from dataclasses import KW_ONLY, dataclass

from gradharness.grammar.constructs.record import Construct
from gradharness.grammar.tree import ADD, MUL, Body, Program, Step


@dataclass(frozen=True)
class Statement(Construct):
    """The reducer tries `mul` in place of every one."""

    # `{a}` is the operand, `{last}` the latest tensor and `{earlier}` the one before that.
    # `{new}` is a new tensor's name, and `{flag}` a new bool's, which is named after `flag`.
    code: str
    _: KW_ONLY
    flag: str = ""
    # What it needs in the module's `__init__`.
    state: str = ""
    # Plainer statements on another operand, which the reducer tries too.
    resembles: tuple[Step, ...] = ()
    # Whether it is a tensor op, without one of which a compiler has nothing to compile.
    computes: bool = True
    # Whether it changes its operand, and whether autograd sees a write in that.
    in_place: bool = False
    writes: bool = False
    fails: bool = False
    # Whether its result shares its operand's memory.
    aliases: bool = False
    # Whether no backward can pass through it.
    cuts_tape: bool = False
    # The functions and methods by which a user's file shows that it has one.
    spelled: tuple[str, ...] = ()
    # The enclosures in which it does what it is for.
    inside: tuple[str, ...] = ()
    # Statements after which it does.
    after: tuple[Body, ...] = ()
    # For a Triton kernel, the runners that can take it through the interpreter on a CPU.
    interpreted_by: tuple[str, ...] = ()

    @property
    def makes_tensor(self) -> bool:
        return "{new}" in self.code

    @property
    def on_input(self) -> str:
        """Its own code as the phrase, where that is a short expression of `x` alone."""
        code = self.code.removeprefix("{new} = ").removeprefix("{flag} = ").replace("{a}", "x")
        is_plain = "{a}" in self.code and re.fullmatch(r"x\b[^{\n]{,19}", code)
        return f"`{code}`" if is_plain else self.phrase

    def plainest(self) -> Program | None:
        if self.fails or self.interpreted_by or not self.drawn:
            return None
        return Program((MUL, Step(self.name), ADD))


def if_tracked(line: str) -> str:
    """Eager raises for a tensor that is off the tape, as many are under one mode or another."""
    return f"if {{a}}.requires_grad:\n    {line}"
