from benchmarks.refusals import table
from tests.support.data import ROOT


def test_the_manual_shows_the_measured_rates():
    assert "\n".join(table()) in (ROOT / "docs/reference/benchmarks.md").read_text()
