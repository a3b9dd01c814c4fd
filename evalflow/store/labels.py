"""labels.jsonl: a person's verdicts on exact outputs and on pairs of them, one on each line."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, StrictBool, ValidationError

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.record import Record, optional
from evalflow.core.report import CaseResult, RunRecord
from evalflow.core.score import Status
from evalflow.core.secrets import Redactor
from evalflow.core.step import explain_invalid
from evalflow.store.location import Location
from evalflow.store.runs import Results

DEFAULT_LABELS = "labels.jsonl"

_NOT_STORED = {"scores", "retries", "earlier_tries"}
# What a labeller sees of an attempt. If any of it differs, it is another output.
_SEEN: dict[str, Any] = {
    "output": True,
    "streamed": True,
    "context": True,
    "retrieved_refs": True,
    "state": True,
    "steps": {"__all__": {"kind", "name", "args", "output", "error"}},
    "turns": {"__all__": {"role", "content"}},
}
_REFERENCES = ("expected_steps", "expected_state", "relevant_refs")


class Draw(Record):
    """The random sample that an output was labelled in."""

    run: str
    seed: int

    @property
    def id(self) -> tuple[object, ...]:
        return self.run, self.seed


_redactor = cache(Redactor)
Reason = Annotated[str, AfterValidator(lambda reason: reason and _redactor()(reason))]
"""A person types it, so it is the one text here that no run has redacted."""


class _Verdict(Record):
    format: Literal[1] = 1
    evaluation: str | None = None
    """`None` stands for any evaluation, in a label written by hand."""
    case: str
    scorer: str
    label: StrictBool
    reason: Reason = ""
    verdict: Status | None = None
    """The scorer's own verdict when the label was given, before any escalation."""
    sample: Draw | None = None
    input: Any = None
    expected_output: Any = optional()
    references: dict[str, Any] | None = None
    """What else the labeller saw of the case. `None` if the label does not say."""
    question: str | None = None
    """A digest of what a judged scorer asked."""
    criterion: str | None = None
    """What a code scorer looked for, if the page said."""


class Label(AttemptResult, _Verdict):
    """A verdict with the attempt that it is about, so that it outlives the run's folder."""

    output: Any

    @classmethod
    def of(cls, case: CaseResult, attempt: AttemptResult, **verdict: Any) -> Self:
        stored = {name: value for name, value in attempt if name not in _NOT_STORED}
        return cls(
            case=case.name,
            input=case.input,
            expected_output=case.expected_output,
            references=references_of(case),
            **stored | verdict,
        )

    @property
    def seen(self) -> dict[str, Any]:
        """What the labeller saw of the attempt."""
        return seen_of(self)

    @cached_property
    def key(self) -> str:
        """The same for two labels of one case, scorer and exact output."""
        case = [self.case, self.input, self.expected_output]
        return digest([self.evaluation, self.scorer, case, self.seen])

    def changed_part(self, case: CaseResult) -> str | None:
        """A part of the case that is not what the labeller saw, if there is one.

        A label that was written by hand is only about the parts that it gives.
        """
        then = {"input": self.input, "expected_output": self.expected_output}
        now = {"input": case.input, "expected_output": case.expected_output}
        if self.sample is None:
            now = {name: now[name] for name in now if name in self.model_fields_set}
        if self.sample or self.references is not None:
            then |= self.references or {}
            now |= dict.fromkeys(_REFERENCES) | references_of(case)
        return next((name for name in now if digest(now[name]) != digest(then.get(name))), None)

    @property
    def attempt(self) -> AttemptResult:
        return AttemptResult(**{name: getattr(self, name) for name in AttemptResult.model_fields})

    def as_example(self) -> dict[str, Any]:
        return self.model_dump(include={"input", "expected_output", "label", "reason"}) | self.seen

    def line(self) -> str:
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return json.dumps({"format": self.format} | fields, ensure_ascii=False)


class PairDraw(Draw):
    """The random sample that a pair was labelled in. Its `run` is a digest of the two runs' ids."""

    size: int
    """How many labels were planned."""
    judges: str
    """A digest of the judges that it checks."""

    @property
    def id(self) -> tuple[object, ...]:
        """A larger sample goes on from a smaller one, so the size is no part of it."""
        return self.run, self.seed, self.judges


class PairLabel(Record):
    """Which of two outputs is better, with all that the labeller saw. It names no variant."""

    format: Literal[1] = 1
    kind: Literal["pair"] = "pair"
    evaluation: str
    case: str
    question: str
    rubric: str
    """A digest of what the judges were asked."""
    label: Literal["first", "second", "tie"]
    reason: Reason = ""
    sample: PairDraw
    input: Any
    expected_output: Any
    references: dict[str, Any]
    first: dict[str, Any]
    second: dict[str, Any]

    @cached_property
    def key(self) -> str:
        """The same for two labels of one question, case and two exact outputs, in either order."""
        case = [self.case, self.input, self.expected_output, self.references]
        outputs = sorted(map(digest, (self.first, self.second)))
        return digest([self.evaluation, self.question, self.rubric, case, outputs])

    def line(self) -> str:
        return json.dumps(self.model_dump(mode="json"), ensure_ascii=False)


def seen_of(attempt: AttemptResult) -> dict[str, Any]:
    return attempt.model_dump(mode="json", include=_SEEN, exclude_defaults=True)


def references_of(case: CaseResult) -> dict[str, Any]:
    """What the labelling page shows of a case besides its input and expected output."""
    return case.model_dump(mode="json", include=set(_REFERENCES), exclude_defaults=True)


def with_references(labels: Sequence[Label], results: Results) -> list[Label]:
    """Fill in what labels do not say of their cases, from the runs that they were given in."""
    runs = {each.sample.run for each in labels if each.sample and each.references is None}
    shown: dict[tuple[str, str], dict[str, Any]] = {}
    for run in runs:
        with suppress(ConfigError):  # the run is gone
            cases = results.find(run).report(RunRecord).cases
            shown |= {(run, case.name): references_of(case) for case in cases}
    return [
        each.model_copy(update={"references": shown.get((each.sample.run, each.case))})
        if each.sample and each.references is None
        else each
        for each in labels
    ]


SomeLabel = TypeVar("SomeLabel", Label, PairLabel)


def _is_pair(line: str) -> bool:
    with suppress(ValueError, AttributeError, RecursionError):  # reading it as a label says why
        return bool(json.loads(line).get("kind") == "pair")
    return False


@dataclass(frozen=True)
class LabelFile:
    location: Location

    @classmethod
    def at(cls, path: object) -> Self:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise ConfigError(f"The labels must be in a file. Give its path, not {path!r:.80}.")
        return cls(Location.of(path))

    def read(self, evaluation: str, *, required: bool = False) -> list[Label]:
        """An evaluation's labels, oldest first. Of two for the same output, the later counts."""
        if required and self._text() is None:
            raise ConfigError(f"There is no labels file {self.location}. See `evalflow label`.")
        return self._latest(Label, evaluation)

    def read_pairs(self, evaluation: str) -> list[PairLabel]:
        return self._latest(PairLabel, evaluation)

    def _latest(self, kind: type[SomeLabel], evaluation: str) -> list[SomeLabel]:
        labels = (label for _, label in self._lines() if isinstance(label, kind))
        return list({x.key: x for x in labels if x.evaluation in (evaluation, None)}.values())

    def holds_cases(self) -> bool:
        """Whether it is a case file that only happens to have this name."""
        try:
            first = json.loads((self._text() or "").lstrip().partition("\n")[0])
        except ValueError:
            return False
        return isinstance(first, dict) and first.keys().isdisjoint({"format", "scorer"})

    def add(self, label: Label | PairLabel) -> None:
        with self._editing(label) as lines:
            lines.append(label.line())

    def explain(self, label: Label | PairLabel, reason: str) -> None:
        """Change a label's reason, and nothing else."""
        self.add(label.model_copy(update={"reason": _redactor()(reason.strip())}))

    def remove(self, label: Label | PairLabel) -> None:
        with self._editing(label):
            pass

    @contextmanager
    def _editing(self, without: Label | PairLabel) -> Iterator[list[str]]:
        """Yield the lines that are about other outputs, and then save that list in one step."""
        from filelock import FileLock  # slow to import

        # Two pages may share the file. Their lock is kept out of the user's repository.
        place = self.location.local.resolve() if self.location.local else self.location
        with FileLock(Path(tempfile.gettempdir(), f"evalflow-{digest(str(place))[:16]}.lock")):
            lines = [line for line, label in self._lines() if label.key != without.key]
            yield lines
            self.location.write("".join(f"{line}\n" for line in lines))

    def _text(self) -> str | None:
        try:
            content = self.location.read()
            return None if content is None else content.decode(json.detect_encoding(content))
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"Cannot read {self.location}: {error}") from None

    def _lines(self) -> Iterator[tuple[str, Label | PairLabel]]:
        # Not `splitlines`, which also splits at characters that JSON leaves in a text.
        for number, line in enumerate((self._text() or "").split("\n"), 1):
            if line.strip():
                yield line.removesuffix("\r"), self._parse(line, number)

    def _parse(self, line: str, number: int) -> Label | PairLabel:
        try:
            return (PairLabel if _is_pair(line) else Label).model_validate_json(line)
        except ValidationError as error:
            if any(fault["loc"] == ("format",) for fault in error.errors()):
                why = "it was written by a newer evalflow"
            elif line.startswith(("<<<<<<<", "=======", ">>>>>>>")):
                why = "it marks a merge conflict. Delete the marks, and keep both sides"
            else:
                why = f"it is not a label: {explain_invalid(error).rstrip('.')}"
        raise ConfigError(f"Cannot read line {number:,} of {self.location}: {why}.")


def read_pair_labels(path: str, evaluation: str) -> list[PairLabel]:
    file = LabelFile.at(path)
    return [] if path == DEFAULT_LABELS and file.holds_cases() else file.read_pairs(evaluation)
