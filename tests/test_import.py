"""Importing evalflow loads little, and changes nothing in the process."""

import json

import pytest

import evalflow
from tests.support.shell import Shell

pytestmark = pytest.mark.slow

TELEMETRY = ("DO_NOT_TRACK", "PREFECT_SERVER_ANALYTICS_ENABLED")


@pytest.fixture
def python(tmp_path):
    with Shell(tmp_path) as shell:
        for variable in TELEMETRY:
            del shell.env[variable]
        yield lambda code, *words: shell.run("python", shell.write("e.py", code).name, *words)


def test_no_import_changes_a_hook_or_a_variable_or_loads_prefect(python):
    done = python("""
        import os, sys, threading
        def state():
            return dict(os.environ), sys.excepthook, sys.unraisablehook, threading.excepthook
        before = state()
        from evalflow import *
        Evaluation("shop", [{"input": "a"}], subject=str)
        print(state() == before, "prefect" in sys.modules)
    """)
    assert done.stdout == "True False\n", done.stderr


def test_a_name_loads_only_its_own_layers(python):
    done = python("""
        import sys, evalflow
        print(*[name for name in sys.modules if name.startswith(("evalflow", "pydantic"))])
        evalflow.traced
        print(*sorted({name.split(".")[1] for name in sys.modules if name.startswith("evalflow.")}))
    """)
    assert done.stdout == "evalflow\ncore tracing\n", done.stderr


def test_each_public_name_can_be_imported():
    assert len([getattr(evalflow, name) for name in evalflow.__all__]) > 100
    assert set(evalflow.__all__) <= set(dir(evalflow))
    assert not hasattr(evalflow, "Evalution")


@pytest.mark.parametrize(
    "start", ["evaluation.flow()", "evaluation.run()", "main(['history', 'a'])"]
)
def test_telemetry_is_off_before_prefect_is_imported(python, start):
    done = python(f"""
        import os, sys
        from evalflow import Evaluation
        from evalflow.cli import main

        def at_prefect(event, details):
            if event == "import" and details[0].partition(".")[0] == "prefect":
                print(*map(os.environ.get, {TELEMETRY}), flush=True)
                os._exit(0)

        os.environ["PREFECT_API_URL"] = "never reached, so no server is started"
        sys.addaudithook(at_prefect)
        evaluation = Evaluation("shop", [{{"input": "a", "expected_output": "a"}}], subject=str)
        {start}
    """)
    assert done.stdout == "1 false\n", done.stderr


def test_a_script_that_ends_on_a_mistake_exits_2_and_names_its_line(python):
    done = python("from evalflow import load_cases\nload_cases('gone.csv')", "--json")
    assert done.returncode == json.loads(done.stdout)["exit_code"] == 2
    assert done.stderr.startswith("evalflow: gone.csv: there is no such file")
    assert done.stderr.endswith("e.py, line 2)\n")


def test_other_errors_end_as_usual_after_a_mistake_was_caught(python):
    done = python("from evalflow import ConfigError\nConfigError('caught')\n1 / 0")
    assert (done.returncode, done.stderr.splitlines()[-1][:17]) == (1, "ZeroDivisionError")
