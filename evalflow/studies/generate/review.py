"""Keeps, edits and drops the generated cases of a file, for a person who goes through them."""

import json
import threading
from typing import Any, Literal, NamedTuple

from evalflow.core.errors import ConfigError
from evalflow.datasets import load_cases
from evalflow.settings import Pathish
from evalflow.store.location import Location
from evalflow.studies.generate.checks import GENERATED

Status = Literal["new", "kept", "edited", "dropped"]


class ReviewedCase(NamedTuple):
    id: int
    """Its line when the review began, from 0."""
    row: dict[str, Any]
    status: Status


class CaseReview:
    """Each change replaces the file in one step, or raises `ConfigError` and changes nothing.

    A kept case gets the tag "reviewed", and an edited one also "edited". Other lines stay as they
    are, byte for byte.
    """

    def __init__(self, path: Pathish) -> None:
        self._file = Location.of(path)
        if not self._file.path.lower().endswith((".jsonl", ".ndjson")):
            raise ConfigError(f"Only a .jsonl file of cases can be reviewed, not {path}.")
        load_cases(path)  # for its message, if the file has a fault
        self._saved = self._file.read() or b""
        self._lines = self._saved.decode("utf-8-sig").split("\n")
        rows = {at: json.loads(line) for at, line in enumerate(self._lines) if line.strip()}
        self._inputs = {at: row.get("input") for at, row in rows.items()}
        self._original = {
            at: ReviewedCase(at, row, _status(row))
            for at, row in rows.items()
            if GENERATED in _tags(row)
        }
        if not self._original:
            raise ConfigError(f"No case in {path} has the tag {GENERATED!r}.")
        self._changes: list[ReviewedCase] = []
        self._lock = threading.Lock()

    @property
    def cases(self) -> list[ReviewedCase]:
        """In the file's order. Those that were dropped in this review are still listed."""
        return list((self._original | {each.id: each for each in self._changes}).values())

    def keep(self, id: int) -> None:
        self.edit(id)

    def edit(
        self, id: int, *, input: str | None = None, expected_output: str | None = None
    ) -> None:
        with self._lock:
            row, given = self._row(id), {"input": input, "expected_output": expected_output}
            changed = {k: v.strip() for k, v in given.items() if v is not None and v != row.get(k)}
            if not all(changed.values()):
                raise ConfigError("A case needs a question and an answer.")
            tags = dict.fromkeys([*_tags(row), "reviewed", *["edited"] * bool(changed)])
            row = row | changed | {"tags": list(tags)}
            self._save([*self._changes, ReviewedCase(id, row, _status(row))])

    def drop(self, id: int) -> None:
        with self._lock:
            self._save([*self._changes, ReviewedCase(id, self._row(id), "dropped")])

    def undo(self) -> int | None:
        """Take back the last change, and return its case's id. `None` if there is none."""
        with self._lock:
            if not (changes := self._changes):
                return None
            self._save(changes[:-1])
            return changes[-1].id

    def _row(self, id: int) -> dict[str, Any]:
        for case in self.cases:
            if case.id == id:
                return case.row
        raise ConfigError(f"There is no generated case {id!r} in {self._file}.")

    def _save(self, changes: list[ReviewedCase]) -> None:
        lines, inputs = dict(enumerate(self._lines)), dict(self._inputs)
        for id, row, status in {each.id: each for each in changes}.values():
            inputs[id] = row.get("input")
            lines[id] = json.dumps(row, ensure_ascii=False) + "\r" * lines[id].endswith("\r")
            if status == "dropped":
                del lines[id], inputs[id]
        # A case with no name is named by its input, and a file with a name twice does not load.
        for id, row, status in changes[-1:]:
            unnamed = status != "dropped" and not row.get("name")
            if unnamed and list(inputs.values()).count(inputs[id]) > 1:
                raise ConfigError("Another case asks the same question.")
        encoding = "utf-8-sig" if self._saved.startswith(b"\xef\xbb\xbf") else "utf-8"
        content = "\n".join(lines.values()).encode(encoding, "backslashreplace")
        try:
            if self._file.read() != self._saved:
                raise ConfigError(f"{self._file} was changed by something else. Open it again.")
            self._file.write(content)
        except OSError as error:
            raise ConfigError(f"Cannot write {self._file}: {error.strerror}.") from None
        self._saved, self._changes = content, changes


def _tags(row: dict[str, Any]) -> list[Any]:
    tags = row.get("tags") or []
    return tags if isinstance(tags, list) else [tags]


def _status(row: dict[str, Any]) -> Status:
    return "edited" if "edited" in _tags(row) else "kept" if "reviewed" in _tags(row) else "new"
