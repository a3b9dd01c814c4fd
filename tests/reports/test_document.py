"""Any document can be drawn in any format, within that format's limits."""

import pytest

from evalflow.reports.diff import diff_document
from evalflow.reports.document import (
    Column,
    Document,
    Fact,
    Item,
    Items,
    Paragraph,
    Section,
    Span,
    Table,
    name,
)
from evalflow.reports.history import history_document
from evalflow.reports.html import html
from evalflow.reports.markdown import markdown
from evalflow.reports.terminal import as_plain_text
from evalflow.studies.audit import Audit, StandIn, audit_document
from tests.reports.test_hostile import FRAGMENTS, Parsed, outline
from tests.support import reports
from tests.support.reports import CONTROLS, HOSTILE, MARKUP

EVERY_FORM = pytest.mark.parametrize("draw", [as_plain_text, markdown, html])


def filled_with(text):
    """A document with `text(place)` in each place that holds text."""
    item = Item(text("item"), text("said"), [text("tag")], [text("detail")], [text("excerpt")])
    kinds = [Span(text(kind), kind) for kind in ("name", "code", "changed")]
    table = Table([1], [Column(text("column"), lambda _: text("cell"))])
    blocks = [Paragraph(text("paragraph")), Paragraph(kinds), Items.of([item]), table]
    return Document(
        text("title"),
        name(text("verdict")),
        lead=[text("lead")],
        caveats=[text("caveat")],
        problems=[text("problem")],
        warnings=[text("warning")],
        sections=[Section(text("section"), blocks)],
        facts=[Fact("Fact", text("fact")), Fact("Run", Span(text("command"), "command"), key=True)],
        facts_title="Facts",
    )


@EVERY_FORM
def test_every_part_is_drawn(draw):
    places = []
    shown = draw(filled_with(lambda place: places.append(place) or f"my{place}"))
    assert [place for place in places if f"my{place}" not in shown] == []


@EVERY_FORM
def test_control_characters_are_spelt_out_wherever_they_are(draw):
    assert not set(draw(filled_with(lambda _: HOSTILE))) & set(CONTROLS)


@pytest.mark.parametrize("text", [*FRAGMENTS, MARKUP, "1) a", "- a", "::a"], ids=lambda _: "")
def test_no_text_changes_the_structure(text):
    plain, hostile = filled_with(lambda _: "plain"), filled_with(lambda _: text)
    blocks, inline, _ = outline(markdown(hostile))
    assert (blocks, inline) == (outline(markdown(plain))[0], {"text", "code_inline"})
    assert Parsed(html(hostile)).elements == Parsed(html(plain)).elements
    assert not [row for row in markdown(hostile).splitlines() if row.lstrip().startswith("::")]


@EVERY_FORM
def test_a_long_list_is_counted_and_not_laid_out(draw):
    asked = []
    items = Items(range(100_000), lambda row: asked.append(row) or Item(f"row {row}"))
    shown = draw(Document("many", sections=[Section("Rows", [items])]))
    assert len(asked) <= 50
    assert f"{100_000 - len(asked):,} more" in shown


@EVERY_FORM
def test_what_is_empty_or_hidden_is_left_out(draw):
    table = Table([1], [Column("seen", str), Column("Unwanted", str, shown=False)])
    sections = [Section("Unwanted", [Items([], Item)]), Section("Wanted", [table])]
    shown = draw(Document("few", sections=sections, facts=[Fact("Unwanted", None)]))
    assert "Wanted" in shown and "Unwanted" not in shown


def test_markdown_fits_a_comment_with_any_number_of_long_sections_and_keeps_each():
    items = Items(range(50), lambda _: Item("京" * 200))
    shown = markdown(Document("big", sections=[Section("Part", [items])] * 30))
    assert len(shown.encode()) < 65_000
    assert shown.count("### Part\n\n- 京") == shown.count("more left out") == 30


@pytest.mark.parametrize("draw", [markdown, html])
def test_a_diff_a_history_and_an_audit_can_be_drawn_beyond_the_terminal(draw):
    old, new = reports.passing(), reports.failing()
    audit = Audit(name="a", cases=12, stand_ins={"echo": StandIn.of(old)}, never_missed=["tone"])
    assert "in two payments" in draw(diff_document(old, new))
    assert "last green" in draw(history_document("a", new.trend))
    assert "11 of 12" in draw(audit_document(audit))
