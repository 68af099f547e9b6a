"""`pytest --gradharness`. Every pytest run loads this file, so it holds only the options."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gradharness")
    group.addoption(
        "--gradharness", action="store_true", help="Collect case files, as a test for each runner."
    )
    group.addoption(
        "--gradharness-watch", action="store_true", help="Check what the tests themselves compile."
    )
    group.addoption(
        "--gradharness-out",
        default="reports/latest",
        metavar="DIR",
        help="For the report of --gradharness-watch. By default reports/latest.",
    )
    group.addoption(
        "--gradharness-narrow", type=int, metavar="RUNS", help="As `gradharness watch --narrow`."
    )
    group.addoption(
        "--gradharness-keep-data", action="store_true", help="As `gradharness watch --keep-data`."
    )
    group.addoption(
        "--gradharness-skip",
        action="append",
        choices=["narrowing", "diagnosis", "repros"],
        help="As `gradharness run --skip`.",
    )
    for name, metavar, action, text in [
        ("runner", "NAME", "append", "Repeatable. By default those of `gradharness run`."),
        ("device", "cpu|cuda", "store", "By default cpu."),
        ("known", "FILE", "append", "Your own known differences. Repeatable."),
        ("baseline", "FILE", "store", "Its findings are expected failures too."),
        ("timeout", "SECONDS", "store", "For one case on one runner."),
    ]:
        group.addoption(f"--gradharness-{name}", action=action, metavar=metavar, help=text)
    group.addoption(
        "--gradharness-accept-spread",
        action="store_true",
        help="Expect too what the baseline has on another version or device.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.known_args_namespace.gradharness_watch:
        from gradharness.app import pytest_watch

        pytest_watch.start(early_config)


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gradharness"):
        from gradharness.app.pytest_cases import Collection

        config.pluginmanager.register(Collection(config), "gradharness-cases")
