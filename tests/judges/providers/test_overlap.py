import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalflow import LocalJudge, OverlapJudge
from evalflow.core.errors import ConfigError
from evalflow.judges import Correctness, Judge, Relevancy, ask
from evalflow.judges.providers import local
from tests.support import keyless
from tests.support.keyless import buried, correct, faithful

JUDGE = OverlapJudge()


@pytest.mark.parametrize("output", keyless.SUPPORTED)
def test_a_restated_claim_is_supported(output):
    score = faithful(JUDGE, output)
    assert score.status == "pass", score.explanation


@pytest.mark.parametrize("output", keyless.UNSUPPORTED)
def test_a_changed_or_invented_claim_fails(output):
    score = faithful(JUDGE, output)
    assert score.status == "fail", score.explanation


@pytest.mark.parametrize("row", [*keyless.CORRECT, ("Who?", "Émile Zola", "Zola")], ids=str)
def test_the_expected_answer_in_another_form_is_correct(row):
    score = correct(JUDGE, *row)
    assert score.status == "pass", score.explanation


@pytest.mark.parametrize("row", keyless.INCORRECT, ids=str)
def test_another_answer_fails(row):
    score = correct(JUDGE, *row)
    assert score.status == "fail", score.explanation


@pytest.mark.parametrize(("context", "output", "passes"), keyless.OTHER_SCRIPTS)
def test_other_scripts(context, output, passes):
    assert faithful(JUDGE, output, [context]).passed is passes


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (
            "Members get free umbrellas.",
            'not in the context: "members", "get", "free", "umbrellas"',
        ),
        ("Returns are accepted within 60 days.", 'the context differs on "60"'),
        ("Gift cards can be refunded.", 'says the opposite: "Gift cards cannot be refunded."'),
    ],
)
def test_a_miss_says_what_differs(output, reason):
    assert reason in faithful(JUDGE, output).explanation


@pytest.mark.parametrize(
    ("says", "denies"),
    [
        ("Das Frühstück ist im Preis enthalten.", "Das Frühstück ist nicht im Preis enthalten."),
        ("Das Hotel hat einen Parkplatz für Gäste.", "Das Hotel hat keinen Parkplatz für Gäste."),
        ("Le repas est inclus dans le prix.", "Le repas n’est pas inclus dans le prix."),
        ("Nous acceptons les chèques.", "Nous n'acceptons plus les chèques."),
        ("Le musée ferme le lundi.", "Le musée ne ferme jamais le lundi."),
        ("El desayuno está incluido.", "El desayuno no está incluido."),
        ("O café está incluído no quarto.", "O café não está incluído no quarto."),
        ("Returns are accepted without a receipt.", "Returns are not accepted without a receipt."),
        ("Het ontbijt is inbegrepen.", "Het ontbijt is niet inbegrepen."),
        ("Завтрак включён в цену.", "Завтрак не включён в цену."),
    ],
)
def test_a_not_on_one_side_fails(says, denies):
    assert faithful(JUDGE, denies, [denies]).passed
    assert faithful(JUDGE, says, [denies]).status == "fail"
    assert faithful(JUDGE, denies, [says]).status == "fail"


@pytest.mark.parametrize(
    ("context", "output", "passes"),
    [
        ("2026-03-05", "2026-05-03", False),
        ("2026-03-05", "May 3, 2026", False),
        ("3 March 2026", "3 May 2026", False),
        ("03/05/2026", "05/03/2026", False),
        ("03.05.2026", "05.03.2026", False),
        ("3. März 2026", "3. Mai 2026", False),
        ("2026-05-03", "3. Mai 2026", True),
        ("10:15", "15:10", False),
        ("weekdays from 9 to 5", "weekdays from 5 to 9", False),
        ("weekdays, 9-5", "weekdays, 9 to 5", True),
        ("2026年3月5日", "2026年5月3日", False),
        ("2026-03-05", "2026-03-05", True),
        ("2026-03-05", "March 5th, 2026", True),
        ("5 March 2026", "2026-03-05", True),
    ],
)
def test_dates_and_times_are_compared_whole(context, output, passes):
    sentence = "The new office in the old harbour opens to visitors on {}."
    assert faithful(JUDGE, sentence.format(output), [sentence.format(context)]).passed is passes


@pytest.mark.parametrize(
    "context",
    [
        "The Basic plan includes email support. The Pro plan includes phone support.",
        "## Basic plan\n- Includes email support\n## Pro plan\n- Includes phone support",
        "The Basic plan is small. It includes email support. The Pro plan is big. It includes "
        "phone support.",
    ],
)
def test_an_item_under_the_wrong_heading_is_not_supported(context):
    output = "Basic plan:\n- Includes phone support\n\nPro plan:\n- Includes phone support"
    score = faithful(JUDGE, output, [context])
    assert [claim.verdict for claim in score.claims] == ["unverifiable", "supported"]
    assert faithful(JUDGE, output, [f"{context} Every plan includes phone support."]).passed


def test_each_verdict_quotes_its_passage():
    output = "Gift cards can be refunded. The restocking fee is 15%. Members get free umbrellas."
    assert [(claim.verdict, claim.passage) for claim in faithful(JUDGE, output).claims] == [
        ("contradicted", "Gift cards cannot be refunded."),
        ("supported", "The restocking fee is 15%."),
        ("unverifiable", None),
    ]


@pytest.mark.parametrize("key", ["Zq8XwPLm3RtYv", "sk-Zq8Xw_-PLm3RtYv.Next9" + "aB3" * 20])
def test_a_key_is_named_whole_so_that_it_can_be_redacted(key):
    saved = faithful(JUDGE, f"Use {key} now.").model_dump_json()
    assert key in saved
    assert "zq" not in saved.replace(key, "").lower()


def test_a_name_with_a_number_may_come_from_the_input():
    output = "On Windows 10, gift cards cannot be refunded."
    assert faithful(JUDGE, output, asked="Refunds on windows 10?").passed
    assert not faithful(JUDGE, output, asked="Refunds on windows 11?").passed


def test_answers_cached_under_older_rules_are_not_used():
    state, question = {"input": "?"}, Correctness().question
    assert JUDGE.cache_key(state, question) != Judge.cache_key(JUDGE, state, question)


def test_a_clash_is_contradicted_and_an_addition_unverifiable():
    assert "contradicted: " in faithful(JUDGE, "The restocking fee is 20%.").explanation
    assert "unverifiable: " in faithful(JUDGE, "Members get free umbrellas.").explanation


def test_the_probability_falls_with_each_word_not_found():
    outputs = ["restocking fee", "hefty restocking fee", "hefty restocking levy", "hefty levy"]
    scores = [faithful(JUDGE, output) for output in outputs]
    assert [round(score.probabilities["supported"], 2) for score in scores] == [
        0.99,
        0.67,
        0.33,
        0.01,
    ]
    assert [score.status for score in scores] == ["pass", "unsure", "fail", "fail"]


def test_a_claim_may_join_two_sentences():
    output = "Returns are accepted within 30 days and the restocking fee is 15%."
    assert faithful(JUDGE, output).passed


def test_the_input_lends_its_ids_but_not_its_amounts():
    asked = "Can I get $500 back for order Z-77?"
    assert faithful(JUDGE, "Order Z-77: gift cards cannot be refunded.", asked=asked).passed
    assert not faithful(JUDGE, "Refunds of $500 go to the original method.", asked=asked).passed


@pytest.mark.parametrize("output", ["Yes.", "No.", "The context does not mention umbrellas."])
def test_an_output_with_nothing_to_look_up_is_unsure(output):
    assert faithful(JUDGE, output).status == "unsure"
    assert faithful(JUDGE, f"{output} The restocking fee is 15%.").passed


@pytest.mark.parametrize(
    "output",
    [
        "I'm glad we doubled your credit.",
        "I know shipping costs nothing.",
        "I love that umbrellas come free.",
        "Sorry for the 90 day delay.",
        "The context does not say, but umbrellas come free.",
    ],
)
def test_a_claim_cannot_hide_in_a_courtesy(output):
    assert not faithful(JUDGE, f"The restocking fee is 15%. {output}").passed


def test_every_statement_of_the_expected_answer_is_needed():
    expected = "Your parcel left our Leeds warehouse this morning. Tracking follows."
    score = correct(JUDGE, "Where?", expected, "Your parcel left our Leeds warehouse this morning.")
    assert score.status == "fail"
    assert 'expected "Tracking follows."' in score.explanation


def test_all_of_a_long_text_is_read():
    text = buried("The night shift starts at 22 hours.")
    assert faithful(JUDGE, "The night shift starts at 22 hours.", [text]).passed
    assert not faithful(JUDGE, "The night shift starts at 23 hours.", [text]).passed
    assert correct(JUDGE, "Which shift?", "night", text).passed


@pytest.mark.parametrize("unit", ["a", "1", "1,", "1.", "a-", " ", "not ", "字", "yes, ", "a1, "])
def test_a_large_repetitive_text_gets_a_verdict(unit):
    text = f"{unit * (20_000 // len(unit))} end"
    assert faithful(JUDGE, text.replace(".", ";"), [text]).status in ("pass", "unsure", "fail")


@given(st.text(), st.text(), st.text())
def test_any_text_gets_a_verdict(asked, source, output):
    assert faithful(JUDGE, output, [source + "x"], asked).status != "error"
    assert correct(JUDGE, asked, source + "x", output).status != "error"


def test_it_is_known_to_cost_nothing():
    state = {"input": "?", "output": "a", "expected_output": "a"}
    assert asyncio.run(JUDGE.answer(state, {"q": Correctness().question})).usage.cost == 0


@pytest.mark.parametrize("judge", [JUDGE, LocalJudge()], ids=repr)
@pytest.mark.parametrize("scorer", [Relevancy(), ask("Is it polite?")], ids=["relevancy", "ask"])
def test_keyless_judges_refuse_other_questions(judge, scorer):
    with pytest.raises(ConfigError, match="only faithfulness and correctness"):
        scorer.check_judge(judge)


def test_local_judge_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setattr(local, "find_spec", lambda package: None)
    with pytest.raises(ConfigError, match=r"needs torch.*evalflow\[local\]"):
        LocalJudge().prepare()
