"""One compiled object of a case, the eager runs that it is judged against, and what differs."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from gradharness.core.case import Case, Origin
from gradharness.core.result import Mismatch
from gradharness.worker import runners
from gradharness.worker.compare import conditioning
from gradharness.worker.compare.aspects.results import mutation
from gradharness.worker.compare.pair import Pair
from gradharness.worker.observe.calls import Observation, Side, Transcript
from gradharness.worker.runners.base import Freezing
from gradharness.worker.state.load import InvalidCase

_READS_A_MODE = re.compile(r"\bis_(grad|inference_mode|autocast)_enabled\b")

Observer = Callable[[Side], Transcript]


@dataclass(frozen=True)
class Job:
    case: Case
    runner: str
    device: str
    forks: bool
    # Makes every eager run before the compiler's, and not only those that turn out to be needed.
    thorough: bool = True


class Build:
    """One compiled object, and the eager runs that it is judged against."""

    def __init__(self, job: Job, only: str | None, observer: Observer) -> None:
        self._job = job
        self._observer = observer
        self._side = Side(job.case, "eager", job.device, only)
        self.reference = observer(self._side)
        self.notes: list[str] = []
        self.numbers_differed = False

    @functools.cached_property
    def actual(self) -> list[Observation]:
        observations = self._compiled()
        for seen in observations:
            # A change of mode rightly costs something, so a miss must repeat with no other call.
            if seen.cache_miss and len(observations) > 1:
                (again,) = self._compiled(single_call=(seen.call, seen.ambient))
                seen.cache_miss = again.cache_miss
                seen.failed_when_repeated |= not again.left_process_clean
            # A skip is the placement's doing only if the call is frozen under an outer no_grad.
            if seen.skipped_freezing:
                (outer,) = self._compiled(single_call=(seen.call, "no_grad"))
                seen.failed_when_repeated |= not outer.left_process_clean
                if outer.freezing is not Freezing.DONE:
                    seen.freezing = Freezing.NOT_DUE
        return observations

    def _compiled(self, single_call: tuple[int, str] | None = None) -> list[Observation]:
        own = frozenset().union(*(seen.changed_internals for seen in self.reference.observations))
        side = replace(
            self._side, runner=self._job.runner, own_changes=own, single_call=single_call
        )
        return self._observer(side).observations

    @functools.cached_property
    def exact(self) -> dict[int, Observation]:
        """The calls that ran in float64 with the same random numbers as in eager."""
        expected = self.reference.observations
        # Under a float64 default, `torch.randn` would draw other numbers.
        side = replace(self._side, wide=True, wide_default=not any(seen.drew for seen in expected))
        try:
            wide = self._observer(side).observations
        except InvalidCase:  # make_inputs may use the model, and not expect it in float64
            return {}
        return {
            got.call: got
            for want, got in zip(expected, wide, strict=False)
            if got.drew == want.drew and bool(got.failure) == bool(want.failure)
        }

    @functools.cached_property
    def repeats(self) -> list[Mismatch]:
        """What differs between two eager runs."""
        again = self._observer(self._side).observations
        pairs = zip(self.reference.observations, again, strict=False)
        options = self.reference.options
        return [found for want, got in pairs for found in Pair(want, got, options).mismatches()]

    def mismatches(self) -> list[Mismatch]:
        found: list[Mismatch] = []
        same_random = runners.load(self._job.runner).same_random
        case = self._job.case
        probes = "probe" in case.words or bool(_READS_A_MODE.search(case.source))
        drifted = ""
        for want, got in zip(self.reference.observations, self.actual, strict=False):
            excuse = drifted
            if want.drew and got.returned and not (same_random and want.drew == got.drew):
                excuse = "the compiler draws other random numbers than eager"
            exact = functools.partial(self._exact_call, want.call)
            pair = Pair(want, got, self.reference.options, exact, not excuse, probes)
            differences = pair.mismatches()
            if noise := self._magnified_noise(pair, differences):
                drifted = f"an update in call {want.call} magnifies rounding noise, in eager too"
                self.notes.append(f"{noise[0].where} was not compared: {drifted}")
            found += [mismatch for mismatch in differences if mismatch not in noise]
            if excuse:
                self.notes.append(f"values were not compared: {excuse}")
            self.notes += [
                f"{where} was not compared: it could not be looked into"
                for where, seen in want.outputs.items()
                if seen.kind == "opaque" or (seen.kind == "tensor" and seen.numbers is None)
            ]
            # State that parted ways in a call that could not be compared taints every later call.
            if (excuse or not (want.returned and got.returned)) and _state_differs(pair):
                drifted = excuse or f"call {want.call} raised and left the state different"
        if self.numbers_differed and not found:
            self.notes.append(
                "some numbers differ, but by no more than eager's own rounding allows"
            )
        if len(self.actual) < len(self.reference.observations):
            self.notes.append(f"call {self.actual[-1].call} broke the process, so it was the last")
        return found

    def _magnified_noise(self, pair: Pair, differences: list[Mismatch]) -> list[Mismatch]:
        """The updated parameters that differ, if eager's rounding accounts for every one."""
        expected, actual = pair.expected.state, pair.actual.state
        updated = [
            found
            for found in differences
            if found.symptom == ("mutation", "wrong")
            and expected[found.where].properties.get("requires_grad")
        ]
        # No generated program has an optimizer.
        if not updated or self._job.case.origin is Origin.GENERATED:
            return []
        left = {m.where: conditioning.Spread(expected[m.where], actual[m.where]) for m in updated}
        for seed in range(1, conditioning.RUNS + 1):
            calls = self._observer(replace(self._side, nudged=seed)).observations
            state = next((seen.state for seen in calls if seen.call == pair.expected.call), {})
            left = {name: one for name, one in left.items() if not one.covered_by(state.get(name))}
            if not left:
                return updated
        return []

    def _exact_call(self, call: int) -> Observation | None:
        self.numbers_differed = True
        if call not in self.exact:
            self.notes.append(
                "judged by tolerance single_call: the case does not run alike in float64"
            )
        return self.exact.get(call)


def builds_of(job: Job, observer: Observer) -> list[Build]:
    if not runners.load(job.runner).one_build_per_mode:
        return [Build(job, None, observer)]
    # The modes are known only once the case has been loaded.
    first = Build(job, "first", observer)
    _, *others = dict.fromkeys(first.reference.options.calls)
    return [first, *(Build(job, mode, observer) for mode in others)]


def _state_differs(pair: Pair) -> bool:
    plain = Pair(pair.expected, pair.actual, pair.options)
    return any(found.where in pair.expected.persistent for found in mutation(plain))
