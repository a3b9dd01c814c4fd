"""A pytest plugin that splits the tests into `-m quick` and `-m slow`.

A test is slow if it has that marker, is in one of `SLOW_FOLDERS`, or uses one of `SLOW_FIXTURES`,
even through another fixture. Every other test is quick, and fails if it needs a Prefect server.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.shell import Shell

SLOW_FOLDERS = {"engine", "sabotage"}
SLOW_FIXTURES = {"prefect_server", "api", "browser"}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        # A file runs in one process. So do all of the sabotage tests, which share their histories.
        folder = item.path.parent
        group = folder if folder.name == "sabotage" else item.path
        item.add_marker(pytest.mark.xdist_group(str(group.relative_to(config.rootpath))))
        if folder.name in SLOW_FOLDERS or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        elif not (item.get_closest_marker("slow") or item.get_closest_marker("local")):
            item.add_marker("quick")
    # Files with slow tests go first, so that no process is left to finish one of them alone.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


def refuse(*_, **__):
    pytest.fail(
        "A quick test may not use a Prefect server or start a command. Run the evaluation with "
        "the `runner` fixture, or add `@pytest.mark.slow`."
    )


@pytest.hookimpl(wrapper=True)  # unlike an autouse fixture, this covers fixtures of a wider scope
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("quick"):
            server = SimpleNamespace(url=refuse)
            patch.setattr("evalflow.engine.server.launcher._started", lambda: server)
            patch.setattr(Shell, "start", refuse)
            patch.setenv("PYTHONPATH", str(Path(__file__).with_name("no_database")), os.pathsep)
        return (yield)
