"""Stores states that are too large for an attempt: one whole, and how the others differ from it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic_core import to_json

from evalflow.core.attempt import AttemptResult, LargeState
from evalflow.core.encoder import LARGEST_VALUE, LONGEST_TEXT, Encoder, objects_in
from evalflow.core.secrets import Redactor
from evalflow.core.values import identical, to_jsonable, to_jsonable_again
from evalflow.store.location import Location


class _Base(NamedTuple):
    state: Any
    digest: str
    redacted: bool


class StateStore:
    """The states of one run. The whole copies lie beside the files, under their digests."""

    def __init__(self, results: Location, redact: Redactor) -> None:
        self._folder, self._redact = results / ".files", redact
        self._base: _Base | None = None

    def encode(self, live: AttemptResult) -> AttemptResult:
        """As `Encoder.attempt`, but a large state is not cut. It may raise `OSError`."""
        encoder = Encoder(self._redact)
        state = to_jsonable_again(live.state, self._base and self._base.state)
        compact = to_json(state)  # quicker than `_size`; a character takes at most 4 bytes
        if len(compact) <= 4 * LARGEST_VALUE and _size(state) <= LARGEST_VALUE:
            return encoder.attempt(live)
        changes = list(_changes(self._base.state, state, [])) if self._base else []
        if self._base is None or _size(changes) > LONGEST_TEXT:
            self._base, changes = self._keep(state), []
        large = LargeState(base=self._base.digest, changes=changes)
        # With its digest, so that two states that differ do not look the same.
        note = f"[{len(compact):,} bytes, stored apart: {_digest(compact)[:12]}]"
        encoded = encoder.attempt(live.model_copy(update={"state": note, "large_state": large}))
        objects = set() if identical(live.state, state) else objects_in(live.state)
        losses = {
            "altered": encoded.altered or self._base.redacted or encoded.large_state != large,
            "state_objects": sorted(objects.union(encoded.state_objects)),
        }
        return encoded.model_copy(update=losses)

    def load(self, large: LargeState) -> Any:
        """The whole state, or `None` if its base is missing or damaged."""
        with suppress(OSError, LookupError):
            content = (self._folder / large.base).read() or b""
            if _digest(content) == large.base:
                return _changed(json.loads(content), large.changes)
        return None

    def _keep(self, state: Any) -> _Base:
        safe = to_jsonable(state, cache(self._redact))
        text = json.dumps(safe)
        digest = _digest(text.encode())
        (self._folder / digest).write(text)
        return _Base(state, digest, redacted=safe != state)


def _size(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()


def _changes(old: Any, new: Any, path: list[Any]) -> Iterator[list[Any]]:
    """The changes that turn `old` into `new`, with its keys in the same order."""
    if identical(old, new):
        return
    if type(old) is type(new) is list:
        old, new = dict(enumerate(old)), dict(enumerate(new))
    elif not (type(old) is type(new) is dict and _keeps_order(old, new)):
        yield [path, new]
        return
    yield from ([[*path, key]] for key in reversed(old) if key not in new)
    for key, value in new.items():
        if key not in old:
            yield [[*path, key], value]
        elif value is not old[key]:
            yield from _changes(old[key], value, [*path, key])


def _keeps_order(old: dict[str, Any], new: dict[str, Any]) -> bool:
    kept = [key for key in old if key in new]
    return kept == list(new)[: len(kept)]


def _changed(state: Any, changes: list[list[Any]]) -> Any:
    root = [state]
    for path, *value in changes:
        holder: Any = root
        last: Any = 0
        for key in path:
            holder, last = holder[last], key
        if not value:
            del holder[last]
        elif isinstance(holder, list):
            holder[last : last + 1] = value
        else:
            holder[last] = value[0]
    return root[0]
