"""Sessions for development and CI. They pin what the package itself leaves open."""

import argparse
import datetime
import json
import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "venv"
nox.options.sessions = ["lint", "typecheck", "tests"]

PINNED = "2.13"
HAS_PINNED, HAS_THUNDER = sys.version_info < (3, 15), sys.version_info < (3, 14)
TORCH = "torch==2.13.0" if HAS_PINNED else "torch==2.16.0"
THUNDER = "lightning-thunder==0.2.6; python_version < '3.14'"
TRANSFORMERS = "transformers==5.27.1"
# For the programs in examples/watched.
TRAINERS = ("accelerate==1.16.0", "lightning==2.6.6")
BASELINE = ("--baseline", "reports/baseline.json", "--accept-spread")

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
# What each kind of job runs in a night. One machine runs all the GPU's jobs, one after another.
PARTS = {
    "standard": ("--suite", "standard", "--fuzz", "600"),
    "slow": (
        *("--suite", "smoke", "--runner=aot_inductor"),
        *("--runner=aot_eager+compiled_autograd", "--runner=inductor+cached"),
    ),
    "smoke": ("--suite", "smoke", "--fuzz", "100"),
}
WITH_SLOW_PART = (PINNED, "newest")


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
    pythons = [environment(session, name, options) for name in options.torch or RELEASES]
    arguments = ["--out", "reports/matrix", "--device", options.device, *pythons, *BASELINE, *rest]
    session.run("gradharness", "run", *arguments)


@nox.session(reuse_venv=True)
def resolve(session: nox.Session) -> None:
    """Print what `newest` and `nightly` are now, so that all of a night's jobs use the same."""
    versions = look_up(session, session.posargs or MOVING)
    lines = [f"{name}={version}\n" for name, version in versions.items()]
    print(*lines, sep="", end="")
    if outputs := os.getenv("GITHUB_OUTPUT"):
        with open(outputs, "a", encoding="utf-8") as file:
            file.writelines(lines)


@nox.session(reuse_venv=True)
def shard(session: nox.Session) -> None:
    """One job of a night: --torch, --device, --part, --shard and --seed. `merge` judges it."""
    options, rest = parse(session)
    install_controller(session)
    for name in options.torch or [PINNED]:
        run_shard(session, environment(session, name, options), options, rest)


@nox.session(reuse_venv=True)
def merge(session: nox.Session) -> None:
    """Merge the latest night's jobs, and fail on new findings, lost coverage or a missing job."""
    options, _ = parse(session)
    install_controller(session)
    journals = sorted(NIGHTS.glob("jobs/*/journal.jsonl"), key=lambda path: path.stat().st_mtime)
    seeds = {path.parent: path.parent.name.partition("-torch-")[0] for path in journals}
    latest = [folder for folder, seed in seeds.items() if seed == seeds[journals[-1].parent]]
    merge_shards(session, sorted(latest), options.expect)


@nox.session(reuse_venv=True)
def nightly(session: nox.Session) -> None:
    """A whole night on this machine. Run again on the same day, it goes on where it stopped."""
    options, rest = parse(session)
    install_controller(session)
    folders, has_gpu = [], options.device == "cuda"
    for name in options.torch or VERSIONS:
        if name in MOVING and not getattr(options, name):
            # Kept for the night, since a run cannot be resumed on another torch.
            kept = NIGHTS / f"{options.seed}-{name}.txt"
            if not kept.exists() and (version := look_up(session, [name])[name]):
                NIGHTS.mkdir(parents=True, exist_ok=True)
                kept.write_text(version, encoding="utf-8")
            setattr(options, name, kept.read_text(encoding="utf-8") if kept.exists() else "")
        jobs = {"cpu": ["standard", *["slow"] * (name in WITH_SLOW_PART)]}
        for options.device, parts in (jobs | ({"cuda": ["smoke"]} if has_gpu else {})).items():
            python = environment(session, name, options)
            for options.part in parts:
                folders.append(run_shard(session, python, options, rest))
    merge_shards(session, folders, len(folders))


def parse(session: nox.Session) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog=f"nox -s {session.name} --", allow_abbrev=False)
    parser.add_argument("--torch", action="append", choices=list(VERSIONS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name in MOVING:
        parser.add_argument(f"--{name}", default="", help="its version, as `resolve` gave it")
    if session.name != "matrix":
        parser.add_argument("--part", choices=list(PARTS), default="standard")
        parser.add_argument("--shard", default="1/1")
        parser.add_argument("--seed", default=f"{datetime.datetime.now(datetime.UTC):%Y%m%d}")
        parser.add_argument("--expect", type=int, default=1, help="how many jobs there were")
    return parser.parse_known_args(session.posargs)


def look_up(session: nox.Session, names: list[str]) -> dict[str, str]:
    """An index that does not answer gives no version, and so costs only its own jobs."""
    session.install("pip>=25.1")
    versions = dict.fromkeys(names, "")
    for name in names:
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


def environment(session: nox.Session, name: str, options: argparse.Namespace) -> str:
    """Builds or updates one, and returns the argument that names it."""
    device, version = options.device, VERSIONS[name] or getattr(options, name)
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
    if device == "cpu" and name == PINNED:
        install("triton")  # the baseline covers its programs
    # A label stands for one build, and CUDA's is another than the CPU's.
    return f"--python=torch-{name}{'-cuda' * (device == 'cuda')}={python}"


def run_shard(
    session: nox.Session, python: str, options: argparse.Namespace, rest: list[str]
) -> Path:
    job = (python.split("=")[1], options.device, options.part, options.shard.replace("/", "of"))
    out = NIGHTS / "jobs" / "-".join([options.seed, *job])
    session.run(
        *("gradharness", "run", python, "--device", options.device, "--shard", options.shard),
        *(*PARTS[options.part], "--seed", options.seed, *BASELINE),
        *("--resume", "--out", str(out), *rest),
        success_codes=[0, 1],
    )
    return out


def merge_shards(session: nox.Session, folders: list[Path], expected: int) -> None:
    out = NIGHTS / "merged"
    (out / "summary.md").unlink(missing_ok=True)
    # The report itself can miss a shard, but not a version of which every shard is gone.
    short = f"Only {len(folders)} of {expected} jobs left a run." * (len(folders) < expected)
    try:
        if folders:
            session.run("gradharness", "report", *map(str, folders), "--out", str(out))
    finally:
        if page := os.getenv("GITHUB_STEP_SUMMARY"):
            texts = [path.read_text(encoding="utf-8") for path in out.glob("summary.md")]
            with open(page, "a", encoding="utf-8") as file:
                file.write("\n\n".join(filter(None, [short and f"# {short}", *texts])))
    if short:
        session.error(short)


def find_conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def conda_create(session: nox.Session, conda: str, prefix: Path, *packages: str) -> None:
    where = ["--prefix", str(prefix.absolute()), "--override-channels", "--channel", "conda-forge"]
    session.run_install(conda, "create", "--yes", "--quiet", *where, *packages, external=True)
