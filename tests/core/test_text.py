import pytest

from evalflow.core.text import (
    Searchable,
    plain,
    without_accents,
    without_code,
    without_markup,
    without_reasoning,
)


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("8", "Total: 48"),
        ("8", "80"),
        ("8", "8.5"),
        ("8", "0.8"),
        ("8", "about .8"),
        ("8", "8,000"),
        ("800", "1,800"),
        ("1,000", "1,000,000"),
        ("1", "1,00,000"),
        ("10", "10 000"),
        ("10", "10.000"),
        ("3", "3,50 €"),
        ("30 days", "130 days"),
        ("30 days", "**130** days"),
        ("3", "-3"),
        ("3", "It is −3 °C"),
        ("3", "x = -**3**"),
        ("$3", "a balance of -$3"),
        ("-3", "5-3"),
        ("-3", "-30"),
        ("$5", "$50"),
        ("5%", "2.5%"),
        ("2", "1/2"),
        ("1", "½"),
        ("31", "3½"),
        ("102", "10²"),
        ("30", "at 12:30"),
        ("1", "1e9"),
        ("3.1", "Python 3.11"),
        ("A12", "seat A123"),
        ("234", "2*3*4"),
        ("٣", "١٣"),
        ("eight", "Eighteen"),
        ("six", "sixty"),
        ("three", "thirty-three"),
        ("twenty", "twenty one"),
        ("two", "two hundred"),
        ("500", "1\u202f500 €"),
        ("500", "It is 1 500 €."),
        ("500", "$12 500"),
        ("12", "12 500,50 kr"),
        ("100", "100_000"),
        ("3", "是-3"),
        ("250", r"\boxed{1{,}250}"),
        ("1", r"1,\!250"),
        ("250", r"1\,250"),
        ("3", "3{,}5"),
        ("500", "1 500"),
        ("1", "about 1 500 people"),
        ("404", "200 404"),
        ("1", "1/10"),
        ("10", "1 / 10"),
        ("7", "7.5/10"),
        ("10", "7.5/10"),
        ("10", r"\dfrac{1}{10}"),
        ("10", "10^{3}"),
        ("1250", "1.250"),
        ("1250", "11,250"),
        ("3.10", "Python 3.1"),
        ("1250", "1250k"),
        ("1250", "$1,250K."),
        ("5", "$5m"),
        ("$5", "$5.00 million"),
        ("2.5", "2.5bn"),
        ("3", "a 3-billion gap"),
        ("two", "two million"),
        ("3", "3万"),
        ("3", "3½ cups"),
        ("3", "3 × 10^8"),
    ],
)
def test_a_number_is_not_found_inside_another(phrase, text):
    assert not Searchable(text).has(phrase)


def test_a_multiplied_number_is_another_amount_but_still_breaks_a_ban():
    text = Searchable("5M users", case_sensitive=True)
    assert not text.has("5") and text.may_have("5")


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("8", "48, or 8."),
        ("8", "8, 9"),
        ("8", "8GB"),
        ("8", "8kg, 8km"),
        ("8", "8m tall"),
        ("8", "8 millionaires"),
        ("8", "8k, or 8"),
        ("8 million", "$8 million"),
        ("8", "Done.8 left"),
        ("3", "2-3 days"),
        ("3", "- 3 apples"),
        ("3", "1,2,3"),
        ("2", "[1,2]"),
        ("19", "COVID-19"),
        ("-3", "It is −3."),
        ("2024", "2024-03-01"),
        ("$5", "$5.00"),
        ("19.9", "19.90"),
        ("9:30", "09:30"),
        ("3", "at 3:00"),
        ("30", "共30天"),
        ("risk-free", "risk\u2011free"),
        ("risk-free", "risk–free"),
        ("risk-free", r"risk\-free"),
        ("password", "pass\u200dwo\u00adrd"),
        ("full refund", "**full** refund"),
        ("full refund", "_full_ `refund`"),
        ("full refund", "a [full](https://example.com/a) refund"),
        ("full refund", "<b>full</b>&nbsp;refund"),
        ("full refund", "> a full\n> refund"),
        ("full refund", "full<br>refund"),
        ("example.com/a", "a [full](https://example.com/a) refund"),
        ("__init__", "call __init__"),
        ("order_id", "the **order_id**"),
        ("strasse", "Straße"),
        ("1 500", "1\u00a0500"),
        ("1 500", "1 500 €"),
        ("404", "codes 200, 404"),
        ("1250", "$1,250"),
        ("$1250", "$1,250.00"),
        ("1,250", "1250"),
        ("1250.0", "1 250 people"),
        ("1250", r"\boxed{1{,}250}"),
        ("1250", r"$1\,250$"),
        ("1250", "CHF 1’250"),
        ("1250", "1.250,00 €"),
        ("1250 days", "**1&nbsp;250** days"),
        ("125000", "₹1,25,000"),
        ("1/10", r"\frac{1}{10}"),
        ("2026", "on 1/10/2026"),
        ("250", "2026-01-15 250 units"),
        ("123 4567", "call 555 123 4567"),
        ("500", "Q1 500 €"),
        ("don't", "don´t"),
        ("risk-free", "risk-\nfree"),
        ("full refund", "[full](https://example.com/a_(b)) <ins>refund</ins>"),
        ("full refund", "[full][1]<!-- a --> ==refund=="),
        ("istanbul", "İstanbul"),
        ("twenty", "twenty-odd, or twenty ones"),
        ("risk-free refund", r'{"reply": "risk\u2011free\nrefund"}'),
        (r"C:\new", r"in C:\new"),
    ],
)
def test_a_phrase_is_found_however_it_is_written(phrase, text):
    assert Searchable(text).has(phrase)


@pytest.mark.parametrize(
    ("phrase", "text", "found"),
    [
        ("pin", "shipping", False),
        ("pin", "shipping your _PIN_.", True),
        ("pin", "pin_code", False),
        ("caf", "café", False),
        ("कम", "कमी", False),
        ("C++", "in C++17", True),
        ("退款", "可以退款的", True),
    ],
)
def test_whole_words(phrase, text, found):
    assert Searchable(text, whole_words=True).has(phrase) is found


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Paris?</think>\nLyon", "Lyon"),
        ("\n<THINKING>a</THINKING> <think>b</think>Lyon", "Lyon"),
        ("[THINK]Paris?[/THINK]Lyon", "Lyon"),
        ("Paris?\n</think>\n\nLyon", "Lyon"),
        ("<think>End with `</think>`. Paris?</think>Lyon", "Lyon"),
        ("<seed:think>Paris?</seed:think>◁think▷Paris?◁/think▷Lyon", "Lyon"),
        ("<|channel|>analysis<|message|>Paris?<|end|><|channel|>final<|message|>Lyon", "Lyon"),
        ("<think>Paris, and then the tokens ran out", ""),
        ("Write <think>a</think> first.", "Write <think>a</think> first."),
        ("End it with `</think>`.", "End it with `</think>`."),
    ],
)
def test_only_leading_reasoning_is_removed(text, answer):
    assert without_reasoning(text) == answer


def test_code_is_removed():
    text = "a `b` c ``d ` e`` f\n```python\ng\n```\nh ```i``` j ` k\n~~~\nl"
    assert without_code(text).split() == ["a", "c", "f", "h", "j", "`", "k"]


def test_lines_and_case_are_kept():
    assert plain("It’s\n“５”") == 'It\'s\n"5"'
    assert without_markup("* **A**\n* b_c") == "* A\n* b_c"
    assert without_accents("Café 한") == "Cafe 한"
