"""Straight-line programs in which a statement takes any earlier tensor, and any are returned.

Here a tensor has a number: the inputs come first, and then each result in turn.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gradharness.grammar.constructs import OPERANDS, STATEMENTS
from gradharness.grammar.constructs.operands import BY_AGE
from gradharness.grammar.tree import Block, Node, Program, Step


class FlowLine(NamedTuple):
    op: str
    operand: int
    in_no_grad: bool = False


@dataclass(frozen=True)
class _Tensor:
    # The number of the tensor whose memory it has.
    memory: int
    tracked: bool
    # Whether eager refuses to update it with grad on.
    protected: bool = False


@dataclass(frozen=True)
class Flow:
    ops: tuple[str, ...]
    inputs: tuple[str, ...]
    # How many of a program's statements may be in a no_grad block.
    blocks: int = 1

    def every(self, size: int) -> Iterator[Program]:
        """All of that many statements, but for dead code and other orders of the same ones."""
        for lines in filter(self._is_in_order, self._sequences(size)):
            made = range(len(self.inputs), len(self._tensors(lines)))
            subsets = (
                set(c) for n in range(len(made) + 1) for c in itertools.combinations(made, n)
            )
            yield from (
                self._program(lines, kept) for kept in subsets if self._is_live(lines, kept)
            )

    def drawn(self, size: int, count: int) -> Iterator[Program]:
        """Only `random()` is promised to give the same numbers in every Python."""
        draw, found = random.Random(size).random, set[Program]()
        while len(found) < count:
            lines: tuple[FlowLine, ...] = ()
            for _ in range(size):
                choices = [
                    line for line in self._next(lines) if not line.in_no_grad or draw() < 0.3
                ]
                lines += (choices[int(draw() * len(choices))],)
            made = range(len(self.inputs), len(self._tensors(lines)))
            kept = {number for number in made if draw() < 0.6}
            if self._is_live(lines, kept) and (program := self._program(lines, kept)) not in found:
                found.add(program)
                yield program

    def _sequences(self, size: int) -> Iterator[tuple[FlowLine, ...]]:
        if not size:
            yield ()
            return
        for start in self._sequences(size - 1):
            yield from ((*start, line) for line in self._next(start))

    def _next(self, lines: Sequence[FlowLine]) -> Iterator[FlowLine]:
        """The statements that eager takes after these."""
        tensors = self._tensors(lines)
        may_block = sum(line.in_no_grad for line in lines) < self.blocks
        for op, (number, tensor) in itertools.product(self.ops, enumerate(tensors)):
            if number < len(self.inputs) or len(tensors) - number <= len(BY_AGE):
                if not (STATEMENTS[op].writes and tensor.protected):
                    yield FlowLine(op, number)
                if may_block and tensor.tracked:
                    yield FlowLine(op, number, in_no_grad=True)

    def _tensors(self, lines: Sequence[FlowLine]) -> list[_Tensor]:
        tensors = []
        for number, operand in enumerate(OPERANDS[name] for name in self.inputs):
            memory = self.inputs.index(operand.base) if operand.base else number
            on_leaf = operand.is_tracked_leaf or operand.name in ("twin", "x_view")
            tensors.append(_Tensor(memory, on_leaf or "nonleaf" in operand.name, on_leaf))
        for op, number, in_no_grad in lines:
            source, statement = tensors[number], STATEMENTS[op]
            if op == "detach":
                tensors.append(_Tensor(source.memory, False))
            elif statement.aliases:
                tensors.append(replace(source, protected=source.protected or in_no_grad))
            elif statement.makes_tensor:
                tracked = source.tracked or ("{last}" in statement.code and tensors[-1].tracked)
                tensors.append(_Tensor(len(tensors), tracked and not in_no_grad))
        return tensors

    def _reads(self, lines: Sequence[FlowLine]) -> Iterator[tuple[FlowLine, set[int], int | None]]:
        """Each line, the tensors that it reads, and the one that it makes."""
        count = len(self.inputs)
        for line in lines:
            statement, latest = STATEMENTS[line.op], count - 1 if count > len(self.inputs) else 0
            read = {line.operand, *[latest] * ("{last}" in statement.code)}
            yield line, read, count if statement.makes_tensor else None
            count += statement.makes_tensor

    def _is_live(self, lines: Sequence[FlowLine], returned: set[int]) -> bool:
        """Whether each statement reaches an output or an input, and each input is read."""
        tensors, needed = self._tensors(lines), set(returned)
        for line, read, made in reversed(list(self._reads(lines))):
            seen = {tensors[number].memory for number in (*needed, *range(len(self.inputs)))}
            if made not in needed and (
                made is not None or tensors[line.operand].memory not in seen
            ):
                return False
            needed |= read
        return needed >= set(range(len(self.inputs)))

    def _is_in_order(self, lines: Sequence[FlowLine]) -> bool:
        """Two neighbours that could change places stand in one of the two orders."""
        for (one, _, made), (other, read, also) in itertools.pairwise(self._reads(lines)):
            if None not in (made, also) and made not in read and other < one:
                return False
        return True

    def _program(self, lines: Sequence[FlowLine], returned: set[int]) -> Program:
        body: list[Node] = []
        count = len(self.inputs)
        for line, _, made in self._reads(lines):
            if line.operand >= len(self.inputs):
                operand = BY_AGE[count - 1 - line.operand]
            else:
                operand = self.inputs[line.operand]
                operand = "last" if operand == "x" and count == len(self.inputs) else operand
            step = Step(line.op, operand, made is None or made in returned)
            body.append(Block("no_grad", (step,)) if line.in_no_grad else step)
            count += made is not None
        return Program(tuple(body), calls=("grad",))


_FEW = ("sin", "view", "detach", "update")
_MANY = (*_FEW, "mul", "times_one", "clone", "row", "slice", "scale", "fill_row", "product", "exp")
_VIEWS = [statement.name for statement in STATEMENTS if statement.aliases]
_ALIASED = (
    ("x", "twin"),
    ("x", "x_view"),
    ("x", "x_data"),
    ("data", "data_view"),
    ("nonleaf", "nonleaf_view"),
)


def enumerated() -> Iterator[Program]:
    few = Flow(_FEW, ("x",))
    for size in (2, 3):
        yield from replace(few, blocks=int(size < 3)).every(size)
    for inputs in (("data",), ("nonleaf",), *_ALIASED):
        yield from Flow(_FEW, inputs).every(2)


def drawn() -> Iterator[Program]:
    shares: dict[tuple[str, ...], int] = {
        ("x",): 8,
        ("data",): 2,
        ("nonleaf",): 2,
        ("x", "data"): 4,
        **dict.fromkeys(_ALIASED, 1),
    }
    for (inputs, share), size in itertools.product(shares.items(), (4, 5)):
        yield from Flow(_MANY, inputs, blocks=2).drawn(size, share * 20)


def read_then_updated() -> Iterator[Program]:
    """An input that backward needs, or needs a function of, and that is updated afterwards."""
    for operand, reader in itertools.product(("data", "buffer"), ("sin", "mul", "clone", "view")):
        for update in ("update", "fill_row") if operand == "data" else ("update",):
            body = (
                Step(reader, operand, returned=False),
                Step("product", "x"),
                Step(update, operand),
            )
            yield Program(body, calls=("grad",))
    for view in _VIEWS:
        reading = Step(view, "data", returned=False), Step("mul")
        yield Program((*reading, Step("fill_row", "data")), calls=("grad",))
    for reader in ("sin", "exp", "clone"):
        update_x = Block("no_grad", (Step("update", "x"),))
        yield Program((Step(reader, returned=False), Step("sin"), update_x), calls=("grad",))


def written_back() -> Iterator[Program]:
    """A result that is also copied into the input that it came from, or taken before an update."""
    for op in ("mul", "clone", "times_one", "scatter"):
        for update in ("write_back", "update"):
            yield Program((Step(op, "data"), Step(update, "data")), calls=("grad",))


def aliases_returned() -> Iterator[Program]:
    """Two or three aliases of one result. All have one kernel, so Inductor is quick with them."""
    for kept, count in itertools.product((False, True), (2, 3)):
        for ops in itertools.combinations_with_replacement(("detach", "view", "slice"), count):
            aliases = (Step(op, BY_AGE[age]) for age, op in enumerate(ops))
            yield Program((Step("mul", returned=kept), *aliases), calls=("grad",))


def through_views() -> Iterator[Program]:
    """An update through each kind of view, of each kind of tensor."""
    for op, operand in itertools.product(_VIEWS, ("data", "part", "nonleaf", "last")):
        made = (Step("mul"),) * (operand == "last")
        yield Program((*made, Step(op, operand), Step("update")), calls=("grad",))
    for op in ("dot_data_assign", "set", "transpose_in_place"):
        yield Program((Step("view", "data"), Step(op, "data")), calls=("grad",))
    for op in (each.name for each in STATEMENTS if each.writes):
        yield from (
            Program((Step(op, to),), calls=("grad",)) for to in ("part", "empty", "nonleaf")
        )


def state_updated() -> Iterator[Program]:
    for operand in ("buffer", "tied", "attribute"):
        yield Program((Step("update", operand), Step("add", operand)), calls=("grad", "grad"))
    # The buffer goes on the tape, and takes one call's graph into the next.
    yield Program((Step("accumulate", "buffer"), Step("mul", "buffer")), history="accumulation")
