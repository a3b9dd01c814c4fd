"""The form that every built-in code scorer takes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalflow.model.attempt import Attempt
from evalflow.model.score import Score

ScorerFunction = Callable[[Attempt], bool | float | Score | Awaitable[bool | float | Score]]


class CannotTell(Exception):
    """Raised inside a check that lacks what it needs. It becomes the score's error."""


@dataclass(frozen=True)
class Check:
    """A scorer that also says what it needs, so that a mistake is found before the run."""

    name: str
    settings: tuple[object, ...]
    """The arguments it was made with. With the name, they are its fingerprint."""
    score: Callable[[Attempt], Score] = field(repr=False)
    needs: tuple[str, ...] = ()
    """`Case` fields that at least one case must have, or "citations" for that argument."""

    def __call__(self, attempt: Attempt) -> Score:
        try:
            return self.score(attempt)
        except CannotTell as why:
            return Score.error(str(why))

    def __fingerprint__(self) -> object:
        return [self.name, self.settings]


def verdict(miss: str | None) -> Score:
    """A pass, unless there is a miss to explain."""
    return Score(passed=not miss, explanation=miss)


def required(attempt: Attempt, field: str) -> Any:
    """A field of the case that the scorer cannot do without."""
    if not attempt.case.has(field):
        raise CannotTell(f"the case has no {field}; add it, or name this scorer in its `skip`")
    return getattr(attempt.case, field)


def some(items: Sequence[str], separator: str = ", ", most: int = 5) -> str:
    """The first few items, so that an explanation stays short."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])
