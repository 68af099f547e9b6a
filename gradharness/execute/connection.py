"""Joins the Ray cluster at RAY_ADDRESS, or starts one on this machine."""

import contextlib
import os
import secrets
import signal
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from gradharness.core.errors import InputError

_FIRST_WITH_TOKENS = "2.52"


@contextlib.contextmanager
def connected(cores: int) -> Iterator[Any]:
    """Gives the `ray` module. The nodes get this package from here, and so need only torch."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    runtime: dict[str, Any] = {"py_modules": [str(Path(__file__).parent.parent)]}
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": "error"}
    home, on_terminate = str(Path.home()), signal.getsignal(signal.SIGTERM)
    with tempfile.TemporaryDirectory(prefix="gradharness-") as folder:
        if address == "local":
            options |= {"include_dashboard": False, "num_cpus": cores}
            runtime["env_vars"] = {"HOME": home}
            os.environ.update(private_cluster(Path(folder)))
        try:
            ray = _import_ray()
            if address == "local" and Version(ray.__version__) < Version(_FIRST_WITH_TOKENS):
                raise InputError(
                    f"--engine ray needs Ray {_FIRST_WITH_TOKENS} or later to start a cluster, "
                    f"since {ray.__version__} would take jobs from anyone on this machine"
                )
            ray.init(address, runtime_env=runtime, **options)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"--engine ray: cannot use the cluster at {address}: {error}"
            ) from error
        finally:
            os.environ["HOME"] = home
            # Ray's own handler would end the process before the report is written.
            signal.signal(signal.SIGTERM, on_terminate)
        try:
            yield ray
        finally:
            ray.shutdown()


def private_cluster(home: Path) -> dict[str, str]:
    """The variables for a cluster that stays on loopback, has its own token and reports nothing."""
    # Without this file, Ray's head asks the clouds' metadata addresses where it runs, even with
    # usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        # Without it, Ray 2.52 ignores the token. Earlier releases have none.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, the switch between loopback and every interface, on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("--engine ray needs Ray, which is the `ray` extra") from None
    return ray
