"""What the labelling page can go through: outputs, pairs of outputs, and generated cases."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from evalflow.core.file import File
from evalflow.core.values import count
from evalflow.reports.text import label
from evalflow.store.caches import FileStore
from evalflow.store.location import Location
from evalflow.studies.generate.review import CaseReview
from evalflow.studies.label.pairs import PairLabelling
from evalflow.studies.label.sample import Labelling


class Answer(NamedTuple):
    choice: str
    texts: dict[str, str]
    """By the name of each field."""


class Items(ABC):
    """Each change is saved at once, or raises `ConfigError` or `OSError`."""

    template: ClassVar[str]
    choices: ClassVar[Mapping[str, tuple[str, str]]]
    """The title and the key of each."""
    done = "labelled"
    invitation: str
    file: Location
    offer: tuple[str, str] | None = None
    """Other work that the person may have meant to do, and its command."""

    @property
    @abstractmethod
    def answers(self) -> list[Answer | None]: ...

    @property
    @abstractmethod
    def summary(self) -> str | None:
        """What the answers so far show."""

    @abstractmethod
    def texts(self, position: int) -> dict[str, str]:
        """What each field holds now."""

    @abstractmethod
    def give(self, position: int, answer: Answer) -> None:
        """A field that the answer leaves out stays as it is."""

    @abstractmethod
    def edit(self, position: int, texts: dict[str, str]) -> None: ...

    @abstractmethod
    def undo(self, position: int) -> None: ...

    @abstractmethod
    def last(self) -> int | None:
        """The position to undo from an item that has no answer yet."""

    def reload(self) -> None:  # noqa: B027
        """Take in what another process has saved."""

    def publish(self) -> None:  # noqa: B027
        """Update the report that the answers bear on."""

    def stored(self, name: str, digest: str) -> File | None:
        """A file that an item shows."""
        return None


class _Sample(Items):
    """A random sample whose labels correct a judge. Each label may have a reason."""

    def __init__(self, labelling: Labelling | PairLabelling) -> None:
        self._sample, self.file = labelling, labelling.file.location

    def texts(self, position: int) -> dict[str, str]:
        return given.texts if (given := self.answers[position]) else {"reason": ""}

    def edit(self, position: int, texts: dict[str, str]) -> None:
        self._sample.explain(position, texts["reason"])

    def undo(self, position: int) -> None:
        self._sample.undo(position)

    def last(self) -> int | None:
        return self._sample.last_labelled()

    def reload(self) -> None:
        self._sample.reload()

    def publish(self) -> None:
        self._sample.publish()

    def stored(self, name: str, digest: str) -> File | None:
        return FileStore(self._sample.results).get(name, digest)


class Outputs(_Sample):
    template = "output.html"
    choices: ClassVar = {"pass": ("Pass", "P"), "fail": ("Fail", "F")}

    def __init__(self, labelling: Labelling) -> None:
        super().__init__(labelling)
        self.labelling, self.offer = labelling, labelling.unfinished()
        size, run = count(len(labelling.sample), "output"), labelling.report.run_id
        self.invitation = f"Label {size} of run {run} for {label(labelling.scorer)}"

    @property
    def answers(self) -> list[Answer | None]:
        return [
            Answer("pass" if each.label else "fail", {"reason": each.reason}) if each else None
            for each in self.labelling.labels
        ]

    @property
    def summary(self) -> str | None:
        labelling = self.labelling
        return f"{label(labelling.scorer, 30)} {labelling.summary}" if labelling.rate else None

    def give(self, position: int, answer: Answer) -> None:
        self.labelling.give(position, answer.choice == "pass", answer.texts.get("reason", ""))


class Pairs(_Sample):
    template = "pair.html"
    choices: ClassVar = {"first": ("First", "1"), "second": ("Second", "2"), "tie": ("Tie", "T")}

    def __init__(self, labelling: PairLabelling) -> None:
        super().__init__(labelling)
        self.labelling = labelling
        names = " and ".join(map(label, sorted([labelling.pair.a, labelling.pair.b])))
        self.invitation = f"Label {count(len(labelling.sample), 'pair')} of outputs of {names}"

    @property
    def answers(self) -> list[Answer | None]:
        given = zip(self.labelling.choices, self.labelling.labels, strict=True)
        return [Answer(said, {"reason": x.reason}) if said and x else None for said, x in given]

    @property
    def summary(self) -> str | None:
        return self.labelling.summary

    def give(self, position: int, answer: Answer) -> None:
        self.labelling.give(position, answer.choice, answer.texts.get("reason", ""))


class Cases(Items):
    template, done = "case.html", "reviewed"
    choices: ClassVar = {"keep": ("Keep", "K"), "drop": ("Drop", "D")}

    def __init__(self, review: CaseReview) -> None:
        self.review, self.file = review, review.file
        self.invitation = f"Review {count(len(review.cases), 'generated case')}"

    @property
    def answers(self) -> list[Answer | None]:
        choices = {"kept": "keep", "edited": "keep", "dropped": "drop"}
        return [
            None if case.status == "new" else Answer(choices[case.status], case.texts)
            for case in self.review.cases
        ]

    @property
    def summary(self) -> str | None:
        found = Counter(case.status for case in self.review.cases)
        return ", ".join(f"{found[each]:,} {each}" for each in ("kept", "edited", "dropped")) + "."

    def texts(self, position: int) -> dict[str, str]:
        return self.review.cases[position].texts

    def give(self, position: int, answer: Answer) -> None:
        if answer.choice == "drop":
            self.review.drop(self.review.cases[position].id)
        else:
            self.review.keep(self.review.cases[position].id, **answer.texts)

    def edit(self, position: int, texts: dict[str, str]) -> None:
        if self.review.cases[position].status != "dropped":
            self.give(position, Answer("keep", texts))

    def undo(self, position: int) -> None:
        self.review.undo(self.review.cases[position].id)

    def last(self) -> int | None:
        return max((at for at, given in enumerate(self.answers) if given), default=None)
