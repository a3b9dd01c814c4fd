import pickle

import pytest

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.step import Step


def test_natural_forms_are_accepted():
    case = Case(
        input="q",
        name=7,
        context="a|b",
        tags={"b", "a"},
        relevant_refs=[1, "x"],
        must=None,
        must_mention=19.5,
        expected_steps="refund",
        steps={"name": "look"},
    )
    assert (case.name, case.context, case.tags, case.must) == ("7", ["a|b"], ["a", "b"], [])
    assert (case.relevant_refs, case.must_mention) == (["1", "x"], ["19.5"])
    assert (case.expected_steps, case.steps) == ([Step(name="refund")], [Step(name="look")])


@pytest.mark.parametrize(
    ("given", "name"),
    [("Hi", "Hi"), ({"a": [1, "é"]}, '{"a":[1,"é"]}'), (None, "null"), ("", "''")],
)
def test_the_name_defaults_to_the_input(given, name):
    assert Case(input=given).name == name


def test_absent_differs_from_none_also_after_pickling():
    absent, none = pickle.loads(pickle.dumps([Case(input=1), Case(input=1, expected_output=None)]))
    assert not absent.has("expected_output")
    assert none.has("expected_output")
    assert Case(input=1, expect_refusal=False).has("expect_refusal")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"expected": 1}, "Write `expected_output`"),
        ({"must_mentions": ["a"]}, "Did you mean 'must_mention'?"),
        ({"tags": ["a", None]}, "`tags[1]` should be text, but is null."),
        ({"must_mention": [" "]}, "`must_mention[0]` should not be blank"),
        ({"must_not_mention": "cash, gold"}, '["cash, gold"] or ["cash","gold"]'),
        ({"expect_refusal": "maybe"}, '`expect_refusal` should be true or false, but is "maybe".'),
        ({"labels": {"ok": 0.7}}, "`labels.ok` should be"),
        ({"attempt": -1}, "`attempt` should be greater than or equal to 0"),
        ({"expected_steps": [{"name": "a", "arg": {}}]}, "[0]` has no field 'arg'. Did you mean"),
        ({"expected_steps": [{"args": {}}]}, "`expected_steps[0].name` is missing."),
    ],
)
def test_a_wrong_field_is_explained(fields, message):
    with pytest.raises(ConfigError) as caught:
        Case(input="q", **fields)
    assert message in str(caught.value)


def test_input_is_required():
    with pytest.raises(ConfigError, match="`input` is missing"):
        Case(name="a")
