"""`evaluation.tests()`, run by pytest in a process of its own."""

import re

import pytest

from tests.support.data import ROOT
from tests.support.shell import Shell
from tests.test_docs import BLOCK

pytestmark = pytest.mark.slow

NO_SERVER = """
    import evalflow.evaluation
    from tests.support.serverless import Runner

    evalflow.evaluation.execute = Runner().execute
"""
SUITE = """
    import os
    from evalflow import Evaluation

    def agent(text):
        with open("calls", "a") as calls:
            print(text, file=calls)
        if text == "crashes":
            raise ValueError("no such order")
        return "no" if text in ("broken", "tolerated") and not os.environ.get("MENDED") else "yes"

    def agrees(attempt):
        assert attempt.output == "yes"
        return True

    rows = [{"input": name, "skip": ["loose"]} for name in ("fine", "broken", "crashes")]
    rows += [{"input": "tolerated", "skip": ["firm"]}, {"input": "idle", "skip": ["firm", "loose"]}]
    scorers = {"firm": agrees, "loose": agrees}
    evaluation = Evaluation("shop", rows, subject=agent, scorers=scorers, allow={"loose": 1})
    test_shop = evaluation.tests()
"""
OUTCOMES = {
    "case[fine]": "PASSED",
    "case[broken]": "FAILED",
    "case[crashes]": "ERROR",
    "case[tolerated]": "XFAIL",
    "case[idle]": "SKIPPED",
    "gate": "FAILED",
}


class Project(Shell):
    def pytest(self, *words, **variables):
        """Each test's outcome, and the inputs that the subject was called with."""
        calls = self.write("calls", "")
        self.printed = self.run("pytest", "-v", *words, **variables).stdout
        outcomes = dict(re.findall(r"shop::test_(\S+) ([A-Z]+)\b", self.printed))
        by_workers = re.findall(r"%\] ([A-Z]+) \S+::test_(\S+)", self.printed)
        return outcomes | {name: how for how, name in by_workers}, sorted(calls.read_text().split())


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path, PYTHONPATH=str(ROOT), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1") as project:
        project.write("conftest.py", NO_SERVER)
        project.write("test_it.py", SUITE)
        yield project


def test_each_outcome_and_then_only_the_last_failed(project):
    assert project.pytest() == (OUTCOMES, ["broken", "crashes", "fine", "idle", "tolerated"])
    assert "firm: assert 'no' == 'yes'" in project.printed
    assert "ValueError: no such order" in project.printed
    outcomes, calls = project.pytest("--lf", MENDED="1")
    assert outcomes == {"case[broken]": "PASSED", "case[crashes]": "ERROR", "gate": "FAILED"}
    assert calls == ["broken", "crashes"]


def test_one_case_calls_the_subject_once(project):
    assert project.pytest("-k", "fine") == ({"case[fine]": "PASSED"}, ["fine"])


@pytest.mark.parametrize(
    "selection",
    [
        ["-k", "fine"],
        ["test_it.py::test_shop::test_case[fine]"],
        ["--deselect", "test_it.py::test_shop::test_gate", "-k", "not broken and not crashes"],
        ["-k", "fine or idle", "-p", "xdist.plugin", "-n", "2"],
    ],
    ids=["-k", "node id", "--deselect", "xdist"],
)
def test_a_failed_run_is_a_failed_session_without_the_gates_test(project, selection):
    limit = 'metrics={"slowest": metrics.latency(100, at_most=1e-9)}, allow='
    suite = SUITE.replace("import Evaluation", "import Evaluation, metrics")
    project.write("test_it.py", suite.replace("allow=", limit))
    done = project.run("pytest", *selection, MENDED="1")
    assert done.returncode == 1
    assert "shop failed: slowest" in done.stdout


def test_a_run_with_no_verdict_is_a_failed_session_and_so_is_its_rerun(project):
    for flags in ["-k", "idle"], ["--lf"]:
        done = project.run("pytest", *flags)
        assert done.returncode == 1
        assert "shop has no verdict" in done.stdout


def test_an_allowed_error_does_not_fail_the_session(project):
    allow = '{"loose": 1, "firm": Allow(error=1)}'
    suite = SUITE.replace("import Evaluation", "import Allow, Evaluation")
    project.write("test_it.py", suite.replace('{"loose": 1}', allow))
    assert project.pytest()[0] == OUTCOMES | {"case[crashes]": "XFAIL"}
    assert project.run("pytest", MENDED="1").returncode == 0


def test_a_failing_case_is_reported_once(project):
    assert project.pytest("-k", "broken") == ({"case[broken]": "FAILED"}, ["broken"])


def test_the_gate_alone_runs_every_case(project):
    outcomes, calls = project.pytest("-k", "test_gate")
    assert (outcomes, len(calls)) == ({"gate": "FAILED"}, 5)


def test_collecting_calls_nothing_and_does_not_load_prefect(project):
    check = "import sys\ndef pytest_sessionfinish(): print('prefect' in sys.modules)"
    project.write("conftest.py", check)
    assert project.pytest("--collect-only") == ({}, [])
    assert "6 tests collected" in project.printed
    assert "\nFalse\n" in project.printed


def test_xdist_workers_share_one_run(project):
    outcomes, calls = project.pytest("-p", "xdist.plugin", "-n", "2")
    assert (outcomes, len(calls)) == (OUTCOMES, 5)


def test_the_manuals_examples_pass_and_a_mistake_is_an_error(project):
    for page in ROOT.glob("docs/*/ci.md"):
        for file, _, code in BLOCK.findall(page.read_text()):
            if file.startswith("test_"):
                project.write(file, code)
    project.write("test_it.py", SUITE.replace('{"loose": 1}', '{"lose": 1}'))
    assert project.pytest()[1] == []
    assert re.search(r"= 5 passed, 6 errors in", project.printed), project.printed
    assert "allow names an unknown scorer 'lose'" in project.printed
