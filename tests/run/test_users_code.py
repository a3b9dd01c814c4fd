import pytest

from evalflow import ConfigError
from evalflow.run.loader import load_evaluation


@pytest.mark.parametrize(
    ("outcome", "status"), [(pytest.skip, "skip"), (pytest.fail, "fail"), (pytest.xfail, "fail")]
)
def test_a_scorer_may_end_as_a_test_does(evaluate, runner, outcome, status):
    async def later(_):
        outcome("too long")

    scorers = {"sync": lambda _: outcome("too long"), "async": later, "any": lambda _: True}
    scores = runner(evaluate([{"input": "a"}], subject=str, scorers=scorers)).cases[0].scores
    for name in ("sync", "async"):
        assert (scores[name].status, scores[name].explanation) == (status, "too long")


@pytest.mark.parametrize(
    "line",
    [
        "json.loads('{')",
        "pathlib.Path('absent.txt').read_text()",
        "os.environ['EVALFLOW_ABSENT']",
        "evalflow.Step(name=[])",
        "exec('1 / 0')",
        "def broken(:",
    ],
)
def test_an_error_on_import_names_the_users_line(tmp_path, monkeypatch, line):
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / f"suite_{abs(hash(line))}.py"
    file.write_text(f"import json, os, pathlib, evalflow\n{line}\n")
    with pytest.raises(ConfigError, match=f"{file.name}, line 2"):
        load_evaluation(str(file))
