from typing import Any, Literal

from evalflow import Claim, Score, Turn
from evalflow.core.attempt import AttemptResult
from evalflow.core.case import Case
from evalflow.core.encoder import LARGEST_STEPS, LONGEST_TEXT, MOST_STEPS, Encoder, restore
from evalflow.core.record import Name, Record
from evalflow.core.secrets import Redactor
from evalflow.core.step import Step

CASE = Case(input="hi")


def stored(steps):
    return Encoder(Redactor()).attempt(AttemptResult(output="done", steps=steps))


def is_whole(result):
    return restore(result, CASE)[1] and not result.altered


def test_the_longest_values_are_cut_to_fit_and_the_attempt_is_no_longer_whole():
    outputs = ["x " * 50_000, {"rows": ["y " * 500] * 100}] * 25
    result = stored([Step(name="read", args={"n": n}, output=o) for n, o in enumerate(outputs)])
    assert 0.9 < len(result.model_dump_json()) / LARGEST_STEPS < 1.1
    assert [step.args for step in result.steps] == [{"n": n} for n in range(50)]
    assert all("[cut: " in step.output for step in result.steps)
    assert not is_whole(result)


def test_steps_past_the_limit_are_replaced_by_a_note():
    result = stored([Step(name="look")] * MOST_STEPS + [Step(name="refund")])
    assert result.steps[-1].name == "… [cut: 5,001 steps in all]"
    assert not is_whole(result)


def test_steps_within_the_limits_are_stored_whole():
    steps = [Step(name="read", output="x " * 50_000)] * 19
    result = stored(steps)
    assert result.steps == steps
    assert is_whole(result)


SECRET = "hunter2-key"


def test_a_new_field_is_redacted_whatever_its_type_unless_it_is_a_name():
    class Note(Record):
        text: str

    class Result(AttemptResult):
        text: str | None
        nested: dict[str, list[Note | None]]
        either: int | str
        anything: Any
        kind: Literal["hunter2-key"]
        id: Name

    given = Result(
        text=SECRET,
        nested={SECRET: [Note(text=SECRET), None]},
        either=SECRET,
        anything={SECRET: Note(text=SECRET)},
        kind=SECRET,
        id=SECRET,
    )
    encoded = Encoder(Redactor([SECRET])).record(given)
    assert (encoded.kind, encoded.id) == (SECRET, SECRET)
    rest = encoded.model_dump_json(exclude={"kind", "id"})
    assert (rest.count(SECRET), rest.count("[redacted]")) == (0, 6)


def test_a_secret_in_an_error_leaves_the_output_fit_to_score():
    result = Encoder(Redactor([SECRET])).attempt(AttemptResult(output="done", warnings=[SECRET]))
    assert result.warnings == ["[redacted]"]
    assert is_whole(result)


def test_encoding_twice_changes_nothing_more():
    encoder = Encoder(Redactor([SECRET, "REDACTED"]))  # a placeholder for a key
    long = f"{SECRET} ".ljust(LONGEST_TEXT + 1, "x")
    claim = Claim(text=long, verdict="supported")
    once = encoder.attempt(
        AttemptResult(
            output=[long] * 6,
            error=long,
            steps=[Step(name="read", output=long)] * 20 + [Step(name="look")] * MOST_STEPS,
            turns=[Turn("agent", long)],
            scores={"true": Score(passed=False, explanation=long, claims=[claim])},
        )
    )
    assert once.error.endswith("… [cut: 200,001 characters in all]")
    assert encoder.record(once) == once
