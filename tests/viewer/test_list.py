"""`evalflow list`, and so what the overview says of each evaluation."""

import json
import shutil
from uuid import uuid4

import pytest

from evalflow.cli import main
from evalflow.core.report import RunRecord
from evalflow.store.location import Location, locked
from evalflow.store.summary import RunSummary, read_summary
from tests.support import reports
from tests.support.data import ROOT
from tests.support.results import store


@pytest.fixture
def listed(results, capsys):
    def run(where=results):
        assert main(["list", "--json", "--results-dir", str(where)]) == 0
        return {each["name"]: each for each in json.loads(capsys.readouterr().out)["evaluations"]}

    return run


def test_the_red_evaluation_comes_first_with_its_rate_trend_and_age(results, capsys):
    assert main(["list", "--results-dir", str(results)]) == 0
    red, green = capsys.readouterr().out.splitlines()[-2:]
    assert red.split()[:4] == ["refund-agent", "failed", "91.7%", "██▅▅"]
    assert "days ago  Red since Mar 03. reply: 1 dropped" in red
    assert green.split()[:3] == ["triage", "passed", "100%"]


def test_a_folder_with_no_run_is_refused(tmp_path, capsys):
    assert main(["list", "--results-dir", str(tmp_path / "mistyped")]) == 2
    assert "There is no run in" in capsys.readouterr().err


@pytest.mark.parametrize("later", [{"complete": False}, {"branch": "fix"}, {"gated": False}])
def test_only_a_whole_pass_on_the_main_line_clears_red(results, green, listed, later):
    store(results, green, 4, **later)
    found = listed()["refund-agent"]
    assert (found["verdict"], found["red_since"]) == ("failed", "2026-03-03T02:00:00Z")
    store(results, green, 5)
    found = listed()["refund-agent"]
    assert (found["verdict"], found["red_since"]) == ("passed", None)


def test_the_rate_of_some_cases_is_not_given_as_the_evaluations(results, red, listed):
    store(results, red, 4, complete=False, pass_rate=0)
    found = listed()["refund-agent"]
    assert (found["verdict"], found["pass_rate"], found["trend"][-1]) == ("failed", None, None)


def test_stored_notes_and_approvals_are_read(results, listed):
    shutil.copytree(ROOT / "tests/fixtures/viewer-1", results, dirs_exist_ok=True)
    verdicts = {name: each["verdict"] for name, each in listed().items()}
    assert verdicts == {"triage": "not started", "refund-agent": "approved"}
    (results / "not-started/0123456789abcdef.json").write_text("{")
    assert listed()["0123456789abcdef.json"]["verdict"] == "not started"


DAMAGE = {
    "cut short": ("report.json", lambda text: text[:-2_000], "damaged"),
    "empty": ("report.json", lambda text: b"", "damaged"),
    "newer": ("report.json", lambda text: text.replace(b'"format": 1', b'"format": 9'), "damaged"),
    "no manifest": ("run.json", lambda text: b"[]", "damaged"),
    "reformatted": ("report.json", lambda text: json.dumps(json.loads(text)), "passed"),
    "crlf": ("report.json", lambda text: text.replace(b"\n", b"\r\n"), "passed"),
}


@pytest.mark.parametrize(("name", "change", "verdict"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_run_is_no_pass_and_breaks_nothing_else(
    results, green, listed, name, change, verdict
):
    file = store(results, green, 4, "triage") / name
    file.write(change(file.read()))
    assert [each["verdict"] for each in listed().values()] == ["failed", verdict]


@pytest.mark.parametrize("remote", [False, True])
def test_a_run_with_no_report_is_running_or_unfinished(tmp_path, listed, remote):
    where = f"memory://{uuid4().hex}" if remote else tmp_path / "other"
    with locked(store(where, None, 0)):
        assert listed(where)["refund-agent"]["verdict"] == "running"
    assert listed(where)["refund-agent"]["verdict"] == "unfinished"


def test_names_that_share_a_slug_stay_apart(tmp_path, green, red, listed):
    store(tmp_path / "other", red, 0, "退款 v1")
    store(tmp_path / "other", green, 1, "搜索 v1")
    verdicts = {name: each["verdict"] for name, each in listed(tmp_path / "other").items()}
    assert verdicts == {"退款 v1": "failed", "搜索 v1": "passed"}


def test_the_variants_of_a_comparison_are_no_evaluations(results, listed):
    shutil.copytree(ROOT / "tests/fixtures/0.2.0/comparison/results", results, dirs_exist_ok=True)
    assert list(listed()) == ["refund-agent", "triage"]


def test_a_summary_leaves_the_cases_unread(tmp_path, monkeypatch):
    folder = store(tmp_path, reports.huge(300, text="word " * 400), 0)
    size, read, sizes = len((folder / "report.json").read()), Location.read, []
    monkeypatch.setattr(Location, "read", lambda *a: sizes.append(len(got := read(*a))) or got)
    assert read_summary(folder).exit_code == 1
    assert sum(sizes) < size / 10


def test_each_releases_summary_comes_from_the_ends_of_its_report(monkeypatch):
    monkeypatch.setattr("evalflow.store.summary.read_record", None)
    files = list(ROOT.glob("tests/fixtures/*/*/results/*/report.json"))
    assert len(files) > 5
    for file in files:
        whole = RunRecord.model_validate_json(file.read_bytes())
        assert read_summary(Location.of(file.parent)) == RunSummary(**dict(whole))
