"""What all the runs in a results folder share: judges' answers, models' replies, and files.

Each is in a file of its own, so that runs need no lock. An answer or a reply that cannot be read or
written is only asked for again.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from evalflow.core.attempt import Attempt, AttemptResult
from evalflow.core.errors import ConfigError
from evalflow.core.file import File, live_file, replace_saved_files
from evalflow.core.fingerprint import digest
from evalflow.core.record import Record
from evalflow.judges import Answer
from evalflow.store.location import Location
from evalflow.subjects.model_api import ModelReply

Cached = TypeVar("Cached", bound=BaseModel)


def _get(folder: Location, key: str, kind: type[Cached]) -> Cached | None:
    with suppress(OSError, ValueError):
        return kind.model_validate_json((folder / key[:2] / f"{key[2:]}.json").read() or b"")
    return None


def _put(folder: Location, key: str, value: BaseModel) -> None:
    with suppress(OSError):
        (folder / key[:2] / f"{key[2:]}.json").write(value.model_dump_json())


@dataclass(frozen=True)
class JudgeCache:
    results: Location

    def get(self, key: str) -> Answer | None:
        return _get(self.results / ".judge-cache/1", key, Answer)

    def put(self, key: str, answer: Answer) -> None:
        _put(self.results / ".judge-cache/1", key, answer)


class _Recording(Record):
    format: Literal[1]
    reply: ModelReply
    recorded_by: str
    checksum: str


@dataclass(frozen=True)
class ReplayStore:
    """The replies that `--replay` has recorded."""

    results: Location
    user: str
    """Stands for the run, which is never given a reply that it recorded itself."""

    def get(self, key: str) -> ModelReply | None:
        found = _get(self.results / ".replay", key, _Recording)
        if found and found.checksum == _checksum(key, found.reply):
            return None if found.recorded_by == self.user else found.reply
        return None

    def put(self, key: str, reply: ModelReply) -> None:
        checksum = _checksum(key, reply)
        recording = _Recording(format=1, reply=reply, recorded_by=self.user, checksum=checksum)
        _put(self.results / ".replay", key, recording)


def _checksum(key: str, reply: ModelReply) -> str:
    return digest([key, reply.form, reply.body])


@dataclass(frozen=True)
class FileStore:
    """Keeps each content once, under its digest."""

    results: Location

    def put(self, file: File) -> None:
        if self.get(file.name, file.sha256) is None:
            self._place(file.sha256).write(file.content)

    def get(self, name: str, sha256: str) -> File | None:
        """`None` if it is missing or damaged."""
        with suppress(OSError, ConfigError):
            file = File.from_bytes(self._place(sha256).read() or b"", name)
            return file if file.sha256 == sha256 else None
        return None

    def restore(self, attempt: Attempt) -> tuple[Attempt, bool]:
        """Turn a saved attempt's files back into `File`s, and say whether all were found."""
        missing = []

        def load(name: str, sha256: str) -> Any:
            if file := live_file(name, sha256) or self.get(name, sha256):
                return file
            missing.append(name)
            return {"$file": name, "sha256": sha256}

        steps = attempt.steps and [
            step.model_copy(
                update=replace_saved_files({"args": step.args, "output": step.output}, load)
            )
            for step in attempt.steps
        ]
        output = replace_saved_files(attempt.output, load)
        return replace(attempt, output=output, steps=steps), not missing

    def _place(self, sha256: str) -> Location:
        return self.results / ".files" / sha256


def saved_files(result: AttemptResult) -> list[tuple[str, str]]:
    """The name and the digest of each file in a saved attempt's output and steps."""
    found: list[tuple[str, str]] = []
    values = [result.output, *([step.args, step.output] for step in result.steps or ())]
    replace_saved_files(values, lambda name, sha256: found.append((name, sha256)))
    return found
