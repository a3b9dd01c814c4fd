"""Keeps, edits and drops the generated cases of a file, for a person who goes through them."""

import json
from typing import Any, Literal, NamedTuple

from evalflow.core.errors import ConfigError
from evalflow.datasets import load_cases
from evalflow.settings import Pathish
from evalflow.store.location import Location
from evalflow.studies.generate.checks import GENERATED

Status = Literal["new", "kept", "edited", "dropped"]
_EDITABLE = ("input", "expected_output")


class ReviewedCase(NamedTuple):
    id: int
    """Its line when the review began, from 0."""
    row: dict[str, Any]
    status: Status

    @property
    def texts(self) -> dict[str, str]:
        """The question and the answer, where they are text and so can be edited."""
        return {k: self.row[k] for k in _EDITABLE if isinstance(self.row.get(k), str)}

    @property
    def passage(self) -> str:
        context = self.row.get("context") or []
        return "\n\n".join(map(str, context if isinstance(context, list) else [context]))

    @property
    def quote(self) -> str:
        return str((self.row.get("metadata") or {}).get("quote", ""))


class CaseReview:
    """Each change replaces the file in one step, or raises `ConfigError` and changes nothing.

    A kept case gets the tag "reviewed", and an edited one also "edited". Other lines stay as they
    are, byte for byte.
    """

    def __init__(self, path: Pathish) -> None:
        self.file = Location.of(path)
        if not self.file.path.lower().endswith((".jsonl", ".ndjson")):
            raise ConfigError(f"Only a .jsonl file of cases can be reviewed, not {path}.")
        load_cases(path)  # for its message, if the file has a fault
        self._saved = self.file.read() or b""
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
        self._changes: dict[int, ReviewedCase] = {}

    @property
    def cases(self) -> list[ReviewedCase]:
        """In the file's order. Those that were dropped in this review are still listed."""
        return list((self._original | self._changes).values())

    def keep(self, id: int, **texts: str) -> None:
        """`texts` may have a new `input` and `expected_output`."""
        row = self._row(id)
        changed = {k: v.strip() for k, v in texts.items() if v != row.get(k)}
        if not all(changed.values()):
            raise ConfigError("A case needs a question and an answer.")
        tags = dict.fromkeys([*_tags(row), "reviewed", *["edited"] * bool(changed)])
        row = row | changed | {"tags": list(tags)}
        self._save(ReviewedCase(id, row, _status(row)))

    def drop(self, id: int) -> None:
        self._save(ReviewedCase(id, self._row(id), "dropped"))

    def undo(self, id: int) -> None:
        """Put a case back as it was when this review began, and as not yet reviewed."""
        row = self._original[id].row
        if "reviewed" in _tags(row):
            row = row | {"tags": [tag for tag in _tags(row) if tag != "reviewed"]}
        self._save(ReviewedCase(id, row, "new"))

    def _row(self, id: int) -> dict[str, Any]:
        if id not in self._original:
            raise ConfigError(f"There is no generated case {id!r} in {self.file}.")
        return self._changes.get(id, self._original[id]).row

    def _save(self, case: ReviewedCase) -> None:
        changes = {
            id: x for id, x in (self._changes | {case.id: case}).items() if x != self._original[id]
        }
        lines, inputs = dict(enumerate(self._lines)), dict(self._inputs)
        for id, row, status in changes.values():
            inputs[id] = row.get("input")
            lines[id] = json.dumps(row, ensure_ascii=False) + "\r" * lines[id].endswith("\r")
            if status == "dropped":
                del lines[id], inputs[id]
        # A case with no name is named by its input, and a file with a name twice does not load.
        unnamed = case.status != "dropped" and not case.row.get("name")
        if unnamed and list(inputs.values()).count(inputs[case.id]) > 1:
            raise ConfigError("Another case asks the same question.")
        encoding = "utf-8-sig" if self._saved.startswith(b"\xef\xbb\xbf") else "utf-8"
        content = "\n".join(lines.values()).encode(encoding, "backslashreplace")
        try:
            if self.file.read() != self._saved:
                raise ConfigError(
                    f"{self.file} was changed by something else. Run the command again."
                )
            self.file.write(content)
        except OSError as error:
            raise ConfigError(f"Cannot write {self.file}: {error.strerror}.") from None
        self._saved, self._changes = content, changes


def _tags(row: dict[str, Any]) -> list[Any]:
    tags = row.get("tags") or []
    return tags if isinstance(tags, list) else [tags]


def _status(row: dict[str, Any]) -> Status:
    tags = _tags(row)
    return "new" if "reviewed" not in tags else "edited" if "edited" in tags else "kept"
