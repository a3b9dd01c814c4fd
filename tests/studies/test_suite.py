import json
import re
import shutil
import sys
import textwrap
from functools import partial
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from evalflow import ConfigError, Evaluation, serve
from evalflow.cli import main
from evalflow.store.location import Location
from evalflow.studies.suite.members import find_members, is_suite
from evalflow.studies.suite.plan import plan_suite
from evalflow.studies.suite.runs import SuiteRuns

HEAD = """
import asyncio, os
from evalflow import *

def cases(*words, **columns):
    return [{"name": w, "input": w, "expected_output": w, **columns} for w in words]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]
    sys.modules.pop("evals", None)


def write(file, text):
    path = Path("evals", file)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(HEAD + textwrap.dedent(text))


def member(name, subject="lambda word: word", data="cases('a', 'b')", more="", file=None):
    made = f"evaluation = Evaluation({name!r}, {data}, subject={subject}, {more})"
    write(file or f"{name}.py", made)


@pytest.fixture
def suite(runner):
    def run(*targets, **given):
        return runner.execute_study(SuiteRuns(plan_suite(targets or ["evals"], given)))

    return run


def codes(report):
    return {each.name: each.exit_code for each in report.evaluations}


def found(*targets):
    result = find_members(targets or ["evals"])
    return [each.evaluation.name for each in result.members], result.errors


def test_one_red_and_one_broken_show_in_every_format(suite):
    member("green")
    member("red <b>", "str.upper", file="red.py")
    write("broken.py", "import no_such_module")
    write("helpers.py", "")
    report = suite(json_out="out.json", junit_out="out.xml", html_out="site/all.html")

    stored = json.loads(Path("out.json").read_text())
    assert (stored["passed"], stored["exit_code"]) == (False, 1)
    assert [(each["name"], each["passed"]) for each in stored["evaluations"]] == [
        ("green", True),
        ("red <b>", False),
        ("evals/broken.py", False),
    ]
    assert stored["evaluations"][1] == json.loads(report.reports[1].to_json())
    totals = ElementTree.parse("out.xml").getroot().attrib
    assert (totals["tests"], totals["failures"], totals["errors"]) == ("5", "2", "1")
    comment = report.markdown()
    assert "1 of 3 evaluations passed" in comment
    assert "no_such_module" in comment
    assert "evals/helpers.py" in comment
    for index in Path(report.folder, "index.html"), Path("site/all.html"):
        page = index.read_text()
        assert "red <b>" not in page
        links = {
            (index.parent / unquote(x)).resolve() for x in re.findall(r'href="(.+?\.html)"', page)
        }
        assert [link.is_file() for link in links] == [True, True]
    assert all(link.is_relative_to(Path("site").resolve()) for link in links)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("raise SystemExit(0)", "SystemExit"),
        ("import pytest; pytest.importorskip('no_such_module')", "Skipped"),
        ("Evaluation('x', cases('a'), subject=str).run()", "starts a run"),
        ("Evaluation('x', cases('a'), subject=str).main()", "starts a run"),
        ("def main(): Evaluation('x', cases('a'), subject=str).run()", "keeps no evaluation"),
        ("os.chdir('evals')", "working directory"),
        ("evaluation = Evaluation('x', 'missing.jsonl', subject=str)", "missing.jsonl"),
        ("evaluation = 3", "not an Evaluation"),
        ("def (", "SyntaxError"),
    ],
)
def test_one_that_cannot_run_stops_no_other_and_is_not_green(suite, text, said):
    write("a.py", text)
    member("green")
    report = suite()
    green, broken = report.evaluations
    assert (green.passed, broken.exit_code, report.exit_code) == (True, 2, 2)
    assert said in broken.error


@pytest.fixture
def verdicts(capsys):
    def listed():
        capsys.readouterr()
        assert main(["list", "--json"]) == 0
        return {x["name"]: x["verdict"] for x in json.loads(capsys.readouterr().out)["evaluations"]}

    return listed


def edit(file, text):
    sys.modules.pop(Path(file).stem, None)
    write(file, text)


def test_one_that_did_not_start_is_not_listed_with_its_last_pass(suite, verdicts):
    write("many.py", "both = [Evaluation(name, cases('a'), subject=str) for name in 'ab']")
    write("made.py", "def evaluation(): return Evaluation('made', cases('a'), subject=str)")
    member("green")
    suite()
    passed, sound = verdicts(), {x: Path("evals", x).read_text() for x in ("many.py", "made.py")}
    assert set(passed.values()) == {"passed"}

    for file in "many.py", "made.py", "helpers.py":
        edit(file, "1 / 0")
    suite(branch="fix")
    assert verdicts() == passed
    suite()
    missed = dict.fromkeys(["a", "b", "made", "evals/helpers.py"], "not started")
    assert verdicts() == passed | missed
    assert main(["view", "--export", "site"]) == 0
    assert "ZeroDivisionError" in Path("site/evaluations/made.html").read_text()

    for file, text in {**sound, "helpers.py": ""}.items():
        edit(file, text)
    suite("evals/many.py")
    assert verdicts() == passed | {"made": "not started", "evals/helpers.py": "not started"}
    suite()
    assert verdicts() == passed

    SuiteRuns(plan_suite(["evals"], {})).prepare()  # and then it is killed
    assert set(verdicts().values()) == {"not started"}


@pytest.mark.parametrize("text", ["1 / 0", "evaluation = Evaluation('one', 'gone.jsonl')"])
def test_the_same_holds_for_an_evaluation_that_is_run_alone(suite, verdicts, text):
    member("one")
    suite()
    edit("one.py", text)
    for words in ["evals/one.py", "--dry-run"], ["evals/one.py", "--case", "a"], ["evals/typo.py"]:
        assert main(["run", *words]) == 2
    assert verdicts() == {"one": "passed"}
    assert main(["run", "./evals/one.py:evaluation"]) == 2
    assert verdicts() == {"one": "not started"}


def test_results_at_a_url_are_linked_listed_and_resumed(suite, capsys, tmp_path):
    member("green")
    write("broken.py", "1 / 0")
    url = f"memory://{tmp_path.name}"
    first = suite(results_dir=url, html_out="site/all.html")
    run_id = first.reports[0].run_id
    assert (
        f'"../../{run_id}/report.html"' in Location.of(f"{first.folder}/index.html").read().decode()
    )
    assert Path(f"site/all_files/{run_id}.html").is_file()
    assert suite(results_dir=url, resume=first.id).reports[0].run_id == run_id
    assert main(["list", "--results-dir", url]) == 0
    assert re.search(r"broken.py +not started.*\ngreen +passed", capsys.readouterr().out)
    assert not Path("evals/results").exists()


def test_each_evaluation_is_found_once():
    write("_base.py", "base = Evaluation('template', cases('a'))")
    write("common.py", "def make(name): return Evaluation(name, cases('a'))")
    write(
        "many.py",
        """
        from _base import base
        from common import make
        one, two = make("one"), make("two").flow()
        by_language = {language: make(language) for language in ("de", "fr")}
        every = [one, two]
        """,
    )
    write("again.py", "from evals.many import one")
    write("sub/made.py", "def evaluation(): return Evaluation('made', cases('a'))")
    write(".venv/lib.py", "raise SystemExit")
    assert found() == (["one", "two", "de", "fr", "made"], {})
    assert found("evals/**/ma*.py", "evals/many.py:two") == (["one", "two", "de", "fr", "made"], {})
    targets = ["evals", "evals/", "evals/m*.py", "evals/many.py", "evals/many.py:one"]
    assert [is_suite([each]) for each in targets] == [True, True, True, True, False]


def test_a_package_with_an_evaluation_is_still_run_as_a_module():
    member("packaged", file="__init__.py")
    assert (is_suite(["evals"]), is_suite(["evals/"])) == (False, True)
    assert found("evals/") == (["packaged"], {})


@pytest.mark.parametrize("target", ["evals", "evals/*.txt"])
def test_a_folder_with_no_evaluation_is_refused(target):
    write("helpers.py", "")
    with pytest.raises(ConfigError, match="There is no evaluation in evals"):
        found(target)


def test_files_may_share_a_name_but_imported_helpers_may_not():
    for team in "abc":
        member(team, file=f"{team}/check.py")
    assert found() == (["a", "b", "c"], {})

    for team in "ab":
        write(f"{team}/agent.py", "def answer(word): import agent")
    names, errors = found()
    assert names == ["c"]
    assert "could mean evals/a/agent.py or evals/b/agent.py" in errors["evals/b/check.py"]


def test_a_package_is_not_taken_for_its_namesake():
    for team in "ab":
        write(f"{team}/checks/__init__.py", "")
        member(team, file=f"{team}/checks/main.py")
    names, errors = found()
    assert names == ["a"]
    assert "Rename a package" in errors["evals/b/checks/main.py"]


def test_namesakes_are_both_refused(suite):
    member("same", file="a.py")
    member("same", file="b.py")
    member("green")
    report = suite()
    assert [each.exit_code for each in report.evaluations] == [0, 2, 2]
    assert "evals/a.py and evals/b.py have the same name" in report.evaluations[1].error


def test_selection_leaves_out_only_those_that_have_no_such_case(suite):
    member("one", data="cases('a', tags=['x']) + cases('b')")
    member("two", data="cases('c', tags=['y']) + cases('d')")
    member("three", data="cases('e')")
    for given in {"cases": ["a", "c"]}, {"filter": ["tags=x,y"]}:
        report = suite(**given)
        assert [case.name for each in report.reports for case in each.cases] == ["a", "c"]
        assert (report.exit_code, list(report.left_out)) == (0, ["three"])
    for typo in {"cases": ["a", "z"]}, {"filter": ["tags=x,z"]}, {"filter": ["z"]}:
        with pytest.raises(ConfigError, match=r"No evaluation has a case for .*z"):
            suite(**typo)


def test_failed_leaves_out_only_those_that_passed(suite, monkeypatch):
    member("green")
    member("red", "lambda word: os.environ.get('WRONG_' + word, word)")
    monkeypatch.setenv("WRONG_b", "no")
    suite()
    monkeypatch.delenv("WRONG_b")
    again = suite(failed=True)
    assert (codes(again), list(again.left_out)) == ({"red": 0}, ["green"])
    assert again.reports[0].rerun.fixed == ["b"]
    assert suite(failed=True).exit_code == 2  # nothing ran

    member("new")
    assert codes(suite(failed=True)) == {"new": 2}


def test_each_has_a_baseline_of_its_own(suite):
    member("one")
    member("two")
    for flag in "save", "compare":
        with pytest.raises(ConfigError, match="needs a baseline of its own"):
            suite(**{flag: "baseline.json"})
    suite(save="{name}.json")
    compared = suite(compare="{name}.json").reports
    assert [each.baseline for each in compared] == ["one.json", "two.json"]


def test_one_budget_and_a_resume_that_never_takes_an_older_pass(suite):
    paid = "lambda word: Reply(word, usage=Usage(cost=1))"
    for name in "abc":
        member(name, paid, more="concurrency=1")
    yesterday = suite()
    stopped = suite(budget=3, threshold=0.5)
    assert (codes(stopped), stopped.exit_code) == ({"a": 0, "b": 3, "c": 3}, 3)
    assert stopped.evaluations[2].error == "It did not start: the budget of $3 is spent."
    assert stopped.resume_command.endswith(f"--resume {stopped.id}")

    suite("evals/b.py", "evals/c.py")  # later runs, which are no part of that suite
    resumed = suite(resume=True)
    assert [(each.reused, each.threshold) for each in resumed.reports] == [
        (2, 0.5),
        (1, 0.5),
        (0, 0.5),
    ]
    assert resumed.passed
    assert resumed.reports[2].run_id != yesterday.reports[2].run_id


def test_a_stored_suite_is_resumed_with_its_settings(suite):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/suite-1", "evals")
    resumed = suite(resume=True).reports
    assert [(each.passed, each.reused, each.repeats) for each in resumed] == [
        (True, 1, 2),
        (True, 0, 2),
    ]


def test_after_an_interruption_no_other_starts(runner):
    for name in "ab":
        member(name, "lambda word: interrupt()", more="concurrency=1")
    runs = SuiteRuns(plan_suite(["evals"], {}))
    sys.modules["a"].interrupt = lambda: runs.interrupt("it was interrupted")
    report = runner.execute_study(runs)
    assert (codes(report), report.stopped) == ({"a": 3, "b": 3}, "it was interrupted")
    assert "It did not start" in report.evaluations[1].error


def test_a_stop_of_one_does_not_stop_the_others(suite):
    member("a", "str.upper", "cases(*'abcdefghijklmnopqrstuvwxyz')", "concurrency=1")
    member("b", more="concurrency=1")
    report = suite(fail_fast=True, budget=5)
    assert (codes(report), bool(report.reports[0].not_run)) == ({"a": 1, "b": 0}, True)


def test_a_shared_judge_or_subject_gets_no_more_calls_than_its_limit(suite):
    write(
        "limits.py",
        """
        busy, most = {}, {}

        async def call(who, result):
            busy[who] = busy.get(who, 0) + 1
            most[who] = max(most.get(who, 0), busy[who])
            await asyncio.sleep(0.02)
            busy[who] -= 1
            return result

        async def judge(state, questions):
            return await call("judge", dict.fromkeys(questions, 1.0))

        async def shared(word):
            return await call("subject", word)

        evaluations = [
            Evaluation(
                name, cases(*(name + n for n in "123456")), subject=subject, concurrency=2,
                scorers={"ok": "Is it fine?"}, judge=FunctionJudge(judge, concurrency=3),
            )
            for name, subject in dict(a=shared, b=shared, c=str, d=repr).items()
        ]
        """,
    )
    assert suite().passed
    assert sys.modules["limits"].most == {"judge": 3, "subject": 2}


def test_a_key_in_the_judges_address_is_not_stored(suite):
    member("green")
    key = "k8Jq2mZx7Vb4Nc1Lw9Rt5Ys3"
    report = suite(judge="openai", judge_model="m", judge_url=f"http://127.0.0.1:1/{key}/v1")
    assert key not in report.to_json() + Path(report.folder, "suite.json").read_text()


def test_a_copy_that_is_lost_costs_the_pass(runner):
    member("green")
    plan = plan_suite(["evals"], {"json_out": "out.json", "junit_out": "out.xml"})
    Path("out.xml").mkdir()
    assert runner.execute_study(SuiteRuns(plan)).exit_code == 3
    assert json.loads(Path("out.json").read_text())["passed"] is False


def test_a_dry_run_checks_each_and_calls_nothing(capsys):
    member("green")
    write("broken.py", "1 / 0")
    assert main(["run", "evals", "--dry-run", "--json"]) == 2
    green, broken = json.loads(capsys.readouterr().out)["evaluations"]
    assert (green["subject_calls"], broken["exit_code"]) == (2, 2)
    assert not Path("evals/results").exists()


def test_serve_refuses_now_what_would_fail_at_night():
    with pytest.raises(ConfigError, match="kept in a variable"):
        serve(Evaluation("inline", [{"input": "a"}]))
    write("script.py", "evaluation = Evaluation('x', cases('a'), subject=str); serve(evaluation)")
    with pytest.raises(ConfigError, match="__main__"):
        serve("evals")


def test_on_prefect_it_is_one_flow_whose_subflows_show_the_answers(
    prefect_server, api, capsys, monkeypatch, tmp_path
):
    member(f"green {tmp_path.name}", file="green.py")
    member(
        f"red {tmp_path.name}", "lambda w: os.environ.get('SAY', w)", "cases('a')", file="red.py"
    )
    assert main(["run", "evals/", "--quiet"]) == 0
    monkeypatch.setenv("SAY", "a wrong answer")
    assert main(["run", "evals/green.py", "evals/red.py", "--json"]) == 1

    green, red = json.loads(capsys.readouterr().out)["evaluations"]
    parent_task = api.flow_run(red["flow_run_id"])["parent_task_run_id"]
    [task] = api.post("task_runs/filter", task_runs={"id": {"any_": [parent_task]}})
    assert api.flow_run(task["flow_run_id"])["state_name"] == "GateFailed"
    states = {each["name"]: each["state_name"] for each in api.subflows(task["flow_run_id"])}
    assert states == {green["run_id"]: "Completed", red["run_id"]: "GateFailed"}
    artifact = api.artifacts(red["flow_run_id"])["markdown"]
    assert artifact["description"].startswith("Failed. 0 of 1 case passed: 0%")
    assert 'output `"a wrong answer"`' in artifact["data"]
    assert re.search(r'last passing output .*`"a"`', artifact["data"])
    assert re.search(r"Recent runs[^#]*failed[^#]*last green", artifact["data"])


def test_with_quick_a_small_evaluation_runs_under_its_whole_gate(suite):
    member("large", data="cases(*map(str, range(80)))")
    member("small", subject="lambda word: os.environ.get('ANSWER', word)", more="allow='any'")
    suite(save="{name}.json")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANSWER", "a")
        large, small = suite(compare="{name}.json", quick=0.2).evaluations
    assert large.passed
    assert large.quick.cases_run < 40
    assert (small.quick, small.violations) == (None, ["matches: 1 dropped, 0 allowed"])
    assert "too few cases" in small.warnings[0]


def test_a_green_suite_says_which_gates_were_weaker(suite, monkeypatch):
    subject = "lambda word: word + os.environ.get(word, '')"
    member("large", subject, "cases(*(f'w{n}' for n in range(40)))", "allow='any'")
    member("lenient", more="strict=False")
    member("open", more="allow='any'")
    for number in range(8):
        monkeypatch.setenv(f"w{number}", "!")
    said = suite(save="{name}.json").markdown()
    assert "lenient: `strict=False` is on" in said
    assert "large, open: no limit applies" in said

    quick = partial(suite, "evals/large.py", compare="{name}.json", quick=0.4, seed=1)
    drawn = next(case.name for case in quick().reports[0].cases if case.passed)
    monkeypatch.setenv(drawn, "!")
    report = quick()
    assert report.passed
    assert "large: a quick run, which does not gate single drops" in report.text()
    assert re.search(rf"Drops, not gated\s+large: {drawn}", report.text())
