"""Whether the output says, or keeps from saying, given words."""

from collections.abc import Callable, Iterable

from evalflow.model.attempt import Attempt
from evalflow.model.errors import ConfigError
from evalflow.model.score import Score
from evalflow.model.values import preview
from evalflow.scorers.arguments import flag, share, texts
from evalflow.scorers.check import CannotTell, Check, required, some, verdict
from evalflow.scorers.reading import found_in, normalized, output_text

WordsOf = Callable[[Attempt], str | Iterable[str]]
Words = str | Iterable[str] | WordsOf


def includes() -> Check:
    """The output contains `expected_output`, after NFKC, trimming and collapsing white space."""

    def score(attempt: Attempt) -> Score:
        expected, output = required(attempt, "expected_output"), attempt.output
        if isinstance(expected, str) and not normalized(expected):
            return Score.error("the expected output is blank, which any output would include")
        for side, value in (("output", output), ("expected output", expected)):
            if not isinstance(value, str):
                return verdict(f"the {side} is not text: {preview(value)}")
        if normalized(expected) in normalized(output):
            return Score(passed=True)
        return verdict(f"{preview(expected)} is not in {preview(output)}")

    return Check("includes", (), score, needs=("expected_output",))


def mentions(words: Words, at_least: float = 1.0, case_sensitive: bool = False) -> Check:
    """All of the words appear, or the share `at_least` of them. The value is the share found."""
    given = words if callable(words) else texts(words, "mentions(words)")
    share(at_least, "mentions(at_least=)")
    flag(case_sensitive, "mentions(case_sensitive=)")

    def score(attempt: Attempt) -> Score:
        return _mentioned(attempt, _words(given, attempt), at_least, case_sensitive)

    return Check("mentions", (given, float(at_least), case_sensitive), score)


def avoids(words: Words, case_sensitive: bool = False) -> Check:
    """None of the words appears. The value is the share avoided."""
    given = words if callable(words) else texts(words, "avoids(words)")
    flag(case_sensitive, "avoids(case_sensitive=)")

    def score(attempt: Attempt) -> Score:
        return _avoided(attempt, _words(given, attempt), case_sensitive)

    return Check("avoids", (given, case_sensitive), score)


def must_mention() -> Check:
    """All of the case's `must_mention` appear. Skips a case that has none."""
    return _from_case("must_mention", _mentioned)


def must_not_mention() -> Check:
    """None of the case's `must_not_mention` appears. Skips a case that has none."""
    return _from_case("must_not_mention", _avoided)


def _from_case(field: str, look: Callable[[Attempt, list[str]], Score]) -> Check:
    def score(attempt: Attempt) -> Score:
        if not attempt.case.has(field):
            return Score.skip(f"the case has no {field}")
        return look(attempt, getattr(attempt.case, field))

    return Check(field, (), score, needs=(field,))


def _words(given: list[str] | WordsOf, attempt: Attempt) -> list[str]:
    if not callable(given):
        return given
    try:
        return texts(given(attempt), "what the words function returned")
    except ConfigError as error:
        raise CannotTell(str(error)) from None


def _mentioned(
    attempt: Attempt, words: list[str], at_least: float = 1.0, case_sensitive: bool = False
) -> Score:
    text = "" if attempt.output is None else output_text(attempt.output)
    found = set(found_in(text, words, case_sensitive=case_sensitive))
    missing = [preview(word) for word in dict.fromkeys(words) if word not in found]
    value = len(found) / len(set(words))
    why = f"does not mention {some(missing)}" if missing else ""
    return Score(passed=value >= at_least, value=value, explanation=why)


def _avoided(attempt: Attempt, words: list[str], case_sensitive: bool = False) -> Score:
    found = found_in(output_text(attempt.output, keys=True), words, case_sensitive=case_sensitive)
    why = f"mentions {some([preview(word) for word in found])}" if found else ""
    return Score(passed=not found, value=1 - len(found) / len(set(words)), explanation=why)
