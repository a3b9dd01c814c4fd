"""The form that every built-in code scorer takes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from evalflow.model.attempt import Attempt
from evalflow.model.score import Score

ScorerFunction = Callable[[Attempt], bool | float | Score | Awaitable[bool | float | Score]]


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
        return self.score(attempt)

    def __fingerprint__(self) -> object:
        return [self.name, self.settings]
