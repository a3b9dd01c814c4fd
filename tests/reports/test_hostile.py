"""Whatever users, subjects and judges write stays text, in every format."""

import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evalflow.reports import EvalFailure, Report, print_case, print_diff, print_history
from tests.support.reports import (
    CONTROLS,
    HOSTILE,
    MARKUP,
    Terminal,
    fail,
    hostile,
    printed,
    report_of,
    tried,
)

FORMS = {
    "summary": Report.text,
    "markdown": Report.markdown,
    "html": Report.html,
    "junit": Report.junit,
    "exception": lambda report: str(EvalFailure(report)),
    "case": lambda report: "".join(printed(print_case, report, c.name) for c in report.cases),
    "diff": lambda report: printed(print_diff, hostile(report.name, passes=True), report),
    "history": lambda report: printed(print_history, report.name, report.trend),
}
# Each by itself as well, because long texts are cut before their end.
FRAGMENTS = [
    *filter(None, re.split("[ \n]", MARKUP)),
    "``",
    "\\",
    "a\n\n# b",
    "1. a",
    "> a",
    "&lt;",
]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, *(name for name, _ in attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("text", [HOSTILE, f"a{CONTROLS}z", f"a{CONTROLS[1:]}z"], ids=range(3))
def test_control_characters_are_spelt_out(form, text):
    shown = form(hostile(text))
    assert not set(shown) & set(CONTROLS)
    assert text is HOSTILE or r"\u202e" in shown


@pytest.mark.parametrize("name", ["summary", "exception", "case", "diff", "history"])
def test_terminal_markup_is_not_read(name):
    text = "[bold]a[/] [/oops] :tada: {{7*7}}"
    assert text in FORMS[name](hostile(text))


@pytest.mark.parametrize("name", ["summary", "exception", "case", "diff", "history"])
@pytest.mark.parametrize("command", ["::error::x", "##[error]x", "##vso[task.complete]x"])
def test_no_line_is_a_command_to_a_ci_runner(name, command):
    for text in command, f"a\n \t{command}":
        lines = FORMS[name](hostile(text)).splitlines()
        assert any(command[-6:] in line for line in lines)
        assert not [line for line in lines if re.search(r"^\s*::|##\w*\[", line)]


def test_wrapping_puts_no_ci_command_at_the_start_of_a_line(terminal_settings):
    report, screen = hostile("::error::x " * 30), Terminal()
    print_case(report, report.cases[0].name, screen)
    starts = {line.lstrip()[:2] for line in screen.lines()}
    assert "\\:" in starts and "::" not in starts


@pytest.mark.parametrize("name", ["##[error]it's", "a\n##vso[b]"])
def test_a_command_to_copy_still_names_a_case_that_looks_like_a_ci_command(name):
    flag = report_of([tried(name, ok=fail("no"))]).text().partition("flows/refund.py")[2]
    assert (
        subprocess.check_output(["bash", "-c", f"printf %s {flag}"], text=True) == f"--case{name}"
    )


def test_html_has_the_same_elements_whatever_the_text():
    plain, page = Parsed(hostile("some plain words").html()), Parsed(hostile().html())
    link = ("a", "href", "target", "rel")  # a web address in metadata
    assert set(page.elements) - set(plain.elements) <= {("ins",), ("del",), link}
    assert MARKUP in page.text


def test_a_notebook_gets_the_page_in_one_sandboxed_frame():
    frame = Parsed(hostile()._repr_html_())
    assert frame.elements == [("iframe", "sandbox", "width", "height", "srcdoc")]


def test_junit_parses_and_keeps_the_text():
    failure = ElementTree.fromstring(hostile().junit().encode()).find(".//failure")
    assert MARKUP in failure.text


def test_json_keeps_the_text_exactly():
    assert Report.model_validate_json(hostile().to_json()).cases[0].input == HOSTILE


def outline(markdown):
    """The blocks of a document, the kinds of inline token in it, and the text outside code."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    inline = [token for block in blocks for token in block.children or ()]
    kinds = " ".join(token.type for token in inline)
    assert kinds.count("strong_open") == kinds.count("strong_open text strong_close")
    bare = " ".join(token.content for token in inline if token.type == "text")
    return [block.type for block in blocks], {token.type for token in inline}, bare


PLAIN_BLOCKS = outline(hostile("plain").markdown())[0]


def assert_stays_text_in_markdown(text):
    report = hostile(f"{text}!")
    blocks, inline, bare = outline(report.markdown())
    assert blocks == PLAIN_BLOCKS
    assert inline <= {"text", "code_inline", "strong_open", "strong_close"}
    # GitHub makes links, mentions, emoji and maths from plain text. Stray stars are broken bold.
    assert not re.search(r"[@#$*<&\\]|://|www\.|:\w+:", bare)


@pytest.mark.parametrize("text", [*FRAGMENTS, MARKUP], ids=range(len(FRAGMENTS) + 1))
def test_markdown_has_the_same_outline_whatever_the_text(text):
    assert_stays_text_in_markdown(text)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*FRAGMENTS, *" \n`|\\*"]), max_size=6).map("".join))
def test_markdown_holds_for_mixtures(text):
    assert_stays_text_in_markdown(text)


def test_a_pipe_in_a_scorers_name_stays_in_its_cell():
    table = MarkdownIt("commonmark").enable("table").render(hostile("a|b").markdown())
    assert "<code>a|b</code></td>" in table
