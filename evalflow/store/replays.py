"""The models' replies that `--replay` has recorded, which all runs in a results folder share."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from evalflow.core.fingerprint import digest
from evalflow.core.record import Record
from evalflow.store.location import Location
from evalflow.subjects.model_api import ModelReply


class _Recording(Record):
    format: Literal[1]
    reply: ModelReply
    recorded_by: str
    checksum: str


@dataclass(frozen=True)
class ReplayStore:
    """Keeps each reply in a file of its own, so that runs can share it without a lock.

    Read and write errors are ignored: the worst result is that a request is sent again.

    Args:
        results: The results folder.
        user: Stands for the run, which is never given a reply that it recorded itself.
    """

    results: Location
    user: str

    def get(self, key: str) -> ModelReply | None:
        with suppress(OSError, ValueError):
            found = _Recording.model_validate_json(self._file(key).read() or b"")
            if found.checksum == _checksum(key, found.reply) and found.recorded_by != self.user:
                return found.reply
        return None

    def put(self, key: str, reply: ModelReply) -> None:
        checksum = _checksum(key, reply)
        recording = _Recording(format=1, reply=reply, recorded_by=self.user, checksum=checksum)
        with suppress(OSError):
            self._file(key).write(recording.model_dump_json())

    def _file(self, key: str) -> Location:
        return self.results / ".replay" / key[:2] / f"{key[2:]}.json"


def _checksum(key: str, reply: ModelReply) -> str:
    return digest([key, reply.form, reply.body])
