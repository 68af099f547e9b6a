"""`gradharness doctor`: which runners and devices work here, and why not."""

from collections.abc import Sequence

from gradharness.core import runner_names
from gradharness.core.request import Resources
from gradharness.core.result import Target
from gradharness.core.text import printable
from gradharness.execute.engine import Engine
from gradharness.execute.local import cores
from gradharness.execute.pool import Described, Readiness


def examine(pythons: Sequence[str]) -> bool:
    """Prints each self-test's result. Returns whether every environment has a working compiler."""
    with Engine(Resources(cores())) as engine:
        engine.add_environments(pythons)
        return all([_examine(engine, env) for env in engine.environments.values()])  # noqa: C419


def _examine(engine: Engine, environment: Described) -> bool:
    versions = ", ".join(f"{name} {version}" for name, version in environment.versions.items())
    print(f"{environment.label}: {versions} ({environment.executable})", flush=True)
    compiles = False
    for device in runner_names.DEVICES:
        if problem := engine.pool.readiness(Target("eager", device, environment.label)).problem:
            print(f"  {device}: unavailable: {problem}")
            continue
        print(f"  {device}:", flush=True)

        def self_test(runner: str, device: str = device) -> Readiness:
            return engine.pool.readiness(Target(runner, device, environment.label))

        tested = dict(engine.map(self_test, runner_names.names()))
        for runner in runner_names.names():
            print(f"    {runner:<14} {_describe(tested[runner])}")
            compiles |= runner != "eager" and not tested[runner].problem
    return compiles


def _describe(readiness: Readiness) -> str:
    if readiness.problem:
        return f"unavailable: {printable(' '.join(readiness.problem.split()))}"
    notes = [f"{name} {version}" for name, version in readiness.versions.items()]
    notes += [f"patched: {shim}" for shim in readiness.shims]
    return f"works ({'; '.join(notes)})" if notes else "works"
