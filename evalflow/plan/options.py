"""What one run does differently from its evaluation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalflow.plan.definition import Definition


@dataclass(frozen=True, kw_only=True)
class Options:
    """It can be pickled, so that a worker can make the same plan."""

    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Replacements for the evaluation's arguments."""
    filters: Sequence[str] = ()
    cases: Sequence[str] = ()
    limit: int | None = None
    judge: str | None = None
    judge_model: str | None = None
    cache: bool = True
    resume: str | None = None
    dask: str | None = None
    """A number of local workers, or a scheduler's address."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """Paths for more copies of the report, by format: `html`, `junit` or `json`."""
    load: Callable[[], Definition] | None = None
    """Gets the evaluation in another process."""
    command: Sequence[str] | None = None
    """The words that start this run again, without those that select cases."""
