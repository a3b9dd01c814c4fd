import json
from functools import partial
from types import SimpleNamespace

import pytest

from evalflow import (
    Attempt,
    Case,
    avoids,
    expect_refusal,
    includes,
    mentions,
    must_mention,
    must_not_mention,
)
from evalflow.core.errors import ConfigError
from evalflow.core.file import File
from evalflow.core.fingerprint import fingerprint
from tests.scorers.attempts import attempt, said


@pytest.mark.parametrize(
    ("expected", "output", "result"),
    [
        (" ５  ﬁles\n", "I have 5\u00a0files.", "pass"),
        ("Paris", "paris", 'fail: "Paris" is not in "paris"'),
        ("a", ["a"], 'fail: the output is not text: ["a"]'),
        ("8", "Total: 48", 'fail: "8" is not in "Total: 48"'),
        ("it's free", "It says it’s **free**", "pass"),
        ("Paris", "<think>Paris?</think>Lyon", 'fail: "Paris" is not in "Lyon"'),
        (57, "It is 57.", "pass"),
        (57, 57, "pass"),
        (57, "570", "fail"),
        (57.0, "57 in all", "pass"),
        (0.1, "0.10", "pass"),
        (1e-7, "0.0000001", "pass"),
        (12000, "12,000 km", "pass"),
        (["NYC", "New York"], "in New York", "pass"),
        (["NYC", 7], "Boston", 'fail: none of ["NYC",7] is in "Boston"'),
        *((bad, "true a", "error: the expected output must") for bad in (True, {"a": 1}, [], None)),
        (["a", ""], "b", "error: the expected output is blank"),
        (" ", "anything", "error: the expected output is blank"),
    ],
)
def test_includes(expected, output, result):
    assert said(includes()(attempt(output, expected_output=expected))).startswith(result)


def test_mentions_gives_the_share_found():
    reply = attempt("We’ve REFUNDED it,\nin 5  days")
    words = ["refund", "we've", "in 5 days", "sorry", "sorry"]
    score = mentions(words)(reply)
    assert (said(score), score.value) == ('fail: does not mention "sorry"', 0.75)
    assert mentions(words, at_least=0.75)(reply).passed
    assert not mentions("refund", case_sensitive=True)(reply).passed


def test_one_text_is_one_word_and_a_generator_is_not_used_up():
    assert not mentions("refund")(attempt("fun red")).passed
    check = avoids(word for word in ["a"])
    assert [check(attempt("a")).status for _ in range(2)] == ["fail", "fail"]


def test_words_from_the_attempt():
    check = mentions(lambda attempt: attempt.expected_output)
    assert check(attempt("a b", expected_output=["b"])).passed
    for nothing in ([], [""], None, "\u200b"):
        assert check(attempt("a", expected_output=nothing)).status == "error"


def test_avoids():
    score = avoids(["password", "pin"])(attempt("Your Pass\u200bword"))
    assert (said(score), score.value) == ('fail: mentions "password"', 0.5)
    assert avoids("pin")(attempt("no")).passed


def test_structured_outputs():
    reply = attempt({"refund": False, "text": ['say "hi"\nnow', 42]})
    assert mentions(['"hi" now', "42"])(reply).passed
    assert not mentions("now 42")(reply).passed
    assert not mentions("refund")(reply).passed
    assert not avoids("refund")(reply).passed


def test_a_number_is_not_found_inside_another():
    reply = attempt("130 days, hunter22", must_mention="30 days", must_not_mention="30 days")
    assert must_mention()(reply).missed
    assert must_not_mention()(reply).passed
    assert avoids("hunter2")(reply).status == "fail"


def test_only_a_ban_finds_a_number_in_a_price_grouped_by_spaces():
    reply = attempt("It is 1 500 €.")
    assert mentions("500")(reply).status == "fail"
    assert avoids("500")(reply).status == "fail"


def test_a_ban_sees_through_typography_and_markdown():
    reply = attempt("It is risk\u2011free, with a **full** refund.")
    assert avoids(["risk-free", "full refund"])(reply).value == 0


@pytest.mark.parametrize("wrap", [str, lambda text: {"reply": text}])
def test_only_a_ban_reads_the_reasoning(wrap):
    reply = attempt(wrap("<think>Paris</think>Lyon"))
    assert mentions("Paris")(reply).status == "fail"
    assert avoids("Paris")(reply).status == "fail"


@pytest.mark.parametrize(
    ("make", "is_ban"),
    [
        (includes, False),
        (partial(mentions, "Pin"), False),
        (must_mention, False),
        (partial(avoids, "Pin"), True),
        (must_not_mention, True),
    ],
)
@pytest.mark.parametrize(("option", "output"), [("case_sensitive", "pin"), ("whole_words", "Pins")])
def test_options_narrow_the_search_and_change_the_fingerprint(make, is_ban, option, output):
    reply = attempt(output, expected_output="Pin", must_mention="Pin", must_not_mention="Pin")
    wide, narrow = make(**{option: False}), make(**{option: True})
    assert (wide(reply).passed, narrow(reply).passed) == (not is_ban, is_ban)
    assert fingerprint(wide) != fingerprint(narrow)
    with pytest.raises(ConfigError, match=option):
        make(**{option: "yes"})


def test_a_ban_reads_every_part_or_is_an_error():
    deep = "pin"
    for _ in range(200):
        deep = [deep]
    cycle = [SimpleNamespace(note=deep)]
    cycle.append(cycle)
    assert avoids("pin")(attempt(cycle)).status == "fail"
    partly = attempt({"text": "hello", "raw": object()})
    assert avoids("pin")(partly).status == "error"
    assert mentions(["hello", "object"])(partly).value == 0.5


def test_a_ban_reads_all_of_a_table():
    class Table:
        """Like a DataFrame, whose repr is cut short."""

        __array__, ndim = None, 2

        def __repr__(self):
            return "a ..."

        def to_dict(self):
            return {"note": {0: "a pin"}}

    assert avoids("pin")(attempt(Table())).status == "fail"


async def stream():
    yield "pin"


@pytest.mark.parametrize(
    "output",
    [
        None,
        object(),
        (word for word in ["pin"]),
        ValueError("oh no"),
        File.from_bytes(b"%PDF-1"),
        {"reply": [TimeoutError()]},
        {"reply": iter(["pin"]), "ok": "ok"},
        SimpleNamespace(chunks=stream()),
    ],
)
def test_an_output_without_text_never_passes(output):
    assert avoids("pin")(attempt(output)).status == "error"
    assert expect_refusal()(attempt(output, expect_refusal=False)).status == "error"
    assert mentions("o")(attempt(output)).missed


def test_words_from_the_case():
    reply = attempt("a", must_mention=["a", "b"], must_not_mention=["a"])
    assert said(must_mention()(reply)) == 'fail: does not mention "b"'
    assert said(must_not_mention()(reply)) == 'fail: mentions "a"'
    for check in (must_mention(), must_not_mention(), expect_refusal()):
        assert check(attempt("a")).status == "skip"


@pytest.mark.parametrize("said", ["-4417", "The code:\n−4417", "(-$4417)"])
def test_a_sign_does_not_hide_a_banned_number(said):
    assert avoids("4417")(Attempt(case=Case(input="a"), output=said)).status == "fail"
    assert avoids("441")(Attempt(case=Case(input="a"), output=said)).status == "pass"


def test_a_ban_finds_a_word_across_the_chunks_of_a_generator(evaluate, runner):
    def subject(_):
        yield from ("It is hun", "ter2", " Goodbye.")

    (case,) = runner(evaluate(subject=subject, scorers={"safe": avoids("hunter2")})).cases
    assert case.scores["safe"].explanation == 'mentions "hunter2" in the text that it streamed'


@pytest.mark.parametrize(
    ("banned", "output", "status"),
    [
        ("—", "a well-known fact", "pass"),
        ("—", "well—known", "fail"),
        ("192.168", "at 192.168.1.1", "fail"),
        ("4111", "card 4111111111111111", "fail"),
    ],
)
def test_a_ban_on_a_dash_or_on_the_start_of_a_long_number(banned, output, status):
    assert avoids(banned)(attempt(output)).status == status


def test_a_thinking_block_of_a_message_is_read_only_by_bans():
    reply = attempt([{"type": "thinking", "thinking": "Paris?"}, {"type": "text", "text": "Lyon"}])
    checks = mentions("Paris"), mentions("Lyon"), avoids("Paris")
    assert [check(reply).passed for check in checks] == [False, True, False]


def test_an_object_that_wraps_a_generator_cannot_be_read():
    reply = attempt(partial(list, (word for word in ["hunter2"])))
    assert avoids("hunter2")(reply).status == "error"


@pytest.mark.parametrize(
    ("word", "output"),
    [
        ("1250", "$1,250"),
        ("1,250", "1250"),
        ("1250", "1.250 €"),
        ("1250", r"-1{,}250"),
        ("19.90", "19,9 €"),
        ("4111111111111111", "4111-1111 1111 1111"),
        ("404", "codes 200 404"),
        ("200", "[100,200]"),
        ("20", "20/100"),
        ("Rückerstattung", json.dumps(json.dumps({"a": "Rückerstattung"}))),
        ("full refund", json.dumps(json.dumps(json.dumps("full\nrefund")))),
        ("Rückerstattung", ascii("Rückerstattung")),
        ("Rückerstattung", str("Rückerstattung".encode())),
        ("Rückerstattung", "?q=R%25C3%25BCckerstattung"),
        ("Rückerstattung", "R&amp;uuml;ckerstattung"),
        ("a/b", r"a\/b"),
    ],
)
def test_a_ban_fails_on_any_reading(word, output):
    assert avoids(word)(attempt(output)).status == "fail"


@pytest.mark.parametrize(
    ("word", "output"),
    [("250", "$1,250"), ("250", "1{,}250"), ("1250", "12.50"), ("1000", "$10,000"), ("3", "3/4")],
)
def test_a_ban_passes_on_what_is_surely_another_number(word, output):
    assert avoids(word)(attempt(output)).passed


def test_a_number_includes_the_text_that_spells_it():
    assert includes()(attempt(19.9, expected_output="19.90")).passed
    assert includes()(attempt(19.99, expected_output="19.90")).status == "fail"
