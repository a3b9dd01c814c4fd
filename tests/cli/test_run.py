"""`evalflow run` and its relatives, as processes."""

import json
import shlex
from xml.etree import ElementTree

import pytest

from evalflow.cli import main
from tests.support.shell import Shell

EVALUATION = """
    import atexit, os, subprocess
    from pathlib import Path
    from evalflow import Evaluation, matches

    print("noise at import")
    atexit.register(print, "noise at exit")

    def subject(word):
        subprocess.run(["echo", "noise from a child"])
        Path("called").touch()
        return "oops" if word == os.environ.get("BREAK") else word

    evaluation = Evaluation(
        Path.cwd().name,
        [{"input": w, "expected_output": w, "tags": ["billing"]} for w in ("a", "-it's $b")],
        subject=subject,
        scorers={"matches": matches()},
    )
    if __name__ == "__main__":
        evaluation.main()
"""
GOLDEN = {
    "version": "1.0",
    "items": [
        {"id": "q1", "question": "refund", "category": "policy", "must_mention": ["30 days"]},
        {"id": "q2", "question": "weather", "category": "off-topic", "expect_refusal": True},
    ],
}
SUBJECTS = """
    def subject(question):
        return {"refund": "Within 30 days.", "weather": "I can't help with that."}[question]

    def wrong(question):
        return "Sunny."

    def down(question):
        raise RuntimeError("down")
"""


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which is quicker where the process does not matter."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def run(*words):
        code = main(words)
        return code, *capsys.readouterr()

    run.write = Shell(tmp_path).write
    return run


@pytest.mark.parametrize(
    ("scorer", "code", "word"),
    [("matches()", 0, "CAN FAIL"), ("avoids(['secret'])", 1, "CANNOT FAIL")],
)
def test_audit_exits_1_if_a_stand_in_passes(here, runner, monkeypatch, scorer, code, word):
    monkeypatch.setattr("evalflow.cli.studies.execute", runner.execute)
    file = f"audited_{code}.py"
    here.write(
        file,
        f"""
        from evalflow import Evaluation, avoids, matches

        data = [{{"input": "2 + 2", "expected_output": "4"}}]
        evaluation = Evaluation("sums", data, subject=lambda _: 1 / 0, scorers={{"ok": {scorer}}})
        """,
    )
    exit_code, text, _ = here("audit", file)
    assert (exit_code, text.splitlines()[0]) == (code, f"{word}  sums")
    exit_code, text, _ = here("audit", file, "--json", "--results-dir", "elsewhere")
    silent = json.loads(text)["stand_ins"]["silent"]
    assert (exit_code, silent["passed"], silent["cases"]) == (code, bool(code), ["2 + 2"] * code)
    assert silent["folder"].startswith("elsewhere/audits/")


def test_json_is_alone_on_stdout(shell):
    shell.write("e.py", EVALUATION)
    outputs = ["--html-out", "out/r.html", "--junit-out", "out/r.xml"]
    report = shell.json("python", "-m", "e", *outputs, BREAK="a", PYTHONUNBUFFERED="")
    assert (report["passed"], report["exit_code"], report["pass_rate"]) == (False, 1, 0.5)
    assert report["violations"] == ["matches: 1 missed, 0 allowed"]
    assert report["scorers"]["matches"]["pass"] == 1
    assert report["cases"][0]["attempts"][0].keys() >= {"output", "error", "seconds", "steps"}
    assert "oops" in (shell.folder / "out/r.html").read_text()
    assert len(ElementTree.parse(shell.folder / "out/r.xml").findall(".//failure")) == 1


def test_the_printed_command_runs_the_failing_case_again(shell):
    shell.write("e.py", EVALUATION)
    done = shell.run("evalflow", "run", "e.py", BREAK="-it's $b")
    assert (done.returncode, done.stderr) == (1, "")
    command = next(line for line in done.stdout.splitlines() if "--case" in line)
    report = shell.json(*shlex.split(command[command.index("evalflow run") :]))
    assert ([case["name"] for case in report["cases"]], report["passed"]) == (["-it's $b"], True)


def test_help_mistakes_and_stored_runs_need_no_prefect(shell):
    shell.write("e.py", EVALUATION)
    shell.run("evalflow", "run", "e.py")
    shell.write("trap/prefect.py", "raise SystemExit('Prefect was imported')")
    for words, code in [("--help", 0), ("run e.py --filter tags=biling", 2), ("show latest", 0)]:
        done = shell.run("evalflow", *words.split(), PYTHONPATH="trap")
        assert (done.returncode, "Prefect was imported" in done.stderr) == (code, False)


def test_a_server_that_is_not_there(shell):
    shell.write("e.py", EVALUATION)
    report = shell.json("evalflow", "run", "e.py", PREFECT_API_URL="http://me:pw@127.0.0.1:9/api")
    assert report["exit_code"] == 2
    assert "evalflow ui" in report["error"]
    assert ":pw@" not in report["error"]
    assert not (shell.folder / "called").exists()


@pytest.mark.parametrize(
    ("words", "source", "message"),
    [
        ("run", "", "Give an evaluation's file"),
        ("run nope.py", "", "no file nope.py"),
        ("run --quick nope.py", "", "no file nope.py"),
        ("run --failed e.py:make", "def make(): 1 / 0", "Calling e.py:make failed"),
        ("run no.such", "", "No module named 'no'"),
        ("run e.py --limit many", "", "many"),
        ("run e.py --fromat x", "", "--fromat"),
        ("run e.py --throttle-ms -1", "", "0 or more"),
        ("run e.py", "x = 1", "has no `evaluation`"),
        ("run e.py", "evaluation = 1", "not an Evaluation"),
        ("run e.py", "\nimport missing_module", "e.py, line 2: ModuleNotFoundError"),
        ("run e.py", "def broken(:", "SyntaxError"),
        ("run e.py", "raise SystemExit(0)", "SystemExit"),
        ("run e.py:make", "def make(): 1 / 0", "Calling e.py:make failed"),
        ("run e.py", "import evalflow; evalflow.Evaluation('x', []).run()", "starts a run"),
        ("show latest", "", "There is no run"),
    ],
)
def test_nothing_ran(here, words, source, message):
    here.write("e.py", source)
    code, out, err = here(*words.split(), "--format=json")
    assert json.loads(out) == {"passed": False, "exit_code": 2, "error": err[10:].strip()}
    assert code == 2
    assert message in err


def test_dry_run_calls_nothing_and_writes_nothing(here, tmp_path):
    here.write("dry.py", EVALUATION.replace("atexit.register", "str, "))
    code, out, _ = here("run", "dry.py", "--dry-run", "--repeats", "3")
    assert (code, "6 subject calls and 0 judge requests" in out) == (0, True)
    assert "The cost of the subject is not estimated." in out
    assert not {"called", "evals"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
def test_a_golden_set_gives_each_exit_code(here, monkeypatch):
    here.write("golden.json", json.dumps(GOLDEN))
    here.write("bot.py", SUBJECTS)

    def code(subject, *flags):
        return here("run", "--subject", subject, "--golden", "golden.json", *flags)[0]

    unjudged = ("--judge", "none")
    assert code("bot.py", *unjudged) == 0
    assert code("bot.py:wrong", *unjudged) == 1
    assert code("bot.py") == 2  # the default judge has no key
    assert code("bot.py:down", *unjudged) == 3
    monkeypatch.setenv("EVAL_PASS_THRESHOLD", "0")
    assert code("bot.py:wrong", *unjudged) == 0


@pytest.mark.slow
def test_show_diff_rescore_history_and_approve(here, tmp_path, monkeypatch):
    source = EVALUATION.replace("atexit.register", "str, ")
    here.write("night.py", source)
    good = json.loads(here("run", "night.py", "--json")[1])["run_id"]
    monkeypatch.setenv("BREAK", "a")
    bad = json.loads(here("run", "night.py", "--json")[1])["run_id"]
    assert "oops" in here("show", "latest", "a")[1]
    assert "oops" in here("diff", good, "latest")[1]

    (tmp_path / "called").unlink()
    here.write("lenient.py", source.replace(": matches()", ": lambda a: len(a.output) < 5"))
    rescored = json.loads(here("rescore", "lenient.py", bad, "--json")[1])
    assert [(c["kind"], c["note"]) for c in rescored["changes"]] == [
        ("broke", "the scorer changed"),
        ("fixed", "the scorer changed"),
    ]
    assert not (tmp_path / "called").exists()
    assert shlex.split(rescored["command"])[1:] == ["rescore", "lenient.py", bad]

    assert "cannot be a baseline" in here("approve", "latest", "--name", tmp_path.name)[2]
    assert here("approve", bad)[1].startswith(f"Approved run {bad}")
    runs = json.loads(here("history", tmp_path.name, "--json")[1])["runs"]
    assert [(run["passed"], run["approved"]) for run in runs[:2]] == [(True, False), (False, True)]
    assert here("history", "never ran")[0] == 2


def test_serve_needs_a_lasting_server(here):
    here.write("served.py", EVALUATION.replace("atexit.register", "str, "))
    code, _, err = here("serve", "served.py")
    assert (code, "`evalflow ui`" in err) == (2, True)


@pytest.mark.slow
def test_init_writes_what_runs_and_overwrites_nothing(here):
    code, out, _ = here("init")
    assert (code, here(*shlex.split(out.splitlines()[-1])[1:])[0]) == (0, 0)
    assert "there already" in here("init")[2]


def test_a_mistake_before_main_is_exit_2_too(shell):
    shell.write("e.py", "from evalflow import load_cases\nload_cases('nope.csv')")
    report = shell.json("python", "e.py")
    assert (report["exit_code"], "e.py, line 2" in report["error"]) == (2, True)


def test_a_flow_stands_for_its_evaluation_and_an_empty_variable_for_none(here, monkeypatch):
    monkeypatch.setenv("EVAL_PASS_THRESHOLD", "")
    source = EVALUATION.replace("atexit.register", "str, ")
    here.write("flowing.py", f"{source}\n    nightly = evaluation.flow()")
    assert "is ready" in here("run", "flowing.py:nightly", "--dry-run")[1]
