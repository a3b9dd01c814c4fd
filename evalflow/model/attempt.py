"""What a subject returns, and what a scorer is given."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from evalflow.model.case import Case
from evalflow.model.step import Step
from evalflow.model.usage import Usage


@dataclass(frozen=True)
class Reply:
    """An output together with what the subject knows about how it came to be."""

    output: Any
    _: KW_ONLY
    steps: Sequence[Step | Mapping[str, Any] | str] | None = None
    context: Sequence[str] | None = None
    """The texts that the output should rest on. They replace the case's."""
    retrieved_refs: Sequence[str] | None = None
    """What was retrieved, best first."""
    usage: Usage | Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One call of the subject on one case."""

    case: Case
    output: Any
    """The subject's own object, not a copy."""
    context: list[str] | None = None
    """The subject's context if it gave one, otherwise the case's."""
    steps: list[Step] | None = None
    """`None` means not observed; `[]` means observed, and there were none."""
    retrieved_refs: list[str] | None = None
    cited_refs: list[str] | None = None
    """What the evaluation's `citations` found in the output; `None` without one."""
    seconds: float | None = None
    """The subject's own time, without queueing, throttling or retry waits."""
    usage: Usage | None = None

    @property
    def input(self) -> Any:
        return self.case.input

    @property
    def expected_output(self) -> Any:
        return self.case.expected_output
