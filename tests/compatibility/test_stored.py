"""What a release stored opens, resumes and gates. Only public names and commands are used."""

import json
import signal
from collections import Counter
from pathlib import Path

import httpx
import pytest

from evalflow import Case, Comparison, Experiment
from tests.compatibility.running import (
    FIXTURES,
    PROGRAMS,
    command,
    json_of,
    losses,
    open_label_page,
    read,
    set_faults,
    working_in,
)


def each(pattern):
    """Runs a test for each release's path that matches."""
    paths = sorted(FIXTURES.glob(f"*/{pattern}"))
    assert paths, pattern
    return pytest.mark.parametrize("stored", paths, ids=lambda p: str(p.relative_to(FIXTURES)))


@pytest.fixture
def project(stored, tmp_path):
    """Works in a copy of a recording, with its programs and no faults."""
    with working_in(tmp_path, PROGRAMS, stored):
        set_faults()
        yield


@pytest.fixture
def history(project, api):
    """Puts the recording's artifacts on the server, and gives their data, oldest first."""
    artifacts = read("server.json")["artifacts"]
    for artifact in artifacts:
        api.post("artifacts/", **artifact)
    yield [artifact["data"] for artifact in artifacts]
    key = artifacts[0]["key"]
    for artifact in api.post("artifacts/filter", artifacts={"key": {"any_": [key]}}):
        httpx.delete(f"{api.url}/artifacts/{artifact['id']}", timeout=60).raise_for_status()


def calls(by):
    """How often each call was paid for, by the release and since."""
    lines = Path("calls.txt").read_text(encoding="utf-8").splitlines()
    return Counter(line for line in lines if line.startswith(by))


def last_report():
    return read(max(Path("results").glob("*/report.json")))


def answered(report):
    """By case, the first attempt, if the subject answered. Its scores may be given again."""
    first = {case["name"]: case["attempts"][0] for case in report["cases"] if case["attempts"]}
    return {name: each | {"scores": {}} for name, each in first.items() if not each.get("error")}


# Files


@each("*/results/*/report.json")
def test_a_report_opens_whole(stored):
    old = read(stored)
    shown = json_of(f"show {stored.parent}")
    assert losses(old, shown | {"folder": old["folder"]}) == []
    assert old["name"] in command(f"show {stored.parent} --format markdown")


@each("*/baseline.json")
def test_a_baseline_opens_whole(stored):
    experiment = Experiment.model_validate(read(stored))
    assert losses(read(stored), experiment.model_dump(mode="json")) == []


@each("*/results/comparisons/*/comparison.json")
def test_a_comparison_opens_whole(stored):
    assert losses(read(stored), json.loads(Comparison.model_validate(read(stored)).to_json())) == []


@each("*/results/*/cases.json")
def test_stored_cases_are_exported_whole(stored):
    rows = map(json.loads, command(f"export {stored.parent}").splitlines())
    assert [Case(**row) for row in rows] == [Case(**row) for row in read(stored)["cases"]] != []


# A stopped run


@each("stopped")
@pytest.mark.parametrize("broke", [[], ["f"]], ids=["unchanged", "worse"])
def test_a_stopped_run_resumes_and_pays_for_no_answer_twice(project, prefect_server, broke):
    old = last_report()
    assert [case["name"] for case in old["cases"] if case["attempts"][0].get("error")] == ["a"]
    assert 0 < len(answered(old)) <= len(calls("subject")) < 5
    set_faults(*(f"wrong {case}" for case in broke))

    report = json_of("run stopped.py --resume --budget 100")

    assert list(calls("subject").values()) == [1] * 6
    assert losses(answered(old), answered(report)) == []
    assert (report["complete"], report["subject_usage"]["cost"]) == (True, 6)
    assert old["run_id"] in (report["run_id"], report.get("resumed_from"))
    # Only the --compare that the run began with makes one miss red.
    assert (report["exit_code"], report["scorers"]["says"]["broke"]) == (len(broke), broke)
    assert [change["note"] for change in report["changes"]] == [None] * len(broke)


@each("stopped")
def test_a_finished_run_is_rescored_from_its_journal(project, prefect_server):
    old = read(min(Path("results").glob("*/report.json")))
    paid = calls("subject")
    report = json_of(f"rescore stopped.py {old['run_id']}")
    assert calls("subject") == paid
    assert (report["exit_code"], report["repeats"]) == (0, 2)
    assert losses(answered(old), answered(report)) == []


@each("stopped")
def test_a_new_run_starts_with_the_slowest_case_and_is_gated_by_the_file(project, prefect_server):
    Path("calls.txt").unlink()
    set_faults("wrong é")
    report = json_of("run stopped.py --compare baseline.json --concurrency 2")
    assert "subject d" in list(calls("subject"))[:2]
    assert (report["exit_code"], report["scorers"]["says"]["broke"]) == (1, ["é"])


@each("comparison")
def test_a_stopped_comparison_resumes_and_pays_for_nothing_twice(project, prefect_server):
    old = [read(path) for path in sorted(Path("results").glob("*/report.json"))]
    assert 0 < len(calls("subject")) < 16

    comparison = json_of("compare support.py --resume --budget 100")

    assert list(calls("subject").values()) == list(calls("judge").values()) == [1] * 16
    assert (comparison["exit_code"], comparison["best"]) == (0, "works")
    new = [json_of(f"show {each['folder']}") for each in comparison["variants"].values()]
    old, new = ({each["name"]: answered(each) for each in reports} for reports in (old, new))
    assert losses(old, new) == []


# History


@each("nightly")
def test_history_is_listed_with_its_approval(history):
    runs = json_of("history 'nightly of a release'")["runs"]
    assert [run["run_id"] for run in runs] == [night["run"]["run_id"] for night in history]
    assert [run["approved"] for run in runs if not run["passed"]] == [True, False]


@each("nightly")
def test_history_confirms_a_drop(history):
    """Last night's run had this miss too. It was red, so the night before is the baseline."""
    set_faults("wrong a")
    report = json_of("run nightly.py --confirm 2")
    assert report["exit_code"] == 1
    assert history[-2]["run"]["run_id"] in report["baseline"]
    assert [(each["kind"], each["cases"]) for each in report["breaches"]] == [("drop", ["a"])]
    [evidence] = report["evidence"]
    # The approved night and the eight green ones after it: an approval sets a new normal.
    assert (evidence["history_passes"], evidence["history_attempts"]) == (9, 9)


@each("nightly")
def test_history_passes_an_unchanged_agent(history):
    report = json_of("run nightly.py --confirm 2")
    assert (report["exit_code"], report["changes"]) == (0, [])
    assert history[-2]["run"]["run_id"] in report["baseline"]


@each("nightly")
def test_a_run_with_no_folder_is_shown_from_its_artifact(history, shell):
    approved = history[2]
    done = shell.run("evalflow", "show", approved["run"]["run_id"], "--json")
    report = json.loads(done.stdout)
    assert [case["name"] for case in report["cases"] if not case["passed"]] == ["c"]
    if summary := approved.get("summary"):
        assert report["violations"] == summary["violations"] != []
        assert "Lost" in report["cases"][2]["scores"]["exact"]["explanation"]


@each("nightly")
def test_a_stored_deployment_runs_and_gates(history, api, shell):
    """As Prefect's runner starts it, with every parameter, as the UI sends them."""
    set_faults("wrong a")
    stored = read("server.json")["deployment"]
    flow = api.post("flows/", name="nightly of a release")
    deployment = api.post("deployments/", name="nightly", flow_id=flow["id"], **stored)
    offered = stored["parameter_openapi_schema"]["properties"]
    parameters = {name: each["default"] for name, each in offered.items()} | stored["parameters"]
    run = api.post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)

    variables = {"PREFECT__FLOW_RUN_ID": run["id"], "EVALFLOW_SERVED": "nightly.py"}
    done = shell.run("python", "-m", "prefect.engine", **variables)

    assert api.flow_run(run["id"])["state_name"] == "GateFailed", done.stderr
    report = last_report()
    assert history[-2]["run"]["run_id"] in report["baseline"]
    assert len(report["evidence"]) == 1  # it was deployed with confirm=2


# Metrics and traffic

baselines = pytest.mark.parametrize("baseline", ["last-green", "baseline.json"])


@each("triage")
@baselines
@pytest.mark.parametrize("worse", [False, True], ids=["unchanged", "worse"])
def test_each_stored_metric_gates(history, baseline, worse):
    old = last_report()["metrics"]
    set_faults(*["worse"] * worse)
    report = json_of(f"run triage.py --compare {baseline}")
    assert report["exit_code"] == worse
    assert {
        name: (each["baseline"], each["passed"]) for name, each in report["metrics"].items()
    } == {name: (pytest.approx(each["value"], abs=0.001), not worse) for name, each in old.items()}


@each("traffic")
@baselines
@pytest.mark.parametrize(("misses", "exit_code"), [(2, 0), (9, 1)], ids=["unchanged", "worse"])
def test_stored_traffic_gates(history, baseline, misses, exit_code):
    """Nine misses in 40 are significant against the five stored nights, but not the last one."""
    Path("night.txt").write_text(f"tonight {misses}")
    report = json_of(f"run traffic.py --compare {baseline}")
    assert (report["exit_code"], report["fresh"]) == (exit_code, True)


# Labels and the judge cache


@each("labelled")
def test_the_judge_cache_answers_a_new_run(project, prefect_server):
    report = json_of("run support.py")
    assert list(calls("judge").values()) == [1] * 8
    assert (report["exit_code"], report["judging"]["cached"]) == (0, 8)


@each("labelled")
@pytest.mark.parametrize("new_run", [False, True], ids=["their own run", "a new run"])
def test_labels_correct_a_rate(project, shell, new_run):
    labels = Path("labels.jsonl").read_bytes()
    if new_run:
        json_of("run support.py")
    page, url = open_label_page(shell)
    assert "8 of 8 labelled" in httpx.get(url, timeout=60).text
    page.send_signal(signal.SIGINT)
    assert "Corrected by 8 labels: 75%" in shell.finish(page).stdout
    assert Path("labels.jsonl").read_bytes().startswith(labels)


@each("labelled")
def test_labels_calibrate_a_judge(project, prefect_server):
    paid = calls("subject")
    current = json_of("calibrate support.py")["scorers"]["polite"]["current"]
    assert (current["agree"], current["false_passes"]) == (6, 2)
    assert calls("subject") == paid
