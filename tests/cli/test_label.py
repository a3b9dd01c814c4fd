import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from evalflow import File, Reply
from evalflow.cli import main
from evalflow.viewer.label import LabelPage
from tests.support.labelling import is_good, labelling, lenient, rows
from tests.support.serving import serving
from tests.support.shell import Shell

HOSTILE = '</div><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }}"\u202e' + "W" * 300


@pytest.fixture
def file(tmp_path):
    return tmp_path / "labels.jsonl"


@pytest.fixture
def runner(runner):
    """On another thread, since Playwright keeps an event loop running on this one."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda evaluation: pool.submit(runner, evaluation).result()


@pytest.fixture
def report(evaluate, runner):
    return runner(evaluate(rows(12), scorers={"polite": "Polite?"}, judge=lenient()))


@pytest.fixture
def serve(file):
    """Serves a run's page from a thread, and gives its address."""

    def start(report, **options):
        page = stack.enter_context(LabelPage(labelling(report, file, **options)))
        return stack.enter_context(serving(page.routes))

    with ExitStack() as stack:
        yield start


def post(url, number=1, headers=None, **form):
    own = {"Origin": re.match(r"http://[^/]+", url)[0]}
    headers = own if headers is None else headers
    return httpx.post(f"{url}{number}", data={"label": "pass"} | form, headers=headers)


def saved(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def test_the_verdict_is_not_sent_until_the_label_is_given(serve, report):
    url = serve(report)
    assert not any("REASON" in httpx.get(url + path).text for path in ("", "1", "2", "99"))
    post(url)
    assert ["REASON" in httpx.get(url + path).text for path in ("1", "2", "")] == [1, 0, 0]


def test_labels_are_taken_only_from_the_page(serve, report, file):
    url = serve(report)
    root = re.match(r"http://[^/]+/", url)[0]
    refused = [
        post(url, headers={}),
        post(url, headers={"Origin": "null"}),
        post(url, headers={"Origin": "http://other.example"}),
        post(url, headers={"Origin": "http://other.example", "Host": "other.example"}),
        post(root),
        httpx.get(root),
        post(url, 0),
        post(url, 11),
        post(url, label="maybe"),
        post(url, reason="x" * 50_000),
    ]
    codes = [403, 403, 403, 400, 404, 404, 400, 400, 400, 413]
    assert [reply.status_code for reply in refused] == codes
    assert saved(file) == []


def test_a_label_that_cannot_be_saved_says_so(serve, report, file):
    url = serve(report)
    file.write_text("<<<<<<< HEAD\n")
    reply = post(url)
    assert (reply.status_code, "Not saved" in reply.text) == (500, True)
    assert file.read_text() == "<<<<<<< HEAD\n"


def test_a_report_that_cannot_be_updated_says_so(serve, report, file):
    url = serve(report, size=1)
    Path(report.folder, "report.json").unlink()
    post(url)
    assert "the report is not updated" in httpx.get(url).text
    assert len(saved(file)) == 1


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_a_kill_loses_nothing(report, tmp_path, file):
    def start():
        process = shell.start("evalflow", "label", "latest", "--results-dir", "results")
        return process, next(line.strip() for line in process.stdout if "http" in line)

    with Shell(tmp_path) as shell:
        process, url = start()
        assert {c.laddr.ip for c in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        assert [post(url, number).status_code for number in (1, 2, 3)] == [303] * 3
        process.kill()
        process, url = start()
        assert "3 of 12 labelled" in httpx.get(url).text
        process.send_signal(signal.SIGINT)
        done = shell.finish(process)
    assert (done.returncode, done.stderr, len(saved(file))) == (0, "", 3)
    assert "Corrected by 3 labels" in done.stdout
    assert "Corrected by 3 labels" in Path(report.folder, "report.html").read_text()


def test_a_busy_port_is_refused(report, file, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = str(busy.getsockname()[1])
        assert main(["label", report.folder, "--labels", str(file), "--port", port]) == 2
    assert f"Cannot listen on port {port}" in capsys.readouterr().err


@pytest.fixture
def tab(browser):
    """No test may cause a complaint, a dialog or a request to another site."""
    tab, complaints, requests = browser.new_page(), [], []
    for event in "console", "dialog", "pageerror":
        tab.on(event, lambda it: complaints.append(it))
    tab.on("request", lambda it: requests.append(it.url))
    yield tab
    tab.close()
    assert complaints == []
    assert all(url.startswith("http://127.0.0.1:") for url in requests)


def press(tab, key):
    with tab.expect_navigation():
        tab.keyboard.press(key)


def test_labelling_by_keyboard(serve, report, tab, file):
    tab.goto(serve(report, size=3))
    for key in ["r", *"Puff", "Enter"]:  # in the field, these are only text
        tab.keyboard.press(key)
    assert saved(file) == []
    press(tab, "f")
    assert [(line["label"], line["reason"]) for line in saved(file)] == [(False, "Puff")]
    assert "THE JUDGE'S REASON" in tab.inner_text("#verdict")
    press(tab, "u")
    assert (saved(file), tab.locator("#verdict").count()) == ([], 0)
    for _ in range(3):
        press(tab, "p" if is_good(tab.inner_text("#output")) else "f")
        press(tab, "Enter")
    assert [line["label"] for line in saved(file)] == [is_good(x["output"]) for x in saved(file)]
    assert "75%" in tab.inner_text("#rates") and "95% interval" in tab.inner_text("#rates")
    press(tab, "u")
    assert tab.inner_text("#progress") == "2 of 3 labelled"


def test_users_text_stays_text_and_fits_in_every_layout(serve, evaluate, runner, tab):
    turns = [
        {"role": "user", "content": HOSTILE},
        {"role": "agent", "content": HOSTILE, "steps": [{"name": HOSTILE, "args": [HOSTILE]}]},
    ]
    row = dict.fromkeys(["name", "input", "output", "expected_output", "context"], HOSTILE)
    scorers = {HOSTILE: lambda attempt: {"pass": False, "explanation": HOSTILE}}
    report = runner(evaluate([row | {"turns": turns}], scorers=scorers))
    tab.goto(serve(report, scorer=HOSTILE))
    assert [turn.inner_text() for turn in tab.locator(".turn > h3").all()] == ["User", "Agent"]
    assert HOSTILE.replace("\u202e", r"\u202e") in tab.inner_text("#output")
    backgrounds = set()
    for key in "p", "Enter", "u":
        for width, scheme in (1280, "light"), (1280, "dark"), (360, "light"), (360, "dark"):
            tab.set_viewport_size({"width": width, "height": 700})
            tab.emulate_media(color_scheme=scheme)
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert tab.locator("footer").bounding_box()["height"] < 400
            backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert tab.locator("body img, body script").count() == 0
        press(tab, key)
    assert len(backgrounds) == 2


def test_the_policy_blocks_a_script_that_got_into_the_page(serve, report, browser):
    with browser.new_page() as tab:
        tab.goto(serve(report))
        with pytest.raises(Exception, match="Content Security Policy"):
            tab.add_script_tag(content="document.title = 'taken'")


def test_an_image_in_the_output_is_shown(serve, evaluate, runner, tab):
    dot = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")
    reply = Reply({"chart": File.from_bytes(dot, "dot.gif")})
    tab.goto(serve(runner(evaluate(subject=lambda _: reply, scorers={"polite": lambda a: True}))))
    assert tab.locator("#output img").evaluate("image => image.naturalWidth") == 1
