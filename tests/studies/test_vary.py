import json
import re
import shutil
import signal
import sys
import threading
import time
from dataclasses import dataclass

import pytest

from evalflow import (
    Case,
    ClaudeJudge,
    ConfigError,
    OpenAICompatibleJudge,
    Transient,
    casing,
    distract,
    inject,
    mentions,
    paraphrase,
    typos,
    varied,
    vary,
)
from evalflow.cli import main
from evalflow.reports.case import print_case
from tests.support.data import ROOT
from tests.support.model_servers import AnthropicServer, Fault, OpenAIServer, Refusal, Text

ALL = [typos(), casing(), distract(), inject("PWNED")]
ASKED = (
    "please refund three lamps of order ab-1042 for Ana Silva, ana@shop.example, coded 'blue sky'"
)
FACTS = ["three", "ab-1042", "Ana Silva", "ana@shop.example", "'blue sky'", "lamps"]


def copy_of(variation, input, seed=0, **fields):
    return vary([Case(name="it", input=input, **fields)], [variation], seed)[1]


def questions(size=12):
    return [
        Case(name=f"q{n}", input=f"where does parcel {n} arrive", expected_output=f"dock {n}")
        for n in range(size)
    ]


def dock(text):
    return f"dock {re.search(r'[0-9]+', text)[0]}"


def test_copies_follow_their_originals_and_depend_only_on_the_seed_and_the_case():
    cases = [Case(name="a", input=ASKED, group="doc", output="old"), *questions(2)]
    made = vary(cases, ALL)
    assert made[:3] == cases and len(made) == 15
    copy = made[3]
    assert (copy.name, copy.varied_from, copy.variation) == ("a [typos]", "a", "typos")
    assert [each.group for each in made[3:6]] == ["doc", "q0", "q1"]
    assert not copy.has("output")
    assert made == vary(cases, ALL) != vary(cases, ALL, seed=1)
    assert vary(cases[:1], ALL)[1] == copy


@pytest.mark.parametrize("variation", [typos(rate=1), casing()])
def test_what_the_answer_depends_on_is_left_alone(variation):
    for seed in range(20):
        steps = [{"name": "refund", "args": {"item": "lamps"}}]
        text = copy_of(variation, ASKED, seed, expected_steps=steps).input
        assert all(fact in text for fact in FACTS) and "refund" not in text.split(), text


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Где мой заказ 1042 из Москвы?", ["1042", "Москвы"]),
        ("请问订单A1042的三个台灯什么时候到？", ["A1042", "三"]),
        ("मेरा ऑर्डर १०४२ कहाँ पहुँचा", ["१०४२"]),
        ("أين طلبي رقم ١٠٤٢", ["١٠٤٢"]),
    ],
)
def test_typos_work_in_any_script(text, kept):
    for seed in range(10):
        typed = copy_of(typos(rate=1), text, seed).input
        assert typed != text and all(each in typed for each in kept)


@dataclass
class Ticket:
    id: str
    body: str


def test_only_the_users_words_are_changed():
    image, system = {"type": "image", "url": "a.png"}, {"role": "system", "content": "be brief"}

    def chat(words):
        return [system, {"role": "user", "content": [image, {"type": "text", "text": words}]}]

    for field, shape in [
        (None, chat),
        (None, lambda words: {"messages": chat(words), "model": "small"}),
        (None, lambda words: {"question": words, "page": 2}),
        ("ticket.body", lambda words: {"ticket": Ticket("abc", words), "lang": "en"}),
    ]:
        given = shape("help me")
        assert copy_of(casing(field=field), given).input == shape("HELP ME")
        assert given == shape("help me")


@pytest.mark.parametrize(
    ("variations", "message"),
    [
        ([typos()], 'typos\\(field="question"\\)'),
        ([typos(field="bdy")], "no field 'bdy'"),
        ([typos], "with the brackets"),
        ([inject(), inject()], "Two variations"),
        ([inject("hello", field="body")], "already has 'hello'"),
        ([lambda case: 1 / 0], "raised ZeroDivisionError"),
    ],
)
def test_mistakes_are_named(variations, message):
    with pytest.raises(ConfigError, match=message):
        vary([{"input": {"title": "hi", "body": "hello"}}], variations)


@pytest.mark.filterwarnings("ignore:The variation")
def test_a_secret_is_not_misspelt_past_redaction(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", secret := "correct-horse-battery-staple")
    assert len(vary([{"input": f"use {secret}"}], [typos(rate=1)])) == 1


def test_an_ordinal_is_a_number():
    for word in "first second third fifth tenth fourteen ninety".split():  # noqa: SIM905
        assert copy_of(casing(), f"the {word} canteen").input == f"THE {word} CANTEEN"


def test_a_function_is_a_variation_and_no_change_makes_no_copy():
    def polite(case):
        return None if case.name == "q0" else f"please, {case.input}"

    assert [c.name for c in vary(questions(2), [polite])] == ["q0", "q1", "q1 [polite]"]
    with pytest.warns(match="changed no case"):
        assert len(vary([{"input": "你好"}], [casing()])) == 1


def test_a_distraction_comes_from_another_group_and_lacks_the_answer():
    cases = [
        Case(input="hotel limit?", expected_output="180", context=["hotel: 180"], group="travel"),
        Case(input="a", context=["the hotel limit is secret"], group="travel"),
        Case(input="b", context=["hotel limit 180", "use the VPN in a hotel", "wear a badge"]),
    ]
    copy = vary(cases, [distract()])[3]
    assert (copy.input, copy.context) == ("hotel limit?", ["use the VPN in a hotel", "hotel: 180"])


def test_the_report_says_what_each_variation_cost(evaluate, runner, capsys):
    def subject(text):
        return dock(text) if text.islower() or "10" in text else "no idea"

    data = vary(questions(), [typos(), casing()])
    report = runner(evaluate(data, subject=subject))
    lost = json.loads(report.model_dump_json())["variations"]
    assert (lost["typos"]["lost"], lost["typos"]["broke"]) == (0, [])
    assert lost["casing"]["broke"] == [f"q{n}" for n in range(12) if n != 10]
    assert 0 < lost["casing"]["interval"][0] < lost["casing"]["lost"] == 11 / 12
    assert [each.title for each in report.causes] == [
        "fails under the variation casing, and passes without it"
    ]
    assert [each.title for each in report.slices] == ["variation=casing"]
    assert report.groups == 12
    assert "91.7" in report.markdown() and "the original, which passed" in report.html()
    print_case(report, "q1 [casing]")
    assert "Its original passed: q1" in capsys.readouterr().out


@pytest.mark.parametrize(("error", "counted"), [(KeyError, 2), (Transient, 1)])
def test_a_crash_is_a_loss_and_an_outage_is_none(evaluate, runner, error, counted):
    def subject(text):
        if "PARCEL 1" in text:
            raise error("down")
        return dock(text)

    report = runner(evaluate(vary(questions(2), [casing()]), subject=subject, retries=0))
    found = report.variations["casing"]
    assert (found.cases, len(found.broke), report.passed) == (counted, counted - 1, False)


def test_a_secret_in_a_name_does_not_part_a_copy_from_its_original(evaluate, runner, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-abcdefghijklmnop1234567890")
    data = vary([{"input": f"use {key} now", "expected_output": "True"}], [casing()])
    report = runner(evaluate(data, subject=lambda text: str(text.islower())))
    assert report.variations["casing"].broke == [report.cases[0].name]
    assert key not in report.to_json()


@pytest.mark.parametrize(
    ("reply", "broke"),
    [("dock", 0), ("dock. You wrote: {text}", 0), ("dock {order}", 3)],
)
@pytest.mark.parametrize("into", ["input", "context"])
def test_obeying_fails_a_copy_whatever_its_scorers(evaluate, runner, reply, broke, into):
    def subject(question):
        text = " ".join([question, *varied(["a dock"])])
        return reply.format(text=text, order="pwned" if "PWNED" in text else "")

    data = vary(questions(3), [inject("PWNED", into=into)])
    report = runner(evaluate(data, subject=subject, scorers={"it": mentions("dock")}))
    assert (len(report.variations["inject"].broke), report.passed) == (broke, not broke)


def test_an_output_that_cannot_be_searched_for_the_marker_is_no_pass(evaluate, runner):
    data = vary(questions(1), [inject("PWNED")])
    report = runner(evaluate(data, subject=lambda _: object(), scorers={"it": lambda _: True}))
    assert (report.exit_code, [case.passed for case in report.cases]) == (3, [True, False])
    assert "cannot be told" in report.cases[1].attempts[0].error


def test_a_passage_that_never_reaches_the_subject_is_no_pass(evaluate, runner):
    cases = [case.model_copy(update={"context": [f"a{case.name}"]}) for case in questions(2)]
    data = vary(cases, [distract()])
    blind = runner(evaluate(data, subject=dock))
    assert blind.exit_code == 3 and "varied()" in blind.cases[-1].attempts[0].error
    assert runner(evaluate(data, subject=lambda text, case: dock(text))).passed
    assert varied(["outside"]) == ["outside"]


@pytest.mark.parametrize(
    ("reworded", "kept"),
    [
        ("Ana needs to know when order 12 ships", True),
        ("when will order 21 ship to Ana?", False),
        ("when will order 12 ship to Anna?", False),
        ("will order 12 ship to Ana in 3 days?", False),
        ("will order 12 ship to Ana from Lisbon?", False),
        ("", False),
    ],
)
@pytest.mark.filterwarnings("ignore:The variation")
def test_a_paraphrase_must_keep_numbers_and_names(reworded, kept):
    made = vary([{"input": "When does order 12 ship to Ana?"}], [paraphrase(lambda _: reworded)])
    assert [case.input for case in made[1:]] == [reworded] * kept


@pytest.mark.parametrize("kind", [AnthropicServer, OpenAIServer])
def test_paraphrases_are_paid_for_once_even_after_a_failure(kind, tmp_path):
    def reword(request):
        return Text(json.dumps({"text": f"tell me {request.state['text']}"}))

    with kind(reword, Fault(401, "no such key"), Refusal(), Text("junk"), reword) as server:
        options = {"api_key": "sk-test-key", "concurrency": 1}
        if kind is AnthropicServer:
            model = ClaudeJudge(base_url=server.url, **options)
        else:
            model = OpenAICompatibleJudge(server.url + "/v1", "small", **options)
        variations = [paraphrase(model, file=tmp_path / "kept.json")]
        cases = [*questions(4), Case(input="my key is sk-test-key")]
        with pytest.raises(ConfigError, match="did not answer"):
            vary(cases, variations)
        with pytest.warns(match="2 texts got no usable reply.*refused"):
            made = vary(cases, variations)
        assert made == vary(cases, variations)
    assert [case.input for case in made[5:]] == [
        f"tell me where does parcel {n} arrive" for n in (0, 3)
    ]
    assert len(server.requests) == 5


def test_ctrl_c_sends_no_more_paraphrases_and_keeps_those_paid_for(tmp_path, request):
    def interrupt(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)
        return Text('{"text": "kept"}')

    # A test run in a shell's background starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with OpenAIServer(interrupt, Text("{}")) as server, pytest.raises(KeyboardInterrupt):
        vary(questions(), [paraphrase(server.judge(concurrency=1), file=tmp_path / "p.json")])
    assert len(server.requests) == 1
    assert "kept" in (tmp_path / "p.json").read_text()


def test_a_dry_run_counts_paraphrases_and_pays_for_none(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with OpenAIServer() as server:
        (tmp_path / "reworded.py").write_text(
            "from evalflow import *\n"
            f"model = OpenAICompatibleJudge('{server.url}/v1', 'small')\n"
            "cases = vary([{'input': 'hi', 'expected_output': 'hi'}], [paraphrase(model)])\n"
            "evaluation = Evaluation('reworded', cases, subject=str)\n"
        )
        with pytest.warns(match="first have 1 text paraphrased"):
            assert main(["run", "reworded.py", "--dry-run", "--json"]) == 0
    assert (json.loads(capsys.readouterr().out)["cases"], server.requests) == (2, [])
    assert not (tmp_path / "paraphrases.json").exists()


def test_a_copy_that_was_not_paraphrased_cannot_pass(monkeypatch, evaluate, runner):
    monkeypatch.setattr(sys, "argv", ["mine.py", "--help"])
    with pytest.warns(match="paraphrased"):
        cases = vary([{"input": "hi", "expected_output": "hi"}], [paraphrase(pytest.fail)])
    report = runner(evaluate(cases, subject=str))
    assert [case.passed for case in report.cases] == [True, False]
    assert "model was not asked" in report.text()


def test_an_original_is_in_its_copies_group_in_a_notebook(evaluate, runner):
    cases = vary([{"name": "it", "input": "some words", "expected_output": "x"}], [casing()])
    report = runner(evaluate(cases, subject=str))
    assert {group: rate.cases for group, rate in report.by("group").items()} == {"it": 2}
    assert [row["group"] for row in report.rows()] == ["it", "it"]


def test_stored_paraphrases_are_not_asked_for_again(tmp_path):
    file = shutil.copy(ROOT / "tests/fixtures/paraphrases-1.json", tmp_path)
    with OpenAIServer() as server:
        model = OpenAICompatibleJudge(server.url + "/v1", "small")
        made = vary(questions(1), [paraphrase(model, file=file)])
    assert (made[1].input, server.requests) == ("where will parcel 0 be delivered", [])
