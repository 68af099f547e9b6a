"""The command line. Commands import what they need, so that `--help` is quick."""

import math
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from gradharness import __version__
from gradharness.app import interrupts
from gradharness.core import limits, runner_names
from gradharness.core.errors import InputError
from gradharness.core.request import SKIPPABLE, Request
from gradharness.core.text import printable
from gradharness.grammar import SUITES

Command = TypeVar("Command", bound=Callable[..., Any])

_PATH = click.Path(path_type=Path)
_LATEST = "reports/latest"


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        interrupts.raise_once()
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)
        except (InputError, OSError) as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            sys.exit(2)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception:  # noqa: BLE001 - Python's own status, 1, would mean a finding
            traceback.print_exc()
            sys.exit(2)


def _runners(_: click.Context, __: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    return runner_names.distinct(names)


def _positive(_: click.Context, __: click.Parameter, number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise click.BadParameter(f"{number} is not a positive number")
    return number


def _shard(_: click.Context, __: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= limits.SHARDS:
        raise click.BadParameter(
            f"{text!r} is not I/N, such as 1/3, with I from 1 to N and N at most {limits.SHARDS}"
        )
    return int(match[1]), int(match[2])


def _generation_options(command: Command) -> Command:
    options = [
        click.option(
            "--suite", type=click.Choice(SUITES, case_sensitive=False), help="A built-in suite."
        ),
        click.option(
            "--fuzz",
            type=click.IntRange(1, limits.FUZZ_CASES),
            metavar="N",
            help="Draw N programs from torch's operators, modules and optimizers.",
        ),
        click.option(
            "--vary",
            type=click.IntRange(1, limits.VARIATIONS),
            metavar="N",
            help="Also N variations of each case file, with contexts placed in its own code.",
        ),
        click.option("--seed", default=0, metavar="S", help="For --fuzz and --vary.  [default: 0]"),
        click.option(
            "--history",
            "histories",
            multiple=True,
            metavar="NAME",
            help="Also call each case file as this named history does, or as `all` do. Repeatable.",
        ),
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
_timeout_option = click.option(
    "--timeout",
    type=float,
    callback=_positive,
    metavar="SECONDS",
    help=f"For one case on one runner.  [default: {limits.DEFAULT_TIMEOUT_SECONDS:g} for a "
    f"generated case, {limits.MODEL_TIMEOUT_SECONDS:g} for a file]",
)
_memory_option = click.option(
    "--memory",
    default=limits.DEFAULT_MEMORY_GIB,
    callback=_positive,
    show_default=True,
    metavar="GIB",
    help="The most memory that a worker may use.",
)
_baseline_option = click.option(
    "--baseline", type=_PATH, metavar="FILE", help="Fail only on what is worse than in it."
)
_known_option = click.option(
    "--known",
    multiple=True,
    type=_PATH,
    metavar="FILE",
    help="Your own known differences, tried before the built-in ones. Repeatable.",
)
_skip_option = click.option(
    "--skip",
    multiple=True,
    type=click.Choice(SKIPPABLE, case_sensitive=False),
    help="Leave out a step that explains findings, to save time. Repeatable.",
)
_out_option = click.option("--out", type=_PATH, default=_LATEST, show_default=True, metavar="DIR")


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
    help=f"{', '.join(runner_names.defaults())} (the defaults), eager or compile:BACKEND; with "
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
    metavar="N",
    callback=lambda _, __, jobs: jobs or 0,
    help="Workers at once.  [default: one for each core]",
)
@_timeout_option
@_memory_option
@click.option(
    "--shard",
    default="1/1",
    callback=_shard,
    metavar="I/N",
    help="Run one of N equal parts of the cases. `report` merges them.",
)
@click.option(
    "--engine",
    type=click.Choice(["local", "ray"], case_sensitive=False),
    default="local",
    show_default=True,
    help="With ray, the cluster at RAY_ADDRESS, or else one on this machine.",
)
@click.option(
    "--minutes",
    type=float,
    callback=_positive,
    metavar="M",
    help="End in about M minutes, triage included, and list what was left out.",
)
@click.option("--resume", is_flag=True, help="Go on with the run in --out, if there is one.")
@_baseline_option
@click.option(
    "--accept-spread",
    is_flag=True,
    help="Accept what the baseline has on another version or device, unless it is a regression.",
)
@_known_option
@_skip_option
@click.option(
    "--explain",
    type=click.IntRange(0),
    default=limits.EXPLAINED_FINDINGS,
    show_default=True,
    metavar="N",
    help="How many findings in your own files to narrow and diagnose and to run repros for.",
)
@_out_option
def run(**options: Any) -> None:
    """Run cases through the compilers, and report what differs from eager.

    A PATH is a case file or a folder of them. With no PATH, --suite or --fuzz, the smoke suite
    runs. Exits 0 if nothing is new, 1 on a new finding, a regression or lost coverage, and 2 on bad
    input or if nothing was compared.
    """
    from gradharness.app import run as pipeline

    sys.exit(pipeline.run(Request(**options)))


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="SCRIPT [ARG]...", nargs=-1, required=True)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for python -m.")
@click.option(
    "--stop-after",
    type=click.IntRange(1),
    metavar="N",
    help="End the program once it has made N calls of what it compiles.",
)
@click.option("--every", type=click.IntRange(1), metavar="N", help="Also check each Nth call.")
@click.option(
    "--narrow",
    type=click.IntRange(0),
    default=limits.NARROWING_RUNS,
    show_default=True,
    metavar="RUNS",
    help="The most runs of saved calls to spend on narrowing findings. 0 turns that off.",
)
@click.option(
    "--keep-data",
    is_flag=True,
    help="Keep the weights and inputs of a call that differed in --out, for repros and `recheck`.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, limits.JOBS),
    default=1,
    show_default=True,
    metavar="N",
    help="Workers at once, for narrowing. Each holds a copy of the model.",
)
@_timeout_option
@_memory_option
@_baseline_option
@_known_option
@_skip_option
@_out_option
def watch(
    program: tuple[str, ...],
    is_module: bool,
    stop_after: int | None,
    every: int | None,
    **options: Any,
) -> None:
    """Run a program unchanged, and check its compiled calls against eager as it makes them.

    All after SCRIPT is the program's. Exits with the program's status if that is not 0, with 2 if
    something that it compiled and called could not be judged, and otherwise as `run` does.
    """
    from gradharness.app import watch as command

    request = Request(watched=("-m", program[0]) if is_module else program[:1], **options)
    sys.exit(command.watch(request, program[1:], every or 0, stop_after or 0))


@main.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="DIR")
def report(folders: tuple[Path, ...], out: Path) -> None:
    """Merge runs or shards into one report, and run nothing.

    Exits as `run` does, and with 2 if a shard is missing or the runs do not belong together.
    """
    from gradharness.app import report as command

    sys.exit(command.report(folders, out))


@main.command()
@click.option(
    "--gate", multiple=True, type=_PATH, metavar="DIR", help="A run with --baseline. Repeatable."
)
@click.option(
    "--hunt", multiple=True, type=_PATH, metavar="DIR", help="A run without one. Repeatable."
)
@click.option("--baseline", type=_PATH, required=True, metavar="FILE", help="The gate's.")
@click.option("--last", type=_PATH, metavar="DIR", help="The last night's --out, if there is one.")
@click.option("--out", type=_PATH, required=True, metavar="DIR", help="A new or empty folder.")
def night(**options: Any) -> None:
    """Say what a night's runs show that the last night's did not, and run nothing.

    The runs labelled torch-nightly are held to those labelled torch-newest. Exits 1 if something
    got worse, and 2 on bad input or if a run of the gate is missing or cannot be trusted.
    """
    from gradharness.app import night as command

    sys.exit(command.night(**options))


class _ForGitBisect(click.Command):
    """git would take the status of an error, 2, for a bad commit. At 128 it stops."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.show()
            sys.exit(128)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, OSError) as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
        except Exception:  # noqa: BLE001 - no failure of ours may pass for a verdict
            traceback.print_exc()
        sys.exit(128)


@main.command(cls=_ForGitBisect)
@click.argument("file", type=_PATH)
@click.option("--python", default="", metavar="EXE", help="Use this Python's torch.")
def bisect(file: Path, python: str) -> None:
    """Test one build for a regression that `night` found, as `git bisect run` asks.

    This runs code from FILE, so use it only on one that you trust. Exits 0 if the build is good, 1
    if it is bad, 125 if it cannot tell, and 128 on bad input.
    """
    from gradharness.app import bisect as command

    sys.exit(command.bisect(file, python))


@main.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=_PATH)
@_generation_options
@_python_option
@click.option("--out", type=_PATH, required=True, metavar="DIR")
def generate(**options: Any) -> None:
    """Write case files, and run no compiler."""
    from gradharness.app import generate as command

    sys.exit(command.generate(Request(**options)))


@main.command()
@click.argument("run_folder", metavar="DIR", type=_PATH)
@click.option("--out", type=_PATH, required=True, metavar="FILE")
def baseline(run_folder: Path, out: Path) -> None:
    """Accept a run's results, so that later runs fail only on what is worse."""
    from gradharness.store import baseline as baselines
    from gradharness.store import baseline_file, journal

    finished = journal.read(run_folder)
    if finished.review is None:
        raise InputError(f"{run_folder}: that run was interrupted, so its findings are not known")
    if finished.shortfalls:
        raise InputError(f"{run_folder}: {finished.shortfalls[0]}, so not all findings are known")
    index, count = finished.header.arguments.shard
    if count > 1:
        click.echo(f"Note: this is only shard {index}/{count}; `report` merges them.", err=True)
    if left := len(finished.not_run):
        click.echo(f"Note: --minutes left out {left:,} results; --resume runs them.", err=True)
    accepted = baselines.from_run(finished)
    baseline_file.write(accepted, out)
    findings, results = len(accepted.findings), len(accepted.coverage)
    click.echo(f"Wrote {out}: findings: {findings:,}; compared results: {results:,}")


@main.command()
@click.argument("finding", metavar="ID")
@click.argument("folder", metavar="[DIR]", type=_PATH, default=_LATEST)
@click.option(
    "--diagnose/--stored",
    help="Run its witness, which is code from DIR, on other runners and with the compiler's "
    "settings off; or, by default, print only what the run stored.",
)
@click.option("--python", metavar="EXE", help="Diagnose it with this Python.")
@click.option("--draft", is_flag=True, help="Print it as a bug report, in Markdown.")
def show(finding: str, folder: Path, diagnose: bool, python: str | None, draft: bool) -> None:
    """Print one finding of the run in DIR, by default reports/latest.

    The start of an ID is enough. Nothing is run unless --diagnose is given.
    """
    from gradharness.app import show as command

    if python and not diagnose:
        raise click.UsageError("--python needs --diagnose, without which nothing is run")
    command.show(finding, folder, [python] if python else [], diagnose, draft)


@main.command()
@click.argument("folder", metavar="DIR", type=_PATH)
@click.argument("ids", metavar="[ID]...", nargs=-1)
@_python_option
def recheck(folder: Path, ids: tuple[str, ...], pythons: tuple[str, ...]) -> None:
    """Run only the witnesses of a run's findings, and say which are fixed.

    This runs code from DIR, so use it only on a folder that you trust. Without --python, this
    Python must have the run's version of torch.

    Exits 1 while any still differs, 2 if none does but one could not be tested, and otherwise 0.
    """
    from gradharness.app import recheck as command

    sys.exit(command.recheck(folder, ids, pythons))


@main.command()
@_python_option
def doctor(pythons: tuple[str, ...]) -> None:
    """Say which runners and devices work here, and why not."""
    from gradharness.app.doctor import examine

    sys.exit(0 if examine(pythons) else 2)


@main.command()
@click.option(
    "--device", type=click.Choice(runner_names.DEVICES), default="cuda", show_default=True
)
@click.option(
    "--jobs",
    type=click.IntRange(1, limits.JOBS),
    metavar="N",
    help="Steps at once, and workers in each.  [default: one for each core]",
)
@click.option(
    "--minutes",
    default=9.5,
    callback=_positive,
    show_default=True,
    metavar="M",
    help="Fail the steps that have not ended by then.",
)
@click.option("--out", type=_PATH, default="reports/verify", show_default=True, metavar="DIR")
def verify(device: str, jobs: int | None, minutes: float, out: Path) -> None:
    """Show that run, check and watch work on a GPU, on sound code and on planted faults.

    Exits 0 if every step passes, 1 if one does not, and 2 if there is no such device.
    """
    from gradharness.app.verify import command

    sys.exit(command.verify(device, jobs or 0, minutes, out))
