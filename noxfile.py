"""Sessions for development and CI. They pin what the package itself leaves open."""

import argparse
import datetime
import json
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import nox
import nox.command

nox.options.default_venv_backend = "venv"
nox.options.sessions = ["lint", "typecheck", "tests"]

PINNED = "2.13"
HAS_PINNED, HAS_THUNDER = sys.version_info < (3, 15), sys.version_info < (3, 14)
TORCH = "torch==2.13.0" if HAS_PINNED else "torch==2.16.0"
THUNDER = "lightning-thunder==0.2.6; python_version < '3.14'"
TRANSFORMERS = "transformers==5.27.1"
# For the programs in examples/watched.
TRAINERS = ("accelerate==1.16.0", "lightning==2.6.6")
COMMITTED = "reports/baseline.json"
BASELINE = ("--baseline", COMMITTED, "--accept-spread")

# Each is the label of an environment, less "torch-", and the version that it holds.
VERSIONS = {"2.6": "2.6.0", "2.8": "2.8.0", PINNED: "2.13.0", "newest": "", "nightly": ""}
RELEASES = [name for name in VERSIONS if name != "nightly"]
MOVING = [name for name, version in VERSIONS.items() if not version]
WITHOUT_THUNDER = ("2.6",)  # it needs 2.7.1
# PyPI has only the CUDA builds of these, of several GB each, and conda-forge has small ones.
FROM_CONDA = ("2.6", "2.8")
NIGHTLY_BUILDS = "https://download.pytorch.org/whl/nightly"
NIGHTLY_CUDA = "cu130"
# Thunder's CUDA executors. Each build of nvFuser fits one torch, and Thunder names none after 2.8.
CUDNN = "nvidia-cudnn-frontend"
NVFUSER = {"2.8": "nvfuser-cu128-torch28; python_version == '3.12'"}

NIGHTS = Path("reports/nightly")
JOBS, MERGED, LAST = NIGHTS / "jobs", NIGHTS / "merged", NIGHTS / "last"


class Part(NamedTuple):
    arguments: str
    # Each the versions that one job runs side by side.
    torches: list[tuple[str, ...]]
    shards: int = 1
    # The gate has only what the baseline covers, or it would fail on an unchanged torch.
    is_gate: bool = False
    device: str = "cpu"


SLOW_RUNNERS = "--runner=aot_inductor --runner=aot_eager+compiled_autograd --runner=inductor+cached"
PARTS = {
    "smoke": Part("--suite smoke", [("2.6",), ("2.8",)], is_gate=True),
    "standard": Part("--suite standard", [(PINNED,), ("newest",), ("nightly",)], 4, is_gate=True),
    # The first version draws the programs for both.
    "fuzz": Part(
        "--fuzz 3200 --runner inductor --skip diagnosis --skip repros", [("newest", "nightly")], 2
    ),
    "slow": Part(f"--suite smoke {SLOW_RUNNERS}", [("newest", "nightly")], 2),
    "cuda": Part("--suite smoke", [("2.8",), (PINNED,), ("newest",)], device="cuda"),
}


class Job(NamedTuple):
    part: str
    torches: tuple[str, ...]
    shard: str

    @property
    def folder(self) -> Path:
        return JOBS / "-".join([self.part, *self.torches, self.shard.replace("/", "of")])


def install_project(session: nox.Session, *more: str, extras: str = "thunder") -> None:
    if not HAS_PINNED:
        session.warn(f"torch {PINNED} has no build for this Python, so this installs {TORCH}")
    if not HAS_THUNDER:
        session.warn("Thunder is left out: its last release, 0.2.6, needs a Python before 3.14")
    # torch first: an open range, ours or Thunder's, would pull the newest build.
    session.install(TORCH)
    session.install(TORCH, THUNDER, "--editable", f".[{extras}]", *more)


@nox.session(reuse_venv=True)
def smoke(session: nox.Session) -> None:
    """Run the smoke suite, and fail on anything that is not in the committed baseline."""
    install_project(session)
    label = []
    if not HAS_THUNDER:  # under the baseline's own label, its absence would be lost coverage
        python = shutil.which("python", path=os.pathsep.join(session.bin_paths or []) or None)
        label = [f"--python=python-3.{sys.version_info.minor}={python}"]
    session.run("gradharness", "run", "--suite", "smoke", *BASELINE, *label, *session.posargs)


@nox.session(reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run the tests, but for the slow ones. Arguments go to pytest."""
    run_tests(session, "not slow")


@nox.session(reuse_venv=True)
def slow(session: nox.Session) -> None:
    """Run the tests that take most of a minute or more. Arguments go to pytest."""
    run_tests(session, "slow", *TRAINERS)


def run_tests(session: nox.Session, marked: str, *more: str) -> None:
    install_project(session, TRANSFORMERS, *more, extras="thunder,ray,test")
    # Hundreds of processes import the package, and workers write no bytecode.
    session.run("python", "-m", "compileall", "-q", "gradharness")
    # By file, since the tests of a file share their warmed workers and their runs.
    session.run(
        "pytest", "-m", marked, *(session.posargs or ["--numprocesses=2", "--dist=loadfile"])
    )


@nox.session(reuse_venv=True)
def unit(session: nox.Session) -> None:
    """Run the tests that need no compiler, in under a minute. Arguments go to pytest."""
    session.install(TORCH)
    session.install(TORCH, "--editable", ".", "pytest", "ruff")
    session.run("pytest", "-m", "not integration", *session.posargs)


@nox.session(reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on all the code, import-linter on the layers, and actionlint on the workflows."""
    session.install("ruff==0.17.8", "import-linter==2.18")
    session.run("lint-imports", "--no-cache")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    actionlint = shutil.which("actionlint")
    if not actionlint and (conda := find_conda()):
        prefix = Path(session.virtualenv.location, "actionlint")
        if not prefix.exists():
            conda_create(session, conda, prefix, "actionlint")
        actionlint = str(prefix / "bin" / "actionlint")
    if not actionlint:
        missing = "the workflows were not checked: that needs actionlint or micromamba on PATH"
        return session.error(missing) if os.getenv("CI") else session.warn(missing)
    workflows = map(str, Path(".github/workflows").glob("*.yml"))
    session.run(actionlint, "-config-file=.github/actionlint.yaml", *workflows, external=True)
    return None


@nox.session(reuse_venv=True)
def typecheck(session: nox.Session) -> None:
    """Run mypy on the package."""
    stubs = ["pandas-stubs", "types-psutil", "types-pygments"]
    install_project(session, "mypy==2.5.0", "pytest", *stubs)
    session.run("mypy")


@nox.session(reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Run the benchmarks that are named after --, or else the quick ones."""
    install_project(session, TRANSFORMERS, *TRAINERS, extras="thunder,triton")
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(reuse_venv=True)
def matrix(session: nox.Session) -> None:
    """One report over several versions of torch. Other arguments go to `gradharness run`."""
    options, rest = parse(session)
    install_controller(session)
    names = options.torch or RELEASES
    pythons = [environment(session, name, options.device, options) for name in names]
    arguments = ["--out", "reports/matrix", "--device", options.device, *pythons, *BASELINE, *rest]
    session.run("gradharness", "run", *arguments)


@nox.session(reuse_venv=True)
def resolve(session: nox.Session) -> None:
    """Print a night's jobs, and what `newest` and `nightly` are now, so that all use the same."""
    said = look_up(session, session.posargs or MOVING)
    matrices = {"gate": [], "hunt": [], "cuda": []}
    for name, torches, shard in jobs(list(PARTS), list(VERSIONS)):
        kind = "cuda" if PARTS[name].device == "cuda" else "gate" if PARTS[name].is_gate else "hunt"
        matrices[kind].append({"part": name, "torch": torches[0], "shard": shard})
    said |= {kind: json.dumps(matrix) for kind, matrix in matrices.items()}
    lines = [f"{name}={value}\n" for name, value in said.items()]
    print(*lines, sep="", end="")
    if outputs := os.getenv("GITHUB_OUTPUT"):
        with open(outputs, "a", encoding="utf-8") as file:
            file.writelines(lines)


@nox.session(reuse_venv=True)
def shard(session: nox.Session) -> None:
    """Some jobs of a night, as --torch, --part and --shard pick them. `merge` judges them."""
    options, rest = parse(session)
    install_controller(session)
    begin_night()
    for job in options.jobs:
        shutil.rmtree(job.folder, ignore_errors=True)
        run_job(session, job, options, rest)
        if not (job.folder / "summary.md").exists():
            session.error(f"{job.folder} did not run to its end")


@nox.session(reuse_venv=True)
def merge(session: nox.Session) -> None:
    """Say what a night's jobs show, and fail if something got worse or a job is missing."""
    options, _ = parse(session)
    install_controller(session)
    judge_night(session, options)


@nox.session(reuse_venv=True)
def nightly(session: nox.Session) -> None:
    """A whole night on this machine. If it is interrupted, the same command goes on with it."""
    options, rest = parse(session)
    install_controller(session)
    begin_night()
    # Kept for the night, since a run cannot be resumed with another seed or on another torch.
    file = JOBS / "plan.json"
    plan = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    if plan.get("typed") != session.posargs:
        used = {name for job in options.jobs for name in job.torches} - options.env.keys()
        unknown = [name for name in MOVING if name in used and not getattr(options, name)]
        plan = {"typed": session.posargs, "seed": options.seed, **look_up(session, unknown)}
        shutil.rmtree(JOBS, ignore_errors=True)
        JOBS.mkdir(parents=True)
        file.write_text(json.dumps(plan), encoding="utf-8")
    vars(options).update(plan)
    for job in options.jobs:
        run_job(session, job, options, ["--resume", *rest])
    judge_night(session, options)


def parse(session: nox.Session) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog=f"nox -s {session.name} --", allow_abbrev=False)
    parser.add_argument("--torch", action="append", choices=list(VERSIONS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--env", action="append", default=[], metavar="NAME=EXE", help="a Python to use as it is"
    )
    for name in MOVING:
        parser.add_argument(f"--{name}", default="", help="its version, as `resolve` gave it")
    if session.name != "matrix":
        parser.add_argument("--part", action="append", choices=list(PARTS))
        parser.add_argument("--shard", help="I/N, in place of each part's own shards")
        parser.add_argument("--seed", default=f"{datetime.datetime.now(datetime.UTC):%Y%m%d}")
        parser.add_argument("--minutes", default="120", help="for each job of the hunt")
        parser.add_argument("--baseline", default=COMMITTED, help="for the gate")
    options, rest = parser.parse_known_args(session.posargs)
    options.env = dict(given.partition("=")[::2] for given in options.env)
    if not (options.env.keys() <= VERSIONS.keys() and all(options.env.values())):
        parser.error(f"--env takes NAME=EXE, where NAME is one of {', '.join(VERSIONS)}")
    if session.name != "matrix":
        parts = [name for name, part in PARTS.items() if part.device in ("cpu", options.device)]
        options.jobs = jobs(options.part or parts, options.torch or list(VERSIONS), options.shard)
        if not options.jobs:
            parser.error("no such --part runs on that --torch; docs/workflow.md lists the jobs")
    return options, rest


def jobs(parts: list[str], torches: list[str], shard: str | None = None) -> list[Job]:
    return [
        Job(name, wanted, each)
        for name, part in PARTS.items()
        for together in part.torches
        if name in parts and (wanted := tuple(torch for torch in together if torch in torches))
        for each in ([shard] if shard else [f"{i + 1}/{part.shards}" for i in range(part.shards)])
    ]


def look_up(session: nox.Session, names: list[str]) -> dict[str, str]:
    """An index that does not answer gives no version, and so costs only its own jobs."""
    versions = dict.fromkeys(names, "")
    for name in names:
        session.install("pip>=25.1")
        index = ["--pre", "--index-url", f"{NIGHTLY_BUILDS}/cpu"] * (name == "nightly")
        command = ["python", "-m", "pip", "index", "versions", "--json", *index, "torch"]
        # Without its warnings, which would spoil the JSON.
        if listed := session.run(*command, silent=True, stderr=None, success_codes=[0, 1]):
            versions[name] = json.loads(listed)["latest"].partition("+")[0]
        else:
            session.warn(f"could not learn which torch is the {name} one")
    return versions


def install_controller(session: nox.Session) -> None:
    """Without torch, which only the environments under test need."""
    needed = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    session.install(*(name for name in needed if not name.startswith("torch")))
    session.install("--no-deps", "--editable", ".")


def environment(session: nox.Session, name: str, device: str, options: argparse.Namespace) -> str:
    """Builds or updates one, and returns the argument that names it."""
    # A label stands for one build, and CUDA's is another than the CPU's.
    labelled = f"--python=torch-{name}{'-cuda' * (device == 'cuda')}="
    if name in options.env:
        return labelled + options.env[name]
    version = VERSIONS[name] or getattr(options, name)
    prefix = Path(".nox", "torch", f"{name}-{device}").absolute()
    python, torch = str(prefix / "bin" / "python"), f"torch=={version}" if version else "torch"
    conda = find_conda() if device == "cpu" and name in FROM_CONDA else None
    if not Path(python).exists():
        if conda:
            packages = ["python=3.11", f"pytorch={version}=cpu*", "numpy", "pip"]
            conda_create(session, conda, prefix, *packages)
        else:
            session.run_install(sys.executable, "-m", "venv", str(prefix), external=True)

    def install(*arguments: str) -> None:
        session.run_install(python, "-m", "pip", "install", "--quiet", *arguments, external=True)

    if name == "nightly":
        index = f"{NIGHTLY_BUILDS}/{NIGHTLY_CUDA if device == 'cuda' else 'cpu'}"
        install("--upgrade", "--pre", "--index-url", index, torch)
    elif not conda:
        install("--upgrade", torch)
    install("expecttest", "numpy")  # for torch's tables of operators, and its TestCase
    if name not in WITHOUT_THUNDER:
        install(THUNDER)
        if device == "cuda":
            install(CUDNN, *([NVFUSER[name], torch] if name in NVFUSER else []))
    if device == "cpu" and (name,) in PARTS["standard"].torches:
        install("triton")  # the baseline covers its programs
    return labelled + python


def begin_night() -> None:
    """A night that has been judged becomes the last one. None of its results is resumed."""
    if (MERGED / "summary.md").exists():
        shutil.rmtree(JOBS, ignore_errors=True)
        shutil.rmtree(LAST, ignore_errors=True)
        MERGED.rename(LAST)


def run_job(session: nox.Session, job: Job, options: argparse.Namespace, rest: list[str]) -> None:
    """Whatever goes wrong costs only this job, and `judge_night` says so."""
    part, pythons = PARTS[job.part], []
    for name in job.torches:
        try:
            pythons.append(environment(session, name, part.device, options))
        except nox.command.CommandFailed:
            session.warn(f"torch {name} could not be installed")
    gate = ["--baseline", options.baseline, "--accept-spread"]
    hunt = ["--seed", options.seed, "--minutes", options.minutes]
    if pythons:
        session.run(
            *("gradharness", "run", *pythons, "--device", part.device, "--shard", job.shard),
            *(*part.arguments.split(), *(gate if part.is_gate else hunt)),
            *("--out", str(job.folder), *rest),
            success_codes=[0, 1, 2],
        )


def judge_night(session: nox.Session, options: argparse.Namespace) -> None:
    runs = (f"--{'gate' if PARTS[j.part].is_gate else 'hunt'}={j.folder}" for j in options.jobs)
    places = ["--baseline", options.baseline, "--last", str(LAST), "--out", str(MERGED)]
    shutil.rmtree(MERGED, ignore_errors=True)
    session.run("gradharness", "night", *runs, *places)


def find_conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def conda_create(session: nox.Session, conda: str, prefix: Path, *packages: str) -> None:
    where = ["--prefix", str(prefix.absolute()), "--override-channels", "--channel", "conda-forge"]
    session.run_install(conda, "create", "--yes", "--quiet", *where, *packages, external=True)
