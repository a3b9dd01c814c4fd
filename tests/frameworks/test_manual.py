"""The examples in docs/reference/frameworks.md, as whole evaluations."""

import re

import pytest

from tests.support.data import ROOT

PAGE = (ROOT / "docs/reference/frameworks.md").read_text().partition("\n## MCP\n")[0]
SHARED, *EXAMPLES = re.findall(r"^```py(?:thon)?\n(.*?)^```$", PAGE, re.S | re.M)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda code: code.split()[1])
def test_each_example_gives_verdicts_and_cost(example, runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The scripted model takes its orders from the input.
    shared = SHARED.replace("Refund order A1.", "refund:A1").replace("What can you do?", "refund:B")
    exec(shared + example, names := {"__name__": "example"})
    right, wrong = runner(names["evaluation"]).cases
    assert right.passed
    assert right.attempts[0].usage.cost > 0
    assert wrong.scores["calls"].explanation == 'extra call refund(order="B")'
