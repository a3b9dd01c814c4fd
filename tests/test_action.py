import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from evalflow.settings import OFFERS, SETTINGS
from tests.support.shell import eventually

FOLDER = Path(__file__).parent.parent / "action"
ACTION = YAML(typ="safe").load(FOLDER / "action.yml")
INSTALL, FIND, *_, RUN, SAVE_RUN, SAVE_CACHE, UPLOAD = ACTION["runs"]["steps"]
OWN_INPUTS = {"target", "working-directory", "extras", "artifact-name"}
SWITCHES = {"no-cache", "fail-fast", "dry-run", "strict", "batch", "isolate", "same-subject"}
DEFAULT = "github.event.repository.default_branch"

RECORDER = """#!/usr/bin/env bash
printf '%s\\0' "$PWD" "$@" >"$RUNNER_TEMP/call"
echo '::error::what a model said' >&2
"""
EVALUATION = """
from evalflow import Evaluation

def shout(text):
    print("noise from the subject")
    return text.upper()

cases = [{"name": "-odd name", "input": "a", "expected_output": "b"}, {"input": "c"}]
evaluation = Evaluation(name="shouting", subject=shout, data=cases)
"""


@dataclass
class Job:
    """Runs the action's steps as a runner would, in `folder`."""

    folder: Path
    context: dict = field(default_factory=dict)
    """The values of expressions other than inputs, such as `github.event_name`."""

    def stand_in(self, program, script=RECORDER):
        (self.folder / program).write_text(script)
        (self.folder / program).chmod(0o755)

    def run(self, step, **inputs):
        with self.start(step, **inputs) as process:
            output = process.communicate(timeout=150)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def start(self, step, **inputs):
        values = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        values |= {name.replace("_", "-"): value for name, value in inputs.items()}
        values = {f"inputs.{name}": value for name, value in values.items()}
        values |= {DEFAULT: "main"} | self.context
        given = {
            variable: values.get(re.fullmatch(r"\$\{\{ (\S+) }}", expression)[1], "")
            for variable, expression in step["env"].items()
        }
        path = [self.folder, Path(sys.executable).parent, os.environ["PATH"]]
        runner = {
            "PATH": os.pathsep.join(map(str, path)),
            "GITHUB_ACTION_PATH": str(FOLDER),
            "GITHUB_EVENT_NAME": self.context.get("github.event_name", "push"),
            "GITHUB_REF": self.context.get("github.ref", "refs/heads/main"),
            "GITHUB_SHA": "0a1b2c",
            "GITHUB_REPOSITORY": "shop/agent",
            "RUNNER_TEMP": str(self.folder),
            "GITHUB_OUTPUT": str(self.folder / "outputs"),
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary"),
        }
        return subprocess.Popen(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.folder,
            env=os.environ | runner | given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    @property
    def call(self):
        return self.read("call").split("\0")[:-1]

    @property
    def outputs(self):
        return dict(line.split("=", 1) for line in self.read("outputs").splitlines())


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_a_suite_is_given_one_target_a_line(job):
    job.stand_in("evalflow")
    job.run(RUN, target="my evals/\n*\n")
    assert job.call[-3:] == ["--", "my evals/", "*"]


@pytest.mark.slow
def test_a_failed_run_keeps_its_exit_code_summary_and_reports(job):
    (job.folder / "shouting.py").write_text(EVALUATION)
    done = job.run(RUN, target="shouting.py", case="-odd name", junit_out="out/junit.xml")

    assert done.returncode == 1, done.stdout
    assert job.outputs["exit-code"] == "1"
    assert job.read("summary").startswith("## ❌ Failed: `shouting`")
    assert "noise" in done.stdout
    assert "noise" not in job.read("summary")
    reports = Path(job.outputs["reports"])
    written = {file.name for file in reports.iterdir()}
    assert written == {"report.json", "report.html", "report.md", "junit.xml"}
    (case,) = json.loads(job.read(reports / "report.json"))["cases"]
    assert case["name"] == "-odd name"
    assert "<failure" in job.read("out/junit.xml")
    assert UPLOAD["if"].startswith("always()")


WAITING = """
import os, time
from pathlib import Path
from evalflow import Evaluation, FunctionJudge

def subject(number):
    while number == 2 and not os.environ["CANCELLED_RUN"]:
        time.sleep(0.05)
    return "done"

judge = FunctionJudge(lambda state, questions: dict.fromkeys(questions, 1), version=1)
cases = [{"input": 1}, {"input": 2}]
evaluation = Evaluation("waiting", cases, subject=subject, scorers={"ok": "Done?"}, judge=judge)
"""


def test_a_cancelled_job_has_a_partial_report_and_its_next_attempt_resumes(
    job, prefect_server, monkeypatch
):
    monkeypatch.setenv("PREFECT_API_URL", prefect_server)
    (job.folder / "waiting.py").write_text(WAITING)
    job.run(FIND)
    results = Path(job.outputs["path"])
    with job.start(RUN, target="waiting.py") as step:
        eventually(lambda: any('"score"' in f.read_text() for f in results.glob("*/*.jsonl")))
        step.send_signal(signal.SIGINT)  # as GitHub does: to the step's own process alone
        step.communicate(timeout=60)
    partial = json.loads(job.read(f"{job.outputs['reports']}/report.json"))
    assert (step.returncode, len(partial["cases"]), len(partial["not_run"])) == (3, 1, 1)
    assert "interrupted" in job.read("summary")
    assert (job.outputs["resumable"], job.outputs["judged"]) == ("true", "true")
    assert all(each["if"].startswith("always()") for each in (SAVE_RUN, SAVE_CACHE))

    job.context = {"steps.cancelled.outputs.cache-matched-key": "a key"}
    assert job.run(RUN, target="waiting.py").returncode == 0
    whole = json.loads(job.read(f"{job.outputs['reports']}/report.json"))
    assert (whole["run_id"], whole["reused"]) == (partial["run_id"], 1)


def test_when_nothing_ran_the_summary_says_why(job):
    done = job.run(RUN, target="missing.py", resume="latest", html_out="out.html")

    assert done.returncode == 2
    assert job.read("summary").startswith("## evalflow wrote no report (exit 2)\n\n    evalflow: ")
    assert "missing.py" in job.read("summary")
    assert not (job.folder / "out.html").exists()


@pytest.mark.parametrize("code", [0, 3])
def test_the_exit_code_is_kept_even_if_a_copy_fails(job, code):
    job.stand_in("evalflow", f'#!/usr/bin/env bash\necho verdict | tee "${{3#*=}}"\nexit {code}\n')
    done = job.run(RUN, target="e.py", json_out="evalflow/under-a-file.json")
    assert done.returncode == code
    assert job.read("summary") == "verdict\n"
    assert "::warning::Could not write json-out" in done.stdout


def test_every_flag_of_the_command_is_an_input():
    # These need the results and recordings of earlier runs, which a job does not keep.
    local = {"failed", "cause", "replay"}
    flags = {SETTINGS[name].flag[2:] for name in OFFERS} - {"cache", "throttle"} - local
    others = {"subject", "golden", "dry-run", "no-cache", "throttle-ms"}
    assert ACTION["inputs"].keys() - OWN_INPUTS == flags | others


def test_every_input_arrives_as_one_untouched_argument(job):
    text = """$(touch touched) `touch touched` "a" 'b'; * --quiet"""
    special = {"quick", "json-out", "html-out", "junit-out", *SWITCHES, *OWN_INPUTS}
    plain = ACTION["inputs"].keys() - special
    job.stand_in("evalflow")
    job.run(RUN, **dict.fromkeys(plain, text), **dict.fromkeys(SWITCHES, "true"), target=text)

    flags = {f"--{name}={text}" for name in plain}
    assert set(job.call[6:-2]) == flags | {f"--{name}" for name in SWITCHES}
    assert job.call[-2:] == ["--", text]
    assert not (job.folder / "touched").exists()
    assert not any("${{" in step["run"] for step in (INSTALL, FIND, RUN))


def test_lists_are_one_a_line_and_unset_inputs_add_nothing(job):
    job.stand_in("evalflow")
    job.run(RUN, filter="tags=a,b\n\ncategory=x y\n")
    assert job.call[6:] == ["--filter=tags=a,b", "--filter=category=x y"]


@pytest.mark.parametrize("head", ["main", "$(touch${IFS}touched)", '--quiet";`id`'])
def test_a_pull_request_has_a_branch_of_its_own(job, head):
    request = "github.event.pull_request"
    job.context = {f"{request}.number": "7", f"{request}.head.ref": head}
    job.stand_in("evalflow")
    job.run(RUN)
    assert job.call[6:] == [f"--branch=pr-7/{head}"]
    job.run(RUN, branch="main")  # as from a fork's `github.head_ref`
    assert job.call[6:] == [f"--branch=pr-7/{head}"]
    job.run(RUN, branch="chosen")
    assert job.call[6:] == ["--branch=chosen"]


@pytest.mark.parametrize(
    ("given", "flags"), [("true", ["--quick"]), ("3", ["--quick=3"]), ("", [])]
)
def test_only_a_pull_request_gets_a_quick_verdict(job, given, flags):
    job.stand_in("evalflow")
    job.run(RUN, quick=given)
    assert job.call[6:] == []
    job.context = {"github.event.pull_request.number": "7"}
    job.run(RUN, quick=given)
    assert job.call[7:] == flags


def after_workflow(repository, branch):
    run = "github.event.workflow_run"
    return {f"{run}.head_repository.full_name": repository, f"{run}.head_branch": branch}


@pytest.mark.parametrize(
    ("event", "ref", "context", "branch"),
    [
        ("push", "refs/heads/main", {}, None),
        ("push", "refs/heads/trunk", {DEFAULT: "trunk"}, None),
        ("schedule", "refs/heads/trunk", {DEFAULT: ""}, None),
        ("workflow_dispatch", "refs/heads/main", {}, None),
        ("workflow_run", "refs/heads/main", after_workflow("shop/agent", "main"), None),
        ("push", "refs/heads/fix/refunds", {}, "fix/refunds"),
        ("push", "refs/heads/main", {DEFAULT: "trunk"}, "refs/heads/main"),
        ("push", "refs/tags/main", {}, "refs/tags/main"),
        ("workflow_dispatch", "refs/heads/trial", {}, "trial"),
        ("merge_group", "refs/heads/queue/main/pr-7", {}, "queue/main/pr-7"),
        ("deployment", "", {}, "0a1b2c"),
        ("workflow_run", "refs/heads/main", after_workflow("shop/agent", "x"), "shop/agent/x"),
        ("workflow_run", "refs/heads/main", after_workflow("fork/a", "main"), "fork/a/main"),
        (
            "issue_comment",
            "refs/heads/main",
            {"github.event.issue.pull_request.url": "p/7"},
            "pr-7",
        ),
    ],
)
def test_only_the_default_branch_writes_the_main_line(job, event, ref, context, branch):
    job.context = {"github.event_name": event, "github.ref": ref, **context}
    job.stand_in("evalflow")
    job.run(RUN)
    assert job.call[6:] == ([f"--branch={branch}"] if branch else [])


def test_the_default_branch_as_an_input_is_the_main_line(job):
    job.context = {"github.ref": "refs/heads/trunk", DEFAULT: "trunk"}
    job.stand_in("evalflow")
    job.run(RUN, branch="trunk")
    assert job.call[6:] == ["--branch=main"]


def test_strict_can_be_turned_off(job):
    job.stand_in("evalflow")
    job.run(RUN, strict="false")
    assert job.call[6:] == ["--no-strict"]


def test_the_comment_step_survives_a_read_only_token(job):
    yaml = YAML(typ="safe")
    step = yaml.load(FOLDER / "example.yml")["jobs"]["evaluate"]["steps"][-1]
    manual = (FOLDER.parent / "docs/guide/ci.md").read_text()
    assert [step] in map(yaml.load, re.findall(r"```yaml\n(.*?)```", manual, re.S))
    job.context = {"github.event.pull_request.number": "7", "steps.eval.outputs.reports": "out"}
    job.stand_in("gh", f"{RECORDER}exit 1\n")
    done = job.run(step)
    assert job.call[1:] == ["pr", "comment", "7", "--body-file", "out/report.md"]
    assert (done.returncode, done.stdout[:10]) == (0, "::notice::")


def test_a_switch_that_is_neither_true_nor_false_is_refused(job):
    job.stand_in("evalflow")
    assert job.run(RUN, dry_run="yes").returncode == 2
    assert "dry-run is true or false, not 'yes'" in job.read("summary")
    assert not (job.folder / "call").exists()


def test_the_runner_takes_no_orders_from_what_the_evaluation_prints(job):
    job.stand_in("evalflow")
    first, *between, last = job.run(RUN).stdout.splitlines()
    assert "::error::what a model said" in between
    assert last == f"::{first.removeprefix('::stop-commands::')}::"


@pytest.mark.parametrize(("extras", "requirement"), [("", "."), ("jev,dask", ".[jev,dask]")])
def test_evalflow_is_installed_from_the_actions_own_checkout(job, extras, requirement):
    job.stand_in("python")
    job.run(INSTALL, extras=extras)
    assert job.call == [str(FOLDER.parent), "-m", "pip", "install", "--quiet", requirement]


def lint(program, *arguments, cwd=None):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    done = subprocess.run([program, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_shellcheck_accepts_the_script():
    lint("shellcheck", FOLDER / "run.sh")


def test_actionlint_accepts_the_example_and_the_steps(tmp_path):
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copytree(FOLDER, tmp_path / "action")
    shutil.copy(FOLDER / "example.yml", workflows)
    # actionlint does not look at a composite action's steps, so it gets them as a workflow too.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    steps = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": steps}}
    (workflows / "steps.yml").write_text(json.dumps(workflow))
    lint("actionlint", cwd=tmp_path)
