"""What all the runs in a results folder share: judges' answers, and the content of files."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from evalflow.core.attempt import Attempt, AttemptResult
from evalflow.core.errors import ConfigError
from evalflow.core.file import File, live_file, replace_saved_files
from evalflow.judges import Answer
from evalflow.store.location import Location


@dataclass(frozen=True)
class JudgeCache:
    """Keeps each answer in a file of its own, so that runs can share it without a lock.

    Read and write errors are ignored: the worst result is that a question is asked again.
    """

    results: Location

    def get(self, key: str) -> Answer | None:
        with suppress(OSError, ValueError):
            return Answer.model_validate_json(self._file(key).read() or b"")
        return None

    def put(self, key: str, answer: Answer) -> None:
        with suppress(OSError):
            self._file(key).write(answer.model_dump_json())

    def _file(self, key: str) -> Location:
        return self.results / ".judge-cache" / "1" / key[:2] / f"{key[2:]}.json"


@dataclass(frozen=True)
class FileStore:
    """Keeps each content once, under its digest, for all the runs in a results folder."""

    results: Location

    def put(self, file: File) -> None:
        if self.get(file.name, file.sha256) is None:
            self._place(file.sha256).write(file.content)

    def get(self, name: str, digest: str) -> File | None:
        """`None` if it is missing or damaged."""
        with suppress(OSError, ConfigError):
            file = File.from_bytes(self._place(digest).read() or b"", name)
            return file if file.sha256 == digest else None
        return None

    def restore(self, attempt: Attempt) -> tuple[Attempt, bool]:
        """Turn a saved attempt's files back into `File`s, and say whether all were found."""
        missing = []

        def load(name: str, digest: str) -> Any:
            if file := live_file(name, digest) or self.get(name, digest):
                return file
            missing.append(name)
            return {"$file": name, "sha256": digest}

        steps = attempt.steps and [
            step.model_copy(
                update=replace_saved_files({"args": step.args, "output": step.output}, load)
            )
            for step in attempt.steps
        ]
        output = replace_saved_files(attempt.output, load)
        return replace(attempt, output=output, steps=steps), not missing

    def _place(self, digest: str) -> Location:
        return self.results / ".files" / digest


def saved_files(result: AttemptResult) -> list[tuple[str, str]]:
    """The name and the digest of each file in a saved attempt's output and steps."""
    found: list[tuple[str, str]] = []
    values = [result.output, *([step.args, step.output] for step in result.steps or ())]
    replace_saved_files(values, lambda name, digest: found.append((name, digest)))
    return found
