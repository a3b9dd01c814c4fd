import json
import re
import shlex
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from evalflow import File, FunctionJudge, Reply, Step, load_cases, mentions, prefer
from evalflow.cli import main
from evalflow.store.location import Location
from evalflow.studies.generate.review import CaseReview
from evalflow.viewer.app import Viewer
from evalflow.viewer.label import LabelPage
from evalflow.viewer.label_items import Cases, Items, Outputs
from tests.support.labelling import is_good, labelling, lenient, post, rows, version
from tests.support.serving import serving
from tests.support.shell import Shell

HOSTILE = '</div><img src=x onerror=alert(1)><script>alert(2)</script>{{ 7*7 }}"\u202e' + "W" * 300


@pytest.fixture
def file(tmp_path):
    return tmp_path / "labels.jsonl"


@pytest.fixture
def apart():
    """Calls on another thread, since Playwright keeps an event loop running on this one."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call, **options: pool.submit(*call, **options).result()


@pytest.fixture
def run(apart, runner, evaluate):
    return lambda *cases, **settings: apart(runner, evaluate(*cases, **settings))


@pytest.fixture
def report(run):
    return run(rows(12), scorers={"polite": "Polite?"}, judge=lenient())


@pytest.fixture
def serve(file):
    """Serves the page of a run, or of other items, from a thread, and gives its address."""

    def start(what, **options):
        items = what if isinstance(what, Items) else Outputs(labelling(what, file, **options))
        page = stack.enter_context(LabelPage(items))
        return stack.enter_context(serving(page.routes))

    with ExitStack() as stack:
        yield start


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
        post(url, 2),
        post(url, label="undo"),
        post(url, label="redo"),
        post(url, version=""),
        post(url, reason="x" * 1_000_000),
    ]
    codes = [403, 403, 403, 400, 404, 404, 400, 400, 400, 400, 400, 400, 409, 413]
    assert [reply.status_code for reply in refused] == codes
    assert saved(file) == []


def test_a_form_that_is_out_of_date_changes_nothing(serve, report, file):
    """As from a second tab, a second click, Back, or another command on the same file."""
    url, other = serve(report), serve(report)
    unlabelled = version(url)
    post(url)
    labelled = version(url)
    assert post(url, label="fail", version=unlabelled).status_code == 409
    assert post(other, label="fail").status_code == 409
    assert [post(other, label=each).status_code for each in ("undo", "fail")] == [303, 303]
    reply = post(url, label="undo", version=labelled)
    assert "out of date" in reply.text and "You failed it" in reply.text
    assert [line["label"] for line in saved(file)] == [False]


def test_a_reason_added_later_is_redacted_too(serve, report, file):
    url, key = serve(report), "sk-ant-api03-" + "a1B2" * 20
    post(url)
    post(url, label="next", reason=f"It shows {key}")
    assert saved(file)[0]["reason"].startswith("It shows") and key not in file.read_text()


def test_an_unfinished_sample_of_another_run_is_offered(serve, run, report):
    post(serve(report, size=2))
    newer = run(rows(12), scorers={"polite": "Kind?"}, judge=lenient())
    page = httpx.get(serve(newer, size=2)).text
    assert f"Run {report.run_id} has 1 of 2 labelled" in page and f"label {report.folder} " in page
    post(serve(report, size=2), 2)
    assert report.run_id not in httpx.get(serve(newer, size=2)).text


def test_a_secret_among_the_phrases_is_not_stored(run):
    key = "sk-ant-api03-" + "a1B2" * 20
    folder = run(rows(1), scorers={"polite": mentions(key)}).folder
    stored = "".join(each.read_text() for each in Path(folder).iterdir())
    assert "It should mention" in stored and key not in stored


def test_phrases_are_shown_and_a_label_lapses_with_them(serve, run):
    first, same, other = (
        serve(run(rows(1), scorers={"polite": mentions(["Thanks", word])}))
        for word in ("refund", "refund", "sorry")
    )
    assert "It should mention “Thanks”, “refund”." in httpx.get(first).text
    post(first)
    assert [post(url).status_code for url in (same, other)] == [409, 303]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("cases.jsonl --sample 3", "--sample does not apply to a file of cases"),
        ("latest --pair a b", "--pair does not apply to a run"),
    ],
)
def test_a_flag_for_another_kind_is_refused(report, capsys, words, said):
    assert main(["label", *words.split(), "--results-dir", str(Path(report.folder).parent)]) == 2
    assert said in capsys.readouterr().err


def test_the_command_that_a_comparison_prints_labels_any_pair(apart, runner, evaluate, monkeypatch):
    texts = {"kind": "Thanks.", "curt": "No.", "rude": "Go away."}
    variants = {name: lambda _, said=said: said for name, said in texts.items()}
    cases = [{"input": n} for n in range(4)]
    judged = evaluate(cases, scorers={"polite": "Polite?"}, judge=lenient())
    words, served = shlex.split(apart(runner.compare, judged, variants).label_command)[1:], []
    monkeypatch.setattr("evalflow.viewer.label.serve_page", lambda x, *_, **__: served.append(x))
    assert [main(words), main([*words, "--pair", "rude", "curt"])] == [0, 0]
    assert main([*words, "--pair", "rude", "nice"]) == main([*words, "--scorer", "polite"]) == 2
    leaders, named = ({x.labelling.pair.a, x.labelling.pair.b} for x in served)
    assert "kind" in leaders and named == {"rude", "curt"}
    assert served[0].labelling.question == "Which output is better on polite?"


def test_a_label_that_cannot_be_saved_says_so(serve, report, file):
    url = serve(report)
    file.write_text("<<<<<<< HEAD\n")
    reply = post(url, reason="typed with care")
    assert reply.is_error and "Not saved" in reply.text and "typed with care" in reply.text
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


def settle(tab):
    tab.locator("body[aria-busy=true]").wait_for(state="detached")


def press(tab, *keys):
    """Each as a command of its own: the page takes letters in quick succession for a word."""
    for key in keys:
        tab.evaluate("lastLetter = -Infinity")
        tab.keyboard.press(key)
        settle(tab)


def labels(file):
    return [(line["label"], line["reason"]) for line in saved(file)]


def test_labelling_by_keyboard(serve, report, tab, file):
    tab.goto(serve(report, size=3))
    press(tab, "r", *"Puff", "Enter")  # in the field, these are only text
    assert saved(file) == []
    press(tab, "f")
    assert labels(file) == [(False, "Puff")]
    assert "THE JUDGE'S REASON" in tab.inner_text("#verdict")
    press(tab, "u")
    assert (saved(file), tab.locator("#verdict").count()) == ([], 0)
    assert "Undone: Fail for this one, with the reason “Puff”" in tab.inner_text("#undone")
    press(tab, "y")
    assert labels(file) == [(False, "Puff")]
    press(tab, "u")
    for _ in range(3):
        press(tab, "p" if is_good(tab.inner_text("#output")) else "f", "Enter")
    assert [line["label"] for line in saved(file)] == [is_good(x["output"]) for x in saved(file)]
    assert "75%" in tab.inner_text("#rates") and "95% interval" in tab.inner_text("#rates")
    press(tab, "u")
    assert tab.inner_text("#progress") == "2 of 3 labelled"


def test_no_slip_of_a_key_loses_or_invents_a_label(serve, report, tab, file):
    tab.goto(serve(report))
    tab.keyboard.type("frunfair, unhelpful")  # with no wait for the page between F and R
    settle(tab)
    press(tab, "Enter")
    assert labels(file) == [(False, "unfair, unhelpful")]
    press(tab, "Control+p", "Alt+f", "Meta+u", "Enter")
    tab.evaluate("lastLetter = -Infinity")
    tab.evaluate("""() => {  // a word, typed outside the field
        for (const key of "upful") document.body.dispatchEvent(
            new KeyboardEvent("keydown", { key, bubbles: true }));
    }""")
    settle(tab)
    assert saved(file) == []
    press(tab, "y", "Enter")
    for key in "p", "Enter", "u":
        for _ in range(3):
            tab.evaluate("lastLetter = -Infinity")
            tab.keyboard.down(key)  # held, so it repeats
            settle(tab)
        tab.keyboard.up(key)
        assert len(saved(file)) == (1 if key == "u" else 2)
    tab.reload()
    assert labels(file) == [(False, "unfair, unhelpful")]
    assert "Undone: Pass" in tab.inner_text("#undone")
    press(tab, "y")
    tab.keyboard.type("\nrpuff")  # the reason is begun before the next output is there
    settle(tab)
    assert (len(saved(file)), tab.input_value("textarea")) == (2, "puff")


@pytest.mark.parametrize("width", [1280, 360])
def test_a_double_click_is_one_action(serve, report, tab, file, width):
    tab.set_viewport_size({"width": width, "height": 700})
    tab.goto(serve(report))
    for value, expected in (
        ("fail", [False]),
        ("next", [False]),
        ("pass", [False, True]),
        ("undo", [False]),
    ):
        box = tab.locator(f"button[value={value}]").bounding_box()
        tab.mouse.move(box["x"] + 20, box["y"] + 20)
        for clicks in 1, 2:  # the second comes once the next screen is there
            tab.mouse.down(click_count=clicks)
            tab.mouse.up(click_count=clicks)
            settle(tab)
        assert [line["label"] for line in saved(file)] == expected
        assert tab.locator(f"button[value={value}]").bounding_box() == box


def test_pairs_are_labelled_blind_from_the_viewer(apart, runner, evaluate, tab, file):
    def variant(name, words):
        steps = [Step(kind="llm", name=f"{name}-model"), Step(name="look_up", seconds=7)]
        return lambda n: Reply(f"{n} {words}", steps=steps)

    def longer(state, questions):
        pick = "first" if "more" in state["first"] else "second"
        return dict.fromkeys(questions, ({pick: 1.0}, "THE JUDGE'S REASON"))

    cases = [{"name": f"c{n}", "input": n} for n in range(20)]
    variants = {"alpha": variant("alpha", "and more"), "bravo": variant("bravo", "only")}
    by = prefer("Which is better?", judge=FunctionJudge(longer, version=1))
    found = apart(runner.compare, evaluate(cases, scorers={"ok": lambda a: True}), variants, by=by)
    viewer = Viewer(Location.of(Path(found.folder).parents[1]), str(file))
    with viewer, serving(viewer.routes) as url:
        tab.goto(f"{url}comparisons/{found.id}/comparison.html")
        tab.click("text=alpha against bravo")
        tab.wait_for_load_state()
        for _ in cases:
            key = "2" if "more" in tab.inner_text("#first") else "1"
            for each in key, "Enter":
                page = tab.url + tab.content()
                assert "look_up" in page and not re.search(r"alpha|bravo|REASON|%|7(\.0)? s", page)
                press(tab, each)
        assert {line["label"] for line in saved(file)} == {"first", "second"}
        tab.click("text=the comparison's page")
        assert "Corrected by 20 labels" in tab.inner_text("main")
        assert "bravo is better" in tab.inner_text("main")


def test_generated_cases_are_kept_edited_and_dropped(serve, tab, tmp_path):
    path = tmp_path / "cases.jsonl"
    shared = {"expected_output": "one\r\ntwo\u202e", "tags": ["generated"], "context": [HOSTILE]}
    path.write_text("".join(json.dumps({"input": f"q{n}"} | shared) + "\n" for n in range(3)))
    tab.goto(serve(Cases(CaseReview(path))))
    press(tab, "k", "Enter", "e", *" dk?", "Enter", "k", "Enter", "d", "u", "y", "Enter")
    assert [(case.input, case.tags[-1]) for case in load_cases(path)] == [
        ("q0", "reviewed"),
        ("q1 dk?", "edited"),
    ]
    assert {case.expected_output for case in load_cases(path)} == {shared["expected_output"]}
    url = serve(Cases(CaseReview(path)))
    refused = post(url, label="next", input="q1 dk?", expected_output="mine")
    assert "same question" in refused.text and "mine</textarea>" in refused.text
    post(url, 2, label="undo")
    assert "1 of 2 reviewed" in httpx.get(url).text


def test_users_text_stays_text_and_fits_in_every_layout(serve, run, tab):
    turns = [
        {"role": "user", "content": HOSTILE},
        {"role": "agent", "content": HOSTILE, "steps": [{"name": HOSTILE, "args": [HOSTILE]}]},
    ]
    row = dict.fromkeys(["name", "input", "output", "expected_output", "context"], HOSTILE)
    scorers = {HOSTILE: lambda attempt: {"pass": False, "explanation": HOSTILE}}
    report = run([row | {"turns": turns}], scorers=scorers)
    tab.goto(serve(report, scorer=HOSTILE))
    assert tab.locator(".chat > .user, .chat > .agent").count() == 2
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


def test_an_image_in_the_output_is_shown(serve, run, tab):
    dot = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")
    reply = Reply({"chart": File.from_bytes(dot, "dot.gif")})
    tab.goto(serve(run(subject=lambda _: reply, scorers={"polite": lambda a: True})))
    assert tab.locator("#output img").evaluate("image => image.naturalWidth") == 1
