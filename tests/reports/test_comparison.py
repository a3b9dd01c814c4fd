import json
from pathlib import Path

import pytest

from evalflow import Comparison, Reply, Usage, metrics
from evalflow.studies.compare.plot import plot
from tests.reports.test_hostile import Parsed, outline
from tests.support.reports import CONTROLS, HOSTILE, MARKUP

STORED = Path(__file__).with_name("comparison.json").read_text()


def stored(**changes):
    return Comparison.model_validate(json.loads(STORED) | changes)


def with_text(text):
    """The stored comparison, with `text` in every name, input, output and reason."""
    quoted = json.dumps(text)[1:-1]
    return Comparison.model_validate_json(STORED.replace("TEXT", quoted))


@pytest.mark.parametrize("form", [Comparison.text, Comparison.markdown, Comparison.html])
def test_every_format_has_the_answer_and_no_control_character(form):
    shown = form(stored())
    for part in ("No variant beat every other", "more cases would decide it", "$0.2400", "95.8%"):
        assert part in shown
    assert not set(form(with_text(HOSTILE))) & set(CONTROLS)


def test_text_stays_text():
    plain, hostile = with_text("some quite plain words"), with_text(MARKUP)
    page = Parsed(hostile.html())
    assert page.elements == Parsed(plain.html()).elements
    assert MARKUP in page.text
    blocks, inline, bare = outline(hostile.markdown())
    assert (blocks, inline) == (outline(plain.markdown())[0], {"text", "code_inline"})
    assert not any(sign in bare for sign in ("@", "<", "://", "#12", "$"))


def test_the_page_fetches_nothing():
    page = stored().html()
    assert "default-src 'none'" in page
    assert not [e for e in Parsed(page).elements if e[0] == "script" or "src" in e]


def test_the_plot_has_better_higher_and_dearer_further_right():
    drawn = plot(stored().variants)
    markers = {marker.name.split()[-1]: marker for marker in drawn.markers}
    good, fair, poor = markers["good"], markers["fair"], markers["poor"]
    assert drawn.across == "cost of 1,000 attempts"
    assert good.top < good.y < fair.y < poor.y < poor.bottom
    assert poor.x < fair.x < good.x


def test_without_costs_the_plot_shows_time_and_hides_no_marker(evaluate, runner):
    variants = {"a": lambda text: Reply(text, usage=Usage(cost=1)), "b": str}
    comparison = runner.compare(evaluate(metrics={"m": metrics.accuracy()}), variants)
    assert plot(comparison.variants).across == "p95 latency"
    twins = dict.fromkeys("abc", comparison.variants["a"])
    markers = plot(twins).markers
    assert len({marker.x for marker in markers}) == 3


def test_a_large_comparison_fits_in_a_comment_and_a_page():
    one = with_text("京" * 4_000)
    large = one.model_copy(update={"differing": one.differing * 500, "pairs": one.pairs * 300})
    assert len(large.markdown().encode()) < 65_536
    assert len(large.html().encode()) < 10_000_000
