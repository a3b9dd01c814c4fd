import pytest

from evalflow.core.case import Case
from evalflow.core.experiment import Experiment
from evalflow.store.upgrade import with_current_spelling


def baseline(*names):
    return Experiment(
        name="e",
        cases={name: {"s": {"pass": True, "value": 1}} for name in names},
        skipped={name: ["t"] for name in names},
        fingerprints={"cases": dict.fromkeys(names, "old")},
    )


@pytest.mark.parametrize(
    ("stored", "case"),
    [
        # As JSON.stringify writes these inputs.
        ('{"a":1}', Case(input={"a": 1.0})),
        ('{"1":0,"2":0,"b":[1e-7,0.00001]}', Case(input={"b": [1e-7, 1e-5], "2": 0, "1": -0.0})),
        ("10000000000000000", Case(input=1e16)),
        # As evalflow used to write these names.
        (" a ", Case(input=1, name="a")),
        ("7.0", Case(input=1, name=7.0)),
    ],
)
def test_another_spelling_is_the_same_case(stored, case):
    matched = with_current_spelling(baseline(stored, "other"), [case.name, "other"])
    assert list(matched.cases) == list(matched.skipped) == [case.name, "other"]
    assert matched.fingerprints.cases == {"other": "old"}


@pytest.mark.parametrize(
    ("stored", "current"),
    [
        (["1.10"], ["1.1"]),
        (["a"], ["A"]),
        (['{"a":"1"}'], ['{"a":1}']),
        (["9007199254740993"], ["9007199254740992"]),
        (["7", "gone"], ["7", "7.0"]),
        ([" a", "a "], ["a"]),
    ],
)
def test_other_cases_are_not_confused(stored, current):
    assert with_current_spelling(baseline(*stored), current) == baseline(*stored)
