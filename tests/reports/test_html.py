import base64
import json
import random
import re
import zlib

import pytest

from evalflow import Case, File, Score, Step
from evalflow.core.attempt import AttemptResult, Turn
from evalflow.core.values import to_jsonable
from evalflow.gate import CaseAttempts
from evalflow.reports.charts import latency
from evalflow.reports.html import with_links
from tests.support import reports
from tests.support.reports import PASS, fail, report_of, tried

WIDE, PHONE = 1280, 340
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report. No test may leave a request for anything else, or a complaint, behind."""
    file, seen = tmp_path / "report.html", []

    def note(event):
        seen.append(getattr(event, "url", event))

    def show(report, address="", width=WIDE):
        file.write_text(report.html(), encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(file.as_uri() + address)
        tab.wait_for_selector(".explorer")
        return tab

    events = "request", "console", "dialog", "pageerror"
    for event in events:
        tab.on(event, note)
    yield show
    for event in events:
        tab.remove_listener(event, note)
    assert {str(each).partition("#")[0] for each in seen} == {file.as_uri()}


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


def listed(page):
    return texts(page, ".row b")


def opened(page):
    return page.inner_text(".sheet .card > summary .name")


SAMPLES = {
    "failing": reports.failing,
    "rag": reports.rag,
    "conversation": reports.conversation,
    "hostile": reports.hostile,
    "unbroken text": lambda: reports.hostile("W" * 400),
}
FAULTS = """(cases) => [...document.querySelectorAll(".row")].slice(0, cases).flatMap(row => {
    row.click();
    document.querySelectorAll("details").forEach(fold => fold.open = true);
    const boxes = [document.documentElement, document.querySelector(".sheet")];
    const faults = boxes.filter(box => box.scrollWidth > box.clientWidth);
    faults.push(...document.querySelectorAll("main script, main img"));
    return faults.map(each => each.tagName + " in " + row.innerText);
})"""


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_nothing_is_fetched_or_run_and_nothing_overflows(show, sample):
    report = sample()
    page = show(report)
    for width in PHONE, 920:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(FAULTS, min(len(report.cases), 6)) == []


def test_the_policy_lets_no_other_script_run(browser):
    page = browser.new_page()
    injected = "<script>window.ran = 1</script><img src='data:,' onerror='window.ran = 1'></main>"
    page.set_content(reports.failing().html().replace("</main>", injected))
    page.wait_for_selector(".row")
    assert page.evaluate("window.ran") is None


def test_with_scripts_off_the_verdict_and_the_failures_can_be_read(browser):
    page = browser.new_page(java_script_enabled=False)
    page.set_content(reports.failing().html())
    assert page.inner_text("h1") == "Failed refund-agent"
    failing = ["charged twice", "unknown order", "wrong size"]
    assert texts(page, ".card[open] > summary .name") == failing
    assert "85.00 in two payments" in page.inner_text(".card")
    assert page.locator(".card").count() == 12
    assert not page.is_visible(".filters")


def test_the_list_works_in_a_notebooks_frame(browser):
    page = browser.new_page()
    page.set_content(reports.failing()._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator(".changes a", has_text="final sale").click()
    frame.locator(".sheet summary", has_text="final sale").wait_for()
    frame.locator(".row", has_text="gift card").click()
    assert frame.locator(".sheet .card > summary .name").inner_text() == "gift card"


def test_the_verdict_and_what_broke_are_on_the_first_screen(show):
    page = show(reports.failing())
    assert page.inner_text("h1") == "Failed refund-agent"
    assert "95% interval 46.8% to 91.1%" in page.inner_text(".rate")
    assert "Threshold 80%" in page.inner_text(".rate")
    broke, fixed = page.locator(".changes .panel").all()
    assert texts(broke, ".name") == ["charged twice", "unknown order"]
    assert texts(fixed, ".name") == ["final sale"]
    assert page.locator(".causes").bounding_box()["y"] < fixed.bounding_box()["y"] < 650
    assert "the order service is down" in page.inner_text(".causes")


def test_search_and_each_filter_narrow_the_list(show):
    page = show(reports.failing())
    assert listed(page)[:3] == ["charged twice", "unknown order", "wrong size"]
    for words, found in ("CURT reply", ["wrong size"]), ("a-1043", ["gift card"]), ("zz", []):
        page.fill("[name=q]", words)
        assert listed(page) == found
    assert page.inner_text(".sheet") == "No case matches."
    page.fill("[name=q]", "")
    for control, choice, found in (
        ("status", "Error", ["unknown order"]),
        ("status", "Flaky", ["wrong size"]),
        ("change", "Fixed", ["final sale"]),
        (
            "category",
            "returns",
            ["wrong size", "late return", "damaged in transit", "missing part"],
        ),
        ("scorer", "tools", ["charged twice", "unknown order"]),
    ):
        page.select_option(f"[name={control}]", label=choice)
        assert (listed(page), opened(page)) == (found, found[0])
        page.click("text=Clear filters")
        page.wait_for_selector("text=12 of 12 cases")


def test_a_scorers_row_leads_to_its_misses_with_its_own_reasons(show):
    page = show(reports.failing())
    page.click(".scorers a:text-is('tools')")
    page.wait_for_selector("text=2 of 12 cases")
    assert texts(page, ".row .aside")[0].startswith("extra call refund(")


def test_the_address_keeps_the_case_and_the_filters(show):
    page = show(reports.failing())
    page.select_option("[name=category]", "billing")
    page.click(".row:has-text('gift card')")
    assert page.url.endswith("#case=gift%20card&category=billing")
    page.reload()
    assert (opened(page), len(listed(page))) == ("gift card", 4)


@pytest.mark.parametrize(
    "name", ["a&b=c #1 + 50%", "Łódź/京都", "long " * 90, "a\nb"], ids=range(4)
)
def test_any_name_has_a_link(show, name):
    page = show(report_of([tried("first", ok=fail("no")), tried(name, ok=fail("that one"))]))
    page.locator(".changes li a").nth(1).click()
    page.wait_for_selector(".sheet :text('that one')")


def test_the_keyboard_moves_and_searches(show):
    page = show(reports.failing())
    for key, name in ("j", "unknown order"), ("j", "wrong size"), ("k", "unknown order"):
        page.keyboard.press(key)
        assert opened(page) == name
    page.keyboard.type("/wrong")
    page.keyboard.press("ArrowDown")
    assert (listed(page), opened(page)) == (["wrong size", "wrong amount"], "wrong amount")


def test_on_a_phone_a_case_covers_the_list(show):
    page = show(reports.failing(), width=PHONE)
    assert not page.is_visible(".sheet")
    page.click(".row:has-text('charged twice')")
    page.click("text=Next >> visible=true")
    assert (opened(page), page.locator(".sheet").bounding_box()["width"]) == (
        "unknown order",
        PHONE,
    )
    page.click("text=All cases")
    assert not page.is_visible(".sheet")


def test_any_of_many_cases_can_be_opened(show):
    run = [tried(f"case {n}", output=f"answer {n}", ok=fail("no")) for n in range(400)]
    page = show(report_of(run), "#case=case%20399")
    assert "answer 399" in page.inner_text(".sheet")
    assert texts(page, "[aria-current] b") == ["case 399"]
    page.fill("[name=q]", "answer")
    page.fill("[name=q]", "answer 25")
    assert "case 325" in listed(page)


def test_the_last_pass_stands_beside_the_new_output_and_steps(show):
    sheet = show(reports.failing()).locator(".sheet .attempt[open]")
    new, old = (sheet.locator(".pair > div").nth(n) for n in (0, 1))
    assert texts(new, "ins") == ["85.00 in two payments"]
    assert (texts(old, "h4"), texts(old, "del")) == (["Last passing output"], ["42.50"])
    assert new.bounding_box()["y"] == old.bounding_box()["y"]
    assert sheet.locator("div:has(> h4:text('Last passing steps')) li").count() == 2
    assert sheet.locator(".wrong").inner_text().startswith("3\nrefund(")


def test_every_repeat_is_whole_and_each_scorers_miss_is_unfolded(show):
    def attempt(n, **missed):
        scores = {"a": PASS, "b": PASS} | missed
        steps = [Step(name=f"tool{n}")]
        return AttemptResult(output=f"{'word ' * 2_000}end {n}", steps=steps, scores=scores)

    attempts = [attempt(0), attempt(1, a=fail("no")), attempt(2, b=fail("no"))]
    page = show(report_of([CaseAttempts(Case(input="x"), attempts)]))
    assert texts(page, ".attempt[open] > summary b") == ["Attempt 2", "Attempt 3"]
    page.click(".attempt > summary")
    for n, text in enumerate(texts(page, ".attempt")):
        assert f"end {n}" in text
        assert f"tool{n}" in text


def test_the_wrong_argument_is_marked_after_long_ones_and_many_steps(show):
    def book(seat):
        return Step(name="book", args={"note": "long " * 2_000, "legs": [{"seat": seat}]})

    steps = [*[Step(name="look")] * 500, book("9C")]
    attempt = AttemptResult(steps=steps, scores={"calls": fail("no", wrong_steps=[500])})
    page = show(report_of([CaseAttempts(Case(input="x", expected_steps=[book("1A")]), [attempt])]))
    assert (texts(page, ".call ins"), texts(page, ".call del")) == (['"9C"'], ['"1A"'])
    assert 'at legs[0].seat: expected "1A", got "9C"' in page.inner_text(".wrong")
    box, mark = (page.locator(each).bounding_box() for each in (".wrong .call", ".call ins"))
    assert box["y"] <= mark["y"] < box["y"] + box["height"]


def test_claims_are_marked_in_the_output_and_tied_to_their_passages(show):
    page = show(reports.rag())
    shown = page.locator(".attempt[open]")
    assert texts(shown, "pre mark") == ["Up to 10 days carry over1", "they never expire2"]
    assert texts(shown, "blockquote b") == ["Passage 1", "Passage 2"]
    shown.locator("pre mark.contradicted").click()
    assert texts(shown, ".context .chosen") == ["Up to 5 unused days carry over1"]
    assert texts(shown, ".ref.bad") == ["carry-over.md relevant", "blog.md not retrieved"]
    page.keyboard.press("j")
    assert '{"verdicts": ["supp' in page.text_content(".sheet")


def test_a_conversation_shows_the_wrong_row_and_the_turn_that_wrote_it(show):
    page = show(reports.conversation())
    assert len(texts(page, ".chat > li")) == 6
    blamed = page.locator(".blamed")
    assert blamed.inner_text().startswith("Agent · turn 2")
    assert texts(blamed, ".call b") == texts(page, ".sheet .call b") == ["lookup", "refund"]
    assert texts(blamed, ".write") == ["orders.A1.refunded: 0 → 40"]
    assert texts(page, ".wrong-row pre")[0] == '{"total": 20, "refunded": 40}'
    assert (texts(page, ".wrong-row ins"), texts(page, ".wrong-row del")) == (["40"], ["20"])


def test_metadata_has_links_to_web_addresses_only(show):
    metadata = {"trace": "see https://traces.invalid/t?a=1&b=2.", "other": "javascript:alert(1)"}
    page = show(report_of([tried("a", case={"metadata": metadata}, ok=PASS)]))
    assert page.get_attribute(".metadata a", "href") == "https://traces.invalid/t?a=1&b=2"
    assert page.locator(".metadata a").count() == 1


def test_an_address_ends_at_a_quote_or_a_bracket():
    found = [part for part, is_link in with_links('["http://a.b/c", (http://d.e)]') if is_link]
    assert found == ["http://a.b/c", "http://d.e"]


def test_files_are_shown_and_each_is_in_the_page_once(show):
    image, pdf = File.from_bytes(PIXEL, "taxi.png"), File.from_bytes(b"%PDF-1.4", "bill.pdf")
    saved = {"case": {"input": to_jsonable({"receipt": image})}, "output": to_jsonable(pdf)}
    report = report_of([tried(name, ok=PASS, **saved) for name in "ab"])
    page = show(report)
    assert page.evaluate("document.querySelector('.sheet img').decode().then(() => true)")
    assert page.get_attribute(".sheet figure a", "download") == "bill.pdf"
    assert report.html().count(base64.b64encode(PIXEL).decode()) == 1


def test_a_file_that_is_gone_is_said_to_be(show):
    gone = {"$file": "chart.png", "sha256": "0" * 64}
    page = show(report_of([tried("a", output=gone, ok=Score(measure=4.5))]))
    assert page.inner_text(".sheet figure") == "The file is not in this report.\nchart.png"
    assert "4.5" in page.inner_text(".sheet .scores")


def test_the_trend_has_dates_and_names_the_flakiest(show):
    page = show(reports.failing())
    assert [page.locator(f".trend .run.{tone}").count() for tone in ("good", "bad")] == [8, 1]
    dates = page.locator(".trend text").all_text_contents()[3:]
    assert dates == ["Mar 01", "Mar 03", "Mar 07", "Mar 09"]
    assert "4 flips" in page.locator(".panel", has_text="Flakiest").inner_text()
    assert "2026-03-09" in page.locator(".panel", has_text="Failing since").inner_text()


@pytest.mark.parametrize("width", [WIDE, PHONE])
def test_it_follows_a_dark_theme(show, width):
    page, backgrounds = show(reports.passing(), "#case=gift%20card", width), []
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        colour = page.locator(".sheet .card").evaluate("e => getComputedStyle(e).backgroundColor")
        backgrounds.append(max(map(int, re.findall(r"\d+", colour))))
    assert backgrounds[0] < 40 < 240 < backgrounds[1]


def test_with_scripts_off_every_link_to_a_case_has_a_target():
    page = reports.failing().html()
    links = set(re.findall('href="#(case=.*?)"', page))
    assert set() < links <= set(re.findall('id="(.*?)"', page))


def test_a_run_past_the_limit_stays_under_10_mb_and_says_what_is_left_out():
    noise = random.Random(0).randbytes
    run = [tried(f"case {n}", output=noise(30_000).hex(), ok=fail("no")) for n in range(700)]
    page = report_of(run).html()
    packed = re.search('id="packed" type="text/plain">(.*?)<', page)[1]
    rows = [json.loads(row) for row in zlib.decompress(base64.b64decode(packed)).splitlines()]
    drawn = sum("card" in row for row in rows)
    assert len(page.encode()) < 10_000_000
    assert 50 < drawn < len(rows) == 700
    assert f"{drawn} of the 700 cases can be opened here" in page


def test_latency_percentiles_are_times_that_attempts_took():
    run = [tried(f"case {n}", ok=PASS) for n in range(200)]
    for seconds, each in enumerate(run, 1):
        each.attempts[0] = each.attempts[0].model_copy(update={"seconds": seconds})
    times = latency(report_of(run))
    assert times.percentiles == {50: 100, 90: 180, 95: 190, 99: 198}
    assert sum(times.bins) == 200


def test_categories_come_worst_first_and_lead_to_their_cases(show):
    assert "Categories" not in reports.rag().html()
    page = show(reports.passing())
    worst = page.locator(".panel", has_text="Categories").locator("tr").first
    assert worst.inner_text().split() == ["policy", "3", "/", "4"]
    worst.locator("a").click()
    page.wait_for_selector("text=4 of 12 cases")


def test_each_cause_and_slice_filters_the_list(show):
    scores = [fail("curt")] * 6 + [fail("late")] * 3 + [PASS] * 41
    tags = [["vip"]] * 10 + [[]] * 40
    run = [tried(f"c{n}", case={"tags": tags[n]}, ok=scores[n]) for n in range(50)]
    page = show(report_of(run))
    page.click(".causes >> text=ok: late")
    page.wait_for_selector(".tally >> text=3 of 50")
    assert listed(page) == ["c6", "c7", "c8"]
    page.click(".causes >> text=tag=vip")
    page.wait_for_selector(".tally >> text=10 of 50")
    page.select_option("[name=cause]", label="ok: curt")
    assert listed(page) == [f"c{n}" for n in range(6)]


def test_a_link_keeps_the_case_and_the_scorer_by_name(show):
    page = show(reports.failing(), "#case=unknown%20order")
    page.select_option("[name=scorer]", label="tools")
    address = "#case=unknown%20order&status=missed&scorer=tools"
    assert page.url.endswith(address)
    assert page.get_attribute(".copy", "href") == address


def test_an_exact_name_comes_first_and_late_calls_and_passages_are_found(show):
    turns = [Turn("user", f"word{n} " * 50) for n in range(100)]
    long = AttemptResult(
        turns=turns, steps=[Step(name="escalate")], context=["Leave expires."], scores={"ok": PASS}
    )
    run = [tried(f"ticket {n}", ok=fail("no") if n != 7 else PASS) for n in (17, 70, 7)]
    page = show(report_of([*run, CaseAttempts(Case(name="long", input="x"), [long])]))
    for words, first in ("Ticket 7", "ticket 7"), ("escalate", "long"), ("leave expires", "long"):
        page.fill("[name=q]", words)
        assert listed(page)[0] == opened(page) == first


def test_back_on_a_phone_gives_the_list(show):
    page = show(reports.failing(), "#status=missed", width=PHONE)
    page.click(".row:has-text('wrong size')")
    page.go_back()
    page.wait_for_selector(".sheet", state="hidden")
    assert len(listed(page)) == 3


def test_tab_goes_from_the_filters_past_the_list_to_the_case(show):
    page = show(reports.failing())
    page.focus("[name=change]")
    for _ in range(2):
        page.keyboard.press("Tab")
    assert page.locator(".sheet:focus").count() == 1


def test_each_failing_case_is_printed_once(show):
    page = show(reports.failing())
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    printed = texts(page, ".card > summary .name >> visible=true")
    page.emulate_media(media="screen")
    assert printed == ["charged twice", "unknown order", "wrong size"]
