import pytest

from tests.support import reports


def test_it_leads_with_what_broke():
    markdown = reports.failing().markdown()
    headings = [line for line in markdown.splitlines() if line.startswith("#")]
    assert headings[0] == "## ❌ Failed: `refund-agent`"
    assert headings[1:3] == ["### 3 failures have 3 causes", "### What failed"]
    assert '`tools` **broke**: extra call `refund(order_id="A-1040", amount=42.5)`' in markdown
    assert "| ❌ `tools` | 10 | 1 | 1 | 0.88 | 2 / any | 2 / 0 |" in markdown
    assert "```\nevalflow run flows/refund.py --case 'charged twice'\n```" in markdown


def test_evidence_that_scorers_share_stands_once():
    markdown = reports.failing().markdown()
    assert "evidence for `reply`, `tools`: passed 0 of 4 now, 8 of 8 in green runs" in markdown
    assert markdown.count("passed 0 of 4 now") == 1


@pytest.mark.parametrize("text", ["word " * 999, "`" * 999, "😀 a " * 999], ids=range(3))
def test_it_fits_a_comment_and_says_what_it_left_out(text):
    for report in reports.huge(200, text=text), reports.huge(3, text=text, scorers=400):
        markdown = report.markdown()
        assert len(markdown.encode()) < 65_000
        assert "more left out here" in markdown
    assert len(reports.hostile(text * 30).markdown().encode()) < 65_000


def test_only_a_web_address_becomes_the_link_to_prefect():
    def with_url(url):
        return reports.report_of([], url=url).markdown()

    assert "(http://127.0.0.1:4200/runs/1)" in with_url("http://127.0.0.1:4200/runs/1")
    assert "](" not in with_url("javascript:alert(1)")
