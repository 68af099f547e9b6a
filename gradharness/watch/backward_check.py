"""Judges the program's backward through one call: eager is sent the same cotangents."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch

from gradharness.core.options import Options
from gradharness.core.result import AUTOGRAD_CHECK
from gradharness.watch import judging, observing
from gradharness.watch.compilers import Compiler, is_the_compilers
from gradharness.watch.eager import threads
from gradharness.watch.judging import Progress, Verdict
from gradharness.watch.reference import Recipe, Reference
from gradharness.watch.tape import Backward
from gradharness.worker.observe.side import Observation
from gradharness.worker.state.walk import Place

# The outputs have been judged already.
_OPTIONS = Options.read({"IGNORE": "output"})
# Passes that ask only for some gradients, as a penalty's does, before the one that asks for all.
_MOST_PASSES = 3


@dataclass(frozen=True)
class BackwardCheck:
    """Eager runs its forward again, since to keep its activations would double the program's."""

    recipe: Recipe
    compiler: Compiler
    progress: Progress
    # Told after each pass.
    listener: Callable[[], None]
    # Those of the tensors that can get a gradient, and which of them are leaves.
    places: Mapping[str, Place]
    leaves: frozenset[str]
    # Of eager's first forward, and whether the program's outputs were the same bit for bit.
    sums: str
    were_outputs_alike: bool
    doubt: str
    # The doubt, if the forward has agreed with random numbers that may not be the program's.
    other_draws: str

    def hear(self, backward: Backward | str) -> None:
        """Of a pass, or of why none can be followed."""
        if self.progress.is_dropped or len(self.progress.verdicts) > _MOST_PASSES:
            return
        if isinstance(backward, str):
            problem = backward
        elif backward.error and not is_the_compilers(backward.error):
            problem = "the backward was interrupted"
        else:
            problem = threads.attempt(functools.partial(self._judge, backward))
        if problem:
            self.progress.verdicts += (Verdict(notes=(f"gradients were not compared: {problem}",)),)
        self.listener()

    def _judge(self, backward: Backward) -> None:
        reference = Reference(replace(self.recipe, cotangents=backward.cotangents))
        eager = reference.eager.seen
        actual = self._observed(backward, eager)
        left_out = self._left_out(backward, eager, actual)
        for side in (eager, actual):
            side.gradients = {n: seen for n, seen in side.gradients.items() if n not in left_out}
        doubt = self.other_draws or backward.doubt or self.doubt
        if actual.failure and actual.failure.type == AUTOGRAD_CHECK:
            threads.stop("the program changed a tensor between the call and its backward")
        if not eager.returned or sums(eager) != self.sums:
            doubt = "its weights or state have changed since the call"
        if reference.eager.has_inner_backward and backward.has_python_nodes:
            doubt = "a reentrant checkpoint in it runs a backward of its own"
        verdict = judging.judge(reference, actual, _OPTIONS, doubt)
        notes = tuple(note.replace("numbers were", "gradients were", 1) for note in verdict.notes)
        forward, *passes = self.progress.verdicts
        if verdict.is_in_doubt and self.other_draws:
            forward = replace(forward, is_in_doubt=True)  # it has agreed by chance
        self.progress.verdicts = forward, *passes, replace(verdict, notes=notes, is_in_doubt=False)
        self.progress.has_gradients |= not verdict.is_in_doubt

    def _observed(self, backward: Backward, eager: Observation) -> Observation:
        """What the forward did is taken from eager, so that only the backward can differ."""
        actual = Observation(eager.call, eager.ambient, compiled=True, aliases=eager.aliases)
        actual.modes_before = actual.modes_after = eager.modes_after
        actual.gradients = observing.gradients(backward.gradients, self.places)
        # The judge is stricter after identical outputs, and that is all it reads of them.
        blank = {where: replace(seen, numbers=None) for where, seen in eager.outputs.items()}
        actual.outputs = eager.outputs if self.were_outputs_alike else blank
        if error := backward.error:
            actual.failure = observing.failure_of("backward", error, self.compiler.refuses(error))
        return actual

    def _left_out(self, backward: Backward, eager: Observation, actual: Observation) -> set[str]:
        either = eager.gradients | actual.gradients
        one_sided = eager.gradients.keys() ^ actual.gradients.keys()
        # No optimizer sees the gradient of what is no leaf, so there zeros are as good as none.
        alike = {name for name in one_sided - self.leaves if either[name].is_zero}
        return alike if backward.wanted is None else alike | (either.keys() - backward.wanted)


def sums(seen: Observation) -> str:
    """By which a second run is known to have given what the first did."""
    numbers = (each.data for each in seen.outputs.values())
    return str([data.sum().item() for data in numbers if data is not None])


def saved_tensors_doubt() -> str:
    """Such hooks may round what they keep, and eager runs outside them. Those of torch do not."""
    # Private, in 2.8 and later: nothing public gives them.
    top = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: None)(True)
    if top and not str(getattr(top[0], "__module__", "")).startswith("torch."):
        return "it ran under the program's own saved-tensor hooks"
    return ""
