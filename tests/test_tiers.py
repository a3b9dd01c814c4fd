"""Each way in which a quick test could start a Prefect server is refused."""

import subprocess
import sys

import pytest

from tests.support.shell import Shell


def test_a_quick_test_cannot_run_an_evaluation_on_a_server(evaluate):
    with pytest.raises(pytest.fail.Exception, match="A quick test may not"):
        evaluate(subject=str).run(quiet=True)


def test_a_quick_test_cannot_start_a_command(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="A quick test may not"):
        Shell(tmp_path).run("evalflow", "--version")


def test_a_quick_tests_child_lacks_the_servers_database_driver():
    done = subprocess.run(
        [sys.executable, "-c", "import aiosqlite"], capture_output=True, text=True
    )
    assert "A quick test may not" in done.stderr
