"""Rows may share a name only as recorded attempts at one case."""

from collections.abc import Iterable

from evalflow.model.case import Case
from evalflow.model.errors import ConfigError
from evalflow.model.fingerprint import digest
from evalflow.model.values import preview

_OF_THE_ATTEMPT = {"attempt", "output", "steps", "context", "retrieved_refs", "labels", "metadata"}
_OF_THE_CASE = [field for field in Case.model_fields if field not in _OF_THE_ATTEMPT]


def check_names(numbered: Iterable[tuple[int, Case]], unit: str) -> None:
    """`unit` is what the numbers count, such as "lines"."""
    firsts: dict[str, tuple[int, Case]] = {}
    attempts: dict[tuple[str, int | None], int] = {}
    for number, case in numbered:
        first_number, first = firsts.get(case.name, (number, None))
        if first is None:
            firsts[case.name] = number, case
        elif problem := _clash(first, case):
            raise ConfigError(f"{unit} {first_number} and {number} {problem}")
        elif (earlier := attempts.get((case.name, case.attempt))) is not None:
            raise ConfigError(
                f"{unit} {earlier} and {number} are both attempt {case.attempt} of "
                f"{preview(case.name)}. Give each its own `attempt`."
            )
        attempts[case.name, case.attempt] = number


def _clash(first: Case, case: Case) -> str | None:
    if first.attempt is None or case.attempt is None:
        return (
            f"are both named {preview(case.name)}. Give each its own `name` (the default is the "
            "input) or, if they are recorded repeats, its own `attempt`."
        )
    for field in _OF_THE_CASE:
        if not _agree(first, case, field):
            one, other = (
                preview(getattr(c, field)) if c.has(field) else "none" for c in (first, case)
            )
            return (
                f"are attempts at {preview(case.name)}, but differ in `{field}`: {one} and "
                f"{other}. Make them agree, or give each its own `name`."
            )
    return None


def _agree(first: Case, case: Case, field: str) -> bool:
    if not (first.has(field) and case.has(field)):
        return first.has(field) == case.has(field)
    one, other = getattr(first, field), getattr(case, field)
    # `==` on users' objects may raise, or tell two copies apart.
    return one == other if type(one) is type(other) is str else digest(one) == digest(other)
