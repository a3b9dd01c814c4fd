"""What happened to each attempt and case, in the form that is saved."""

from typing import Any

from pydantic import Field

from evalflow.model.record import Record, optional
from evalflow.model.score import Score
from evalflow.model.step import Step
from evalflow.model.usage import Usage


class AttemptResult(Record):
    """One attempt. Its values are JSON, with secrets taken out and very long texts cut."""

    output: Any = None
    error: str | None = None
    """Why the subject gave no output. Every score of the attempt is then an error."""
    traceback: str | None = optional()
    seconds: float | None = None
    steps: list[Step] | None = None
    context: list[str] | None = optional()
    retrieved_refs: list[str] | None = optional()
    cited_refs: list[str] | None = optional()
    usage: Usage | None = optional()
    retries: int = 0
    output_type: str | None = optional()
    """`module:class` of an output that can be rebuilt from its JSON."""
    exact: bool = optional(True)
    """False if the subject's own object cannot be had back from `output`."""
    exact_steps: bool = optional(True)
    """False if a step held objects, which are now JSON."""
    cases_context: bool = optional(False)
    """`context` is the case's own, since the subject gave none."""
    altered: bool = optional(False)
    """Some text was cut or had a secret taken out."""
    scores: dict[str, Score] = Field(default_factory=dict)


class CaseResult(Record):
    name: str
    passed: bool
    scores: dict[str, Score]
    """Over all attempts: a pass only if every attempt passed, with the mean value."""
    attempts: list[AttemptResult]
    extra_attempts: list[AttemptResult] = optional([])
    """Those that `confirm` added. They do not count in `scores`."""
    input: Any = None
    expected_output: Any = optional()
    has_expected_output: bool = optional(False)
    expected_steps: list[Step] | None = optional()
    relevant_refs: list[str] = optional([])
    category: str | None = optional()
    tags: list[str] = optional([])
    must: list[str] = optional([])

    @property
    def scored(self) -> bool:
        """False if every scorer skipped it, which takes it out of the pass rate."""
        return any(score.status != "skip" for score in self.scores.values())
