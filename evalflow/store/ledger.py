"""A journal's entries, indexed."""

from collections.abc import Iterable, Iterator

from evalflow.model.report import JudgeActivity
from evalflow.model.score import Score
from evalflow.model.usage import Usage, total
from evalflow.store.journal import AttemptEntry, Entry, JudgingEntry, ScoreEntry


class Ledger:
    """Entries may come in any order and more than once, as they do from several writers."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._attempts: dict[str, AttemptEntry] = {}
        self._scores: dict[tuple[str, str, str], Score] = {}
        self._judging: dict[str, JudgeActivity] = {}
        self._usages: dict[str, Usage] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        match entry:
            case AttemptEntry():
                if entry.at >= self._attempts.get(entry.key, entry).at:
                    self._attempts[entry.key] = entry
                if entry.result.usage:
                    self._usages[entry.id] = entry.result.usage
            case ScoreEntry():
                key = (entry.attempt, entry.scorer, entry.key)
                if key not in self._scores or self._scores[key].status == "error":
                    self._scores[key] = entry.score
            case JudgingEntry():
                self._judging[entry.id] = entry.activity

    def holds(self, entry: Entry) -> bool:
        match entry:
            case AttemptEntry():
                return self._attempts.get(entry.key) == entry
            case ScoreEntry():
                return self._scores.get((entry.attempt, entry.scorer, entry.key)) == entry.score
            case JudgingEntry():
                return entry.id in self._judging

    def attempt(self, key: str) -> AttemptEntry | None:
        return self._attempts.get(key)

    def score(self, attempt: AttemptEntry, scorer: str, key: str) -> Score | None:
        return self._scores.get((attempt.id, scorer, key))

    def entries(self, keys: Iterable[str]) -> Iterator[Entry]:
        """The attempts under these keys, with their scores."""
        attempts = [self._attempts[key] for key in keys if key in self._attempts]
        yield from attempts
        ids = {attempt.id for attempt in attempts}
        for (attempt, scorer, key), score in self._scores.items():
            if attempt in ids:
                yield ScoreEntry(attempt=attempt, scorer=scorer, key=key, score=score)

    def subject_usage(self) -> Usage | None:
        """All that was spent, also on calls that were later replaced."""
        return total(self._usages.values())

    def judging(self) -> JudgeActivity:
        parts = self._judging.values()
        return JudgeActivity(
            requests=sum(part.requests for part in parts),
            cached=sum(part.cached for part in parts),
            usage=total(part.usage for part in parts),
        )
