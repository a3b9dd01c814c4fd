"""`Scorer`, its two kinds that need no judge, and checks of scorers' arguments."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from evalflow.core.attempt import Attempt, Observations
from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.score import Score
from evalflow.core.source import is_evalflows

ScorerFunction = Callable[[Attempt], bool | float | Score | Awaitable[bool | float | Score]]
"""A sync or async function that scores an `Attempt`. It returns a bool, a number from 0 to 1 (only
1 passes) or a `Score`."""


class Scorer:
    """What a run needs to know of any scorer: a user's function, a `Check` or a judged one."""

    def code(self) -> ScorerFunction | None:
        """Return the function that scores an attempt, or `None` if it has questions for a judge."""
        return None

    @property
    def needs(self) -> tuple[str, ...]:
        """The data that it must have, so that a mistake is found before the run.

        Each is a `Case` field that some case must have, or an argument that the evaluation must
        have: "citations" or "state".
        """
        return ()

    def needs_judge(self, case: Case) -> bool:
        """Whether scoring this case may take a request to a judge.

        Args:
            case: The case, before any attempt at it.
        """
        return False

    def warnings(self, attempts: Sequence[Observations]) -> list[str]:
        """What only a whole run can show to be wrong with this scorer's arguments.

        Args:
            attempts: All of the run's attempts.
        """
        return []


@dataclass(frozen=True)
class FunctionScorer(Scorer):
    """A user's own function."""

    function: ScorerFunction

    def code(self) -> ScorerFunction:
        return self.function


class CannotTell(Exception):
    """Raised when a check lacks the data that it needs. The score becomes an error."""


@dataclass(frozen=True)
class Check(Scorer):
    """A built-in code scorer. Call it with an `Attempt` to get a `Score`.

    Args:
        name: The kind of check, such as "mentions".
        settings: The arguments that it was made with. With `name`, they are its fingerprint.
        score: The function that scores an attempt.
        needs: The data that it must have, as for any `Scorer`.
    """

    name: str
    settings: tuple[object, ...]
    score: Callable[[Attempt], Score] = field(repr=False)
    needs: tuple[str, ...] = ()

    def __call__(self, attempt: Attempt) -> Score:
        try:
            return self.score(attempt)
        except CannotTell as why:
            return Score.error(str(why))

    def code(self) -> ScorerFunction:
        return self

    def __fingerprint__(self) -> object:
        is_built_in = isinstance(self.score, FunctionType) and is_evalflows(self.score)
        return [self.name, self.settings, None if is_built_in else self.score]


def verdict(miss: str | None) -> Score:
    """Return a fail with `miss` as its explanation, or a pass if `miss` is empty."""
    return Score(passed=not miss, explanation=miss)


def required(attempt: Attempt, field: str) -> Any:
    """Return a field of the case. Raises `CannotTell` if the case does not have it."""
    if not attempt.case.has(field):
        raise CannotTell(f"the case has no {field}; add it, or name this scorer in its `skip`")
    return getattr(attempt.case, field)


def some(items: Sequence[str], separator: str = ", ", most: int = 5) -> str:
    """Join the first few items and count the rest, to keep an explanation short."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


def share(value: object, argument: str) -> float:
    """Validate a threshold. At 0 a scorer could not fail, and above 1 it could not pass."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1:
        raise ConfigError(f"{argument} must be a share above 0 and up to 1, not {value!r}.")
    return float(value)


def whole_number(value: object, argument: str, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{argument} must be a whole number, {least} or more, not {value!r}.")
    return value


def flag(value: object, argument: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{argument} must be True or False, not {value!r}.")
    return value


def texts(value: Any, argument: str, *, empty: bool = False) -> list[str]:
    """Validate one text or several. Blank text is refused, since any output contains it."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    items = list(value) if several else [value]
    for item in items:
        if not isinstance(item, str) or not item.strip():
            raise ConfigError(f"{argument} must be texts that are not blank, not {item!r}.")
    if not items and not empty:
        raise ConfigError(f"{argument} is empty, so there is nothing to check. Give at least one.")
    return sorted(items) if isinstance(value, Set) else items
