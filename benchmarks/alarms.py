"""Right compilers on the models suite over many seeds: false alarms, and the resolution."""

import contextlib
import functools
import re
from collections import Counter, defaultdict

from benchmarks import models, watched_models
from benchmarks.measure import judge
from gradharness.core.result import Outcome, Status

RUNNERS = ("eager", "aot_eager", "inductor")
# The models that draw random numbers. thunder.jit fails on gpt2.
ON_THUNDER = {"dropout": ("thunder", "thunderfx"), "gpt2": ("thunderfx",)}
TARGETS = {"float32": 0.001, "bfloat16": 0.1}


def main(arguments: list[str]) -> None:
    parser = models.parser("alarms")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--runner", action="append")
    options = parser.parse_args(arguments)
    statuses, resolutions = Counter(), defaultdict(dict)
    work = functools.partial(
        _under_watch if options.watch else _outcomes, options.runner, options.seeds
    )
    for name, precision, runner, outcomes in models.each_model(options, work):
        statuses.update(str(outcome.status) for outcome in outcomes)
        worst = max(outcome.resolution or 0 for outcome in outcomes)
        resolutions[precision][name] = max(worst, resolutions[precision].get(name, 0))
        print(f"  {name} in {precision} on {runner}: resolution {worst:g}", flush=True)
        others = defaultdict(list)
        for seed, outcome in enumerate(outcomes):
            if outcome.status is not Status.AGREE or outcome.uncompared:
                others[outcome.status, re.sub(r": expected .*", "", outcome.detail)].append(seed)
        for (status, detail), seeds in others.items():
            print(f"    seeds {seeds}: {status}: {detail[:200]}", flush=True)
    print(f"  of {statuses.total():,} results: {dict(statuses)}")
    for precision, found in resolutions.items():
        target = TARGETS.get(precision, TARGETS["bfloat16"])
        above = {name: worst for name, worst in found.items() if worst > target}
        print(f"  {precision}: the worst resolution is {max(found.values()):g}; above: {above}")
        if precision in TARGETS:
            judge(f"models in {precision} with a resolution above {target:g}", len(above), most=0)


def _outcomes(
    named: list[str] | None, seeds: int, model: models.Model
) -> list[tuple[str, str, str, list[Outcome]]]:
    rows = []
    for runner in named or (*RUNNERS, *ON_THUNDER.get(model.name, ())):
        on_dynamo = runner not in ("eager", "thunder")
        with models.graphs_kept(runner) if on_dynamo else contextlib.nullcontext():
            outcomes = [model.evaluate(runner, seed) for seed in range(seeds)]
        rows.append((model.name, model.precision, runner, outcomes))
    return rows


def _under_watch(
    named: list[str] | None, seeds: int, model: models.Model
) -> list[tuple[str, str, str, list[Outcome]]]:
    """Here the runners are backends of torch.compile, with torch's own settings."""
    return [
        (
            model.name,
            model.precision,
            name,
            [watched_models.trained(model, name, s) for s in range(seeds)],
        )
        for name in named or RUNNERS
    ]
