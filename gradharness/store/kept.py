"""What one night leaves for the next. It is a baseline that nobody has accepted."""

from dataclasses import replace

from gradharness.store.baseline import Baseline, from_run
from gradharness.store.run import Run

NAME = "kept.json"


def after(last: Baseline, gate: Run | None, hunt: Run | None) -> Baseline:
    """Every finding of any night with its witness, and the gate's latest results.

    The hunt's results are left out, since the next night draws other programs.
    """
    kept = _with_results(last, from_run(gate)) if gate else last
    ids = {finding.id for finding in kept.findings}
    found = {f.id: f for f in from_run(hunt).findings if f.id not in ids} if hunt else {}
    return replace(kept, findings=[*kept.findings, *found.values()])


def _with_results(last: Baseline, now: Baseline) -> Baseline:
    """A result that did not run tonight stays, unless its environment now names another build."""
    replaced = {
        env
        for env, torch in now.torch.items()
        if (torch, now.commits.get(env)) != (last.torch.get(env), last.commits.get(env))
    }
    earlier = {key: each for key, each in last.results.items() if key[1].env not in replaced}
    # What an interrupted job had not triaged was never reported, and is still news tomorrow.
    triaged = {key: each for key, each in now.results.items() if all(d.findings for d in each)}
    findings = {(f.id, f.target): f for f in (*last.findings, *now.findings)}
    return Baseline(
        list(findings.values()),
        (last.coverage & (earlier.keys() - triaged.keys())) | (now.coverage & triaged.keys()),
        now.id_scheme,
        results=earlier | triaged,
        torch=last.torch | now.torch,
        commits={env: at for env, at in last.commits.items() if env not in replaced} | now.commits,
    )
