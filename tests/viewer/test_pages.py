"""`evalflow view`: served, and as an export."""

import json
import re
import shutil
import zlib
from base64 import b64decode
from uuid import uuid4

import httpx
import pytest

from evalflow.cli import main
from evalflow.store.location import Location
from evalflow.viewer.app import Viewer, lasting_secret
from tests.support import reports
from tests.support.data import ROOT
from tests.support.labelling import post
from tests.support.reports import fail, report_of, tried
from tests.support.results import store
from tests.support.serving import serving

RED = "20260304T020000-refund-agent-00000"


@pytest.fixture
def served(results, tmp_path):
    viewer = Viewer(Location.of(results), str(tmp_path / "labels.jsonl"))
    with viewer, serving(viewer.routes) as url:
        yield url


def export(results, folder, *flags):
    return main(["view", "--results-dir", str(results), "--export", str(folder), *flags])


@pytest.fixture(params=["served", "exported"])
def home(request, results, tmp_path):
    """Gives the overview's address, once the test has stored its runs."""

    def address():
        if request.param == "served":
            return request.getfixturevalue("served")
        assert export(results, tmp_path / "a b/site") == 0
        return (tmp_path / "a b/site/index.html").as_uri()

    return address


@pytest.fixture
def tab(browser):
    complaints = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.on("console", complaints.append)
        context.on("weberror", complaints.append)
        yield context.new_page()
    assert complaints == []


def test_from_the_overview_to_a_cause_a_case_and_two_runs(home, tab):
    tab.goto(home())
    tab.keyboard.press("j")
    tab.keyboard.press("Enter")
    tab.wait_for_selector("text=Red since 2026-03-03 02:00 UTC")
    tab.click(".causes a >> nth=0")
    tab.click(".row")
    tab.click("text=Link")
    tab.wait_for_selector("text=Copied")
    other = tab.context.new_page()
    other.goto(tab.evaluate("navigator.clipboard.readText()"))
    other.wait_for_selector("text=1 of 12 cases")
    other.click("text=Across runs")
    other.wait_for_selector("text=It passed 2 of 4 runs")
    assert other.locator(".diff mark").all_inner_texts() == ["42.50", "85.00 in two payments"]
    other.keyboard.press("u")
    other.click("text=See what changed")
    other.wait_for_selector("text=1 broke")
    other.click(".picker .item:first-child .strip a:last-child")
    other.wait_for_selector("text=none flipped")
    assert f"{RED}/since-20260303" in other.url
    other.set_viewport_size({"width": 340, "height": 700})
    for title in "What changed", "Failed refund-agent", "1 failed":
        other.wait_for_selector(f"h1:has-text('{title}')")
        assert other.evaluate("document.documentElement.scrollWidth") == 340
        other.keyboard.press("u")


def test_a_late_case_of_a_large_run_is_loaded_when_it_is_opened(results, home, tab):
    run = [tried(f"case {n}", output=f"answer {n}", ok=fail("no")) for n in range(102)]
    folder = store(results, report_of(run), 0, "large").local.name
    tab.goto(f"{home().removesuffix('index.html')}{folder}/report.html#q=101")
    tab.wait_for_selector(".sheet >> text=answer 101")


def test_every_link_of_an_export_leads_to_a_file_in_it(results, green, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/0.2.0/comparison/results", results, dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests/fixtures/0.1.0/stopped/results", results, dirs_exist_ok=True)
    store(results, None, 5)
    (store(results, green, 5, "triage") / "run.json").write("{")
    for night in 0, 1:
        store(results, reports.hostile(passes=not night), night, reports.HOSTILE)
    assert export(results, tmp_path / "site", "--limit", "2") == 0
    pages = {file: file.read_text() for file in (tmp_path / "site").rglob("*.html")}
    assert not any("<script>alert" in page or "<img src=x" in page for page in pages.values())
    links = {
        (file.parent / link).resolve()
        for file, page in pages.items()
        for link in re.findall(r'href="([^"#:]+)["#]', page)
    }
    assert links <= set(pages)
    assert {file.parent.name for file in links} >= {"cases", "20261231T013756-support-caf1a"}
    assert not (tmp_path / "site/20260301T020000-refund-agent-00000").exists()


def test_an_export_replaces_only_an_earlier_one(results, tmp_path, capsys):
    assert export(results, results) == 2
    assert "has other files" in capsys.readouterr().err
    assert [export(results, tmp_path / "site", "--limit", "1") for _ in range(2)] == [0, 0]


def test_an_export_grows_no_faster_than_its_runs(green, tmp_path, monkeypatch):
    monkeypatch.setattr("evalflow.viewer.site._RUNS_PAIRED", 3)
    for night in range(7):
        store(tmp_path / "many", green, night)
    assert export(tmp_path / "many", tmp_path / "site") == 0
    assert len(list(tmp_path.glob("site/*/since-*.html"))) == 3 + 4


def test_an_export_has_each_later_card_of_a_run_once(tmp_path, monkeypatch):
    monkeypatch.setattr("evalflow.reports.html._CARDS_IN_PART", 2)
    run = report_of([tried(f"case {n}", output=f"answer {n}", ok=fail("no")) for n in range(5)])
    store(tmp_path / "large", run, 0)
    assert export(tmp_path / "large", tmp_path / "site") == 0
    answers = {}
    for file in tmp_path.glob("site/*/cards-*.js"):
        cards = zlib.decompress(b64decode(file.read_text().split('"')[1])).decode()
        answers[file.stem] = set(re.findall(r"answer (\d)", cards))
    assert answers == {"cards-1": {"2", "3"}, "cards-2": {"4"}}


def test_results_at_a_url_are_shown(red, tmp_path):
    store(url := f"memory://{uuid4().hex}", red, 3)
    assert export(url, tmp_path / "site") == 0
    assert "85.00 in two payments" in (tmp_path / "site" / RED / "report.html").read_text()


def test_a_reload_shows_what_has_changed_since(served, results, red):
    page = f"{served}{RED}/report.html"
    assert "<title>Failed: refund-agent" in httpx.get(page).text
    file = results / RED / "report.json"
    file.write_text(file.read_text().replace('"attempts": [', '"attempts": [[', 1))
    assert "<title>Damaged" in httpx.get(page).text
    assert "<title>Damaged" in httpx.get(f"{served}evaluations/refund-agent.html").text
    store(results, red, 9, "triage")
    assert "2 failed" in httpx.get(served).text


def test_only_pages_are_served_and_only_with_the_secret(served, results):
    shutil.copytree(results / RED, results.parent / "outside")
    root = re.match("http://[^/]+/", served)[0]
    paths = [
        f"{RED}/report.json",
        "%2e%2e/outside/report.html",
        "outside/report.html",
        "x/label/1/",
    ]
    refused = [*(served + path for path in paths), root, f"{root}{RED}/report.html"]
    assert {httpx.get(url).status_code for url in refused} == {404}
    assert httpx.get(served, headers={"Host": "other.example"}).status_code == 400
    assert "frame-ancestors 'none'" in httpx.get(served).headers["Content-Security-Policy"]


def test_a_run_can_be_labelled_from_its_report(served, tmp_path):
    report = httpx.URL(f"{served}{RED}/report.html")
    page = report.join(re.search(r'href="([^"]*label/2/)"', httpx.get(report).text)[1])
    assert "tools" in httpx.get(page).text
    assert httpx.post(page.join("1"), data={"label": "pass"}).status_code == 403
    assert post(str(page)).is_redirect
    assert json.loads((tmp_path / "labels.jsonl").read_text())["scorer"] == "tools"


def test_the_secret_outlasts_a_restart_unless_others_could_read_its_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    first, again, other = (lasting_secret(Location.of(name)) for name in "aab")
    assert "" != first == again != other
    (tmp_path / "evalflow/viewer.key").chmod(0o644)
    assert lasting_secret(Location.of("a")) == ""
