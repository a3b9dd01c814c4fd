import pytest

from flows import patterns
from tests.support.model_servers import AnthropicServer, Fault, Good

RIGHT, WRONG = patterns.ROWS[:2]


@pytest.fixture
def compare(prefect_server, monkeypatch, tmp_path, capsys):
    """The exit code and each pattern's line, on one good row and one bad one."""
    monkeypatch.setattr(patterns, "ROWS", [RIGHT, WRONG])

    def run(judge, *script):
        with AnthropicServer(*script) as server:
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            code = patterns.compare(judge, tmp_path)
        lines = [line.split() for line in capsys.readouterr().out.splitlines() if line]
        return code, {first: " ".join(rest) for first, *rest in lines if first in patterns.LABELS}

    return run


def knowing(state, asked):
    good = state["output"] == RIGHT.output
    return ("C" if good else "D") if "E" in asked.options else float(good)


def test_a_judge_that_knows_agrees_on_every_pattern(compare):
    lines = dict.fromkeys(patterns.LABELS, "2 of 2 1 of 2")
    assert compare("claude", Good(knowing)) == (0, lines)


def test_errors_earn_nothing(compare):
    code, lines = compare("claude", Fault(400))
    assert code == 3
    assert lines["factuality"] == lines["helpfulness"] == "0 of 2 1 of 2 2 error"


def test_the_keyless_judge_skips_what_it_cannot_answer(compare):
    code, lines = compare("overlap")
    skipped = [pattern for pattern, line in lines.items() if line.startswith("skipped")]
    assert (code, skipped) == (0, ["factuality", "helpfulness"])
    assert lines["keywords"] == "2 of 2 1 of 2"
