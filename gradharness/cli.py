"""The command line. Commands import what they need, so that `--help` is quick."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gradharness import __version__, interrupts, limits, runner_names
from gradharness.errors import InputError
from gradharness.generate import SUITES
from gradharness.request import Request

Command = TypeVar("Command", bound=Callable[..., Any])

_PATH = click.Path(path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        interrupts.raise_once()
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)
        except (InputError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(2)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _runners(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(runner_names.canonical, names)))


def _positive(_: click.Context, __: click.Parameter, number: float) -> float:
    if not 0 < number < math.inf:
        raise click.BadParameter(f"{number} is not a positive number")
    return number


def _generation_options(command: Command) -> Command:
    options = [
        click.option(
            "--suite", type=click.Choice(SUITES, case_sensitive=False), help="A built-in suite."
        ),
        click.option(
            "--fuzz",
            type=click.IntRange(1, limits.FUZZ_CASES),
            metavar="N",
            help="Draw N larger programs at random.",
        ),
        click.option("--seed", default=0, metavar="S", help="The seed for --fuzz.  [default: 0]"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


_python_option = click.option(
    "--python",
    "pythons",
    multiple=True,
    metavar="[LABEL=]EXE",
    help="Use this Python's torch. Nothing need be installed into it. Repeatable.",
)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gradharness")
def main() -> None:
    """Check that PyTorch compilers treat autograd state as eager does."""


@main.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=_PATH)
@_generation_options
@click.option(
    "--runner",
    "runners",
    multiple=True,
    metavar="NAME",
    callback=_runners,
    help=f"{', '.join(runner_names.DEFAULT)} (the defaults), eager or compile:BACKEND; with "
    "variants, as in inductor+freezing. Repeatable.",
)
@click.option(
    "--device",
    "devices",
    multiple=True,
    type=click.Choice(runner_names.DEVICES, case_sensitive=False),
    callback=lambda _, __, devices: tuple(dict.fromkeys(devices)),
    help="Repeatable.  [default: cpu]",
)
@_python_option
@click.option(
    "--jobs",
    type=click.IntRange(1, limits.JOBS),
    default=_cores,
    metavar="N",
    help="Workers at once.  [default: one for each core]",
)
@click.option(
    "--timeout",
    default=limits.DEFAULT_TIMEOUT_SECONDS,
    callback=_positive,
    show_default=True,
    metavar="SECONDS",
    help="For one case on one runner.",
)
@click.option(
    "--memory",
    default=limits.DEFAULT_MEMORY_GIB,
    callback=_positive,
    show_default=True,
    metavar="GIB",
    help="The most memory that a worker may use.",
)
@click.option("--baseline", type=_PATH, metavar="FILE", help="Fail only on what is not in it.")
@click.option(
    "--known",
    multiple=True,
    type=_PATH,
    metavar="FILE",
    help="Your own known differences, tried before the built-in ones. Repeatable.",
)
@click.option("--out", type=_PATH, default="reports/latest", show_default=True, metavar="DIR")
def run(**options: Any) -> None:
    """Run cases through the compilers, and report what differs from eager.

    A PATH is a case file or a folder of them. With no PATH, --suite or --fuzz, the smoke suite
    runs. Exits 0 if nothing is new, 1 on a new finding or lost coverage, and 2 on bad input or if
    nothing was compared.
    """
    from gradharness import pipeline

    sys.exit(pipeline.run(Request(**options)))


@main.command()
@_generation_options
@click.option("--out", type=_PATH, required=True, metavar="DIR")
def generate(suite: str | None, fuzz: int | None, seed: int, out: Path) -> None:
    """Write case files, and run nothing."""
    from gradharness import collect, folder

    cases = collect.collect((), suite, fuzz, seed).cases
    folder.write_cases(out, cases)
    click.echo(f"Wrote {len(cases):,} cases to {out}")


@main.command()
@click.argument("run_folder", metavar="DIR", type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="FILE")
def baseline(run_folder: Path, out: Path) -> None:
    """Accept a run's findings and coverage."""
    from gradharness.execute import journal
    from gradharness.triage import baseline as baselines

    finished = journal.read(run_folder)
    if finished.review is None:
        raise InputError(f"{run_folder}: that run was interrupted, so its findings are not known")
    accepted = baselines.from_run(finished)
    baselines.write(accepted, out)
    findings, results = len(accepted.findings), len(accepted.coverage)
    click.echo(f"Wrote {out}: findings: {findings:,}; compared results: {results:,}")


@main.command()
@_python_option
def doctor(pythons: tuple[str, ...]) -> None:
    """Say which runners and devices work here, and why not."""
    from gradharness.doctor import examine

    sys.exit(0 if examine(pythons, _cores()) else 2)
