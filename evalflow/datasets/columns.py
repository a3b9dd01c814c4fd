"""Turns a row into a case: which column supplies each field, and what a chat row expects."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_snake

from evalflow.core.case import UNCHECKED_FIELDS, Case, is_missing
from evalflow.core.errors import ConfigError, choices
from evalflow.core.file import open_files
from evalflow.core.fingerprint import digest
from evalflow.core.values import as_text, from_json, is_blank, preview, shorten, to_jsonable
from evalflow.datasets.rows import read_cell

ColumnMap = Mapping[str, str | Sequence[str] | Mapping[str, str]]

_DECORATION = re.compile(r"[\s_\-\ufeff\u200b]+")
_FIELDS = {
    field.replace("_", ""): field for field in Case.model_fields if field not in UNCHECKED_FIELDS
}
"""By bare name, the fields whose column leaves `metadata`."""
_ALIASES = {"id": "name", "question": "input"}
# A misspelling of one of these would silently turn a check off.
_GUARDED = [bare for bare in _FIELDS if bare not in ("input", "name", "metadata", "attempt")]
_ORDINARY_WORDS = ("label", "step")
_OF_TRACES = {"resourceSpans", "batches", "dotted_order", "parentObservationId"}
_INPUT_WORDS = {"input", "query", "question", "prompt", "request", "utterance", "instruction"}
_TEXT_WORDS = {"message", "text", "body", "content"}
_OUTPUT_WORDS = {"answer", "response", "reply", "expected", "assistant", "system", "label"}
_ID_WORDS = {"id", "uuid", "key", "index", "idx", "time", "timestamp", "date", "at", "tokens"}
_CHATS = ("conversation", "conversations", "chat", "dialog", "dialogue")
_USUAL_NAMES = {
    "input": ("userinput", "query", "prompt", "inputs", "instruction", "problem", "text"),
    "expected_output": ("expected", "reference", "groundtruth", "truth", "expectedanswer"),
    "context": ("referencecontexts", "retrievedcontexts", "contexts"),
}
_ASSISTANT = ("assistant", "ai", "model", "gpt", "agent")
_USER = ("user", "human")
_OTHERS = ("system", "developer", "tool", "function")
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_A_CHAT = '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'


@lru_cache(maxsize=4096)
def bare_name(column: str) -> str:
    """Normalise a column's name, so that `expectedOutput` and ` Expected Output` are equal."""
    return _DECORATION.sub("", column).casefold()


class Columns:
    """Converts the rows of one source to cases.

    Args:
        columns: The user's `columns=` argument.
        folder: The case file's folder, where each `{"$file": path}` is looked up. `None` for rows
            given in code, whose values are kept as they are.
    """

    def __init__(self, columns: ColumnMap | None = None, folder: Path | None = None) -> None:
        if not isinstance(columns, Mapping | None):
            raise ConfigError(f'columns must be like {{"input": "query"}}, not {preview(columns)}.')
        self._named = [pair for item in (columns or {}).items() for pair in _pairs(*item)]
        self._folder = folder
        self._layouts: dict[tuple[str, ...], dict[str, str]] = {}

    def is_input(self, column: str) -> bool:
        named = [bare_name(name) for field, name in self._named if field == "input"]
        if not named and (chat := dict(self._named).get("messages")):
            named = ["input", "question", bare_name(chat)]
        return bare_name(column) in (named or ("input", "question", "messages"))

    def layout(self, columns: tuple[str, ...]) -> dict[str, str]:
        """Return the column that supplies each field. A chat row has "messages" for "input"."""
        if columns not in self._layouts:
            self._layouts[columns] = self._lay_out(columns)
        return self._layouts[columns]

    def to_case(self, row: Mapping[Any, Any]) -> Case:
        values = {str(column): value for column, value in row.items()}
        layout = self.layout(tuple(values))
        fields = {field: values[column] for field, column in layout.items()}
        if "messages" in fields:
            chat = fields.pop("messages")
            given = {field: value for field, value in fields.items() if not is_null(value)}
            fields |= _chat_fields(chat, given) | given
            layout = {field: column for field, column in layout.items() if field != "messages"}
        if is_missing(fields["input"]):
            raise ConfigError(f"{layout['input']!r} is empty. Fill it in, or delete the row.")
        # A name that repeats the input is the default name, which keeps its spaces.
        if isinstance(name := fields.get("name"), str) and name != name.strip():
            fields["name"] = name if name == as_text(fields["input"]) else name.strip()
        for field in ("input", "expected_output", "output"):
            if self._folder and field in fields:
                fields[field] = open_files(fields[field], self._folder)
        others = {key: value for key, value in values.items() if key not in layout.values()}
        if isinstance(fields.get("labels"), str | int | float) and not is_null(fields["labels"]):
            example = json.dumps({"labels.SCORER": layout["labels"]})
            raise ConfigError(
                f"`labels` should be an object of verdicts by scorer, but is "
                f"{preview(fields['labels'])}. If it is one scorer's, use columns={example}."
            )
        if "labels" not in fields and (labels := _take_labels(others)):
            fields["labels"] = labels
        for field in [field for field in fields if field.startswith("labels.")]:
            if not is_null(label := fields.pop(field)):
                fields["labels"] = {**(fields.get("labels") or {}), field.partition(".")[2]: label}
        metadata = fields.get("metadata")
        if not isinstance(metadata, Mapping):
            metadata = {} if is_null(metadata) else {layout["metadata"]: metadata}
        if twice := metadata.keys() & others.keys():
            raise ConfigError(f"{min(twice)!r} is both a column and a key of metadata. Keep one.")
        metadata = {**metadata, **others}
        # `evalflow export` of release 0.2 wrote `expected_state` inside `metadata`.
        sources = _unchecked_columns(metadata, ["expected_state"]) | self.unchecked(others)
        fields |= {field: _unchecked_value(metadata[column]) for field, column in sources.items()}
        return Case(**fields | {"metadata": metadata})

    def unchecked(self, columns: Collection[str]) -> dict[str, str]:
        """The column that supplies each unchecked field. It stays in `metadata` as well."""
        named = {bare_name(name): field for field, name in self._named}
        free = [column for column in columns if bare_name(column) not in named]
        mapped = {named.get(bare_name(column), ""): column for column in columns}
        return _unchecked_columns(free) | {
            field: column for field, column in mapped.items() if field in UNCHECKED_FIELDS
        }

    def check_found(self) -> None:
        """Raise `ConfigError` if `columns=` names a column that no row had."""
        there = {column for columns in self._layouts for column in columns}
        for field, name in self._named:
            if bare_name(name) not in map(bare_name, there):
                problem = f"columns= reads {field} from {name!r}, which no row has."
                raise ConfigError(f"{problem} {choices(name, there)}")

    def no_input(self, columns: Sequence[str]) -> str:
        """Return the error message for a row or header that has no input column."""
        listed = ", ".join(repr(shorten(column, 40)) for column in columns[:30]) or "none"
        if named := dict(self._named).get("input"):
            return f"there is no column {named!r} to read input from. The columns are: {listed}."
        if not _OF_TRACES.isdisjoint(columns):
            return "these are traces. Read them with data=load_traces(path)."
        if chats := [column for column in columns if bare_name(column) in _CHATS]:
            return (
                f"there is no input column. If {chats[0]!r} is a chat, use columns="
                f"{json.dumps({'messages': chats[0]})}. Its last reply is then the expected output."
            )
        by_name = {bare_name(column): column for column in reversed(columns)}
        guess = {
            field: by_name[usual]
            for field, names in _USUAL_NAMES.items()
            if (usual := next((name for name in names if name in by_name), None))
        }
        free = [column for column in columns if bare_name(column) not in _FIELDS | _ALIASES]
        if not free:
            return f"there is no input. The columns are: {listed}. Add 'input'."
        guess = {"input": shorten(min(free, key=_unlike_an_input), 40)} | guess
        return (
            f"there is no input column. The columns are: {listed}. Rename one to 'input', or say "
            f"which it is: load_cases(path, columns={json.dumps(guess, ensure_ascii=False)})."
        )

    def _lay_out(self, columns: tuple[str, ...]) -> dict[str, str]:
        layout: dict[str, str] = {}
        free = dict.fromkeys(columns)
        for field, name in self._named:
            alike = [column for column in columns if bare_name(column) == bare_name(name)]
            for column in [name] if name in columns else alike:
                free.pop(column, None)
                if field not in ("metadata", *UNCHECKED_FIELDS):
                    _assign(layout, field, column)
        taken = {field for field, _ in self._named} - {"metadata"}
        for names in (_FIELDS, _ALIASES):
            for column in list(free):
                if (field := names.get(bare_name(column), "")) and field not in taken:
                    _assign(layout, field, column)
                    del free[column]
            taken |= layout.keys()
        if "input" not in layout:
            chat = self.unchecked(columns).get("messages")
            if chat is None or "input" in taken:
                raise ConfigError(self.no_input(columns))
            layout["messages"] = chat
        for column in free:
            _refuse_near_miss(column, taken)
        return layout


def _words(column: str) -> set[str]:
    return set(re.split(r"[\W_]+", to_snake(column)))


def _unlike_an_input(column: str) -> tuple[bool, ...]:
    """A key to sort by. `user_query` comes before `body`, and both before `query_id`."""
    words = _words(column)
    other = bool(words & (_ID_WORDS | _OUTPUT_WORDS))
    return other, not words & _INPUT_WORDS, not words & _TEXT_WORDS


def id_column(cases: Sequence[Case]) -> str | None:
    """A column such as `id` or `ticket_id` that tells all the cases apart."""
    ids = (key for key in cases[0].metadata if _words(key) & {"id", "uuid", "key"})
    for column in sorted(ids, key=len):
        if len({as_text(case.metadata.get(column)) for case in cases}) == len(cases):
            return column
    return None


def columns_read_as_fields(case: Case) -> dict[str, str]:
    """The unchecked fields that came from a column, each with that column's key in `metadata`."""
    return {
        field: column
        for field, column in _unchecked_columns(case.metadata).items()
        if case.has(field)
        and digest(_unchecked_value(case.metadata[column])) == digest(getattr(case, field))
    }


def _unchecked_columns(
    columns: Collection[str], fields: Iterable[str] = UNCHECKED_FIELDS
) -> dict[str, str]:
    """The column of each field's name. An exact spelling comes before any other."""
    by_name = {bare_name(str(column)): column for column in reversed(list(columns))}
    return {
        field: field if field in columns else by_name[bare_name(field)]
        for field in fields
        if bare_name(field) in by_name
    }


def _unchecked_value(cell: Any) -> Any:
    """In a table, JSON comes as text. A blank cell is absent."""
    return None if is_blank(cell) else from_json(cell)


def _pairs(field: str, names: Any) -> list[tuple[str, str]]:
    if field == "labels" and isinstance(names, Mapping):
        return [pair for key, name in names.items() for pair in _pairs(f"labels.{key}", name)]
    if field not in Case.model_fields and not str(field).startswith("labels."):
        hint = choices(str(field), Case.model_fields)
        if isinstance(names, str) and names in Case.model_fields:
            hint = f"The field comes first: {json.dumps({names: field})}."
        raise ConfigError(f"columns= names {field!r}, which is not a field of a case. {hint}")
    listed: Sequence[Any] = (
        names if field == "metadata" and isinstance(names, list | tuple) else [names]
    )
    if not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"columns[{field!r}] must be a column's name, not {preview(names)}.")
    return [(field, name) for name in listed]


def _take_labels(others: dict[str, Any]) -> dict[str, Any]:
    """Remove the columns named like `labels.correct`, and return their values by scorer."""
    columns = [column for column in others if column.lower().startswith("labels.")]
    labels = {column.partition(".")[2]: others.pop(column) for column in columns}
    return {name: label for name, label in labels.items() if not is_null(label)}


def is_null(cell: Any) -> bool:
    return cell is None or is_missing(cell)


def _assign(layout: dict[str, str], field: str, column: str) -> None:
    if field in layout:
        raise ConfigError(f"{layout[field]!r} and {column!r} both give {field}. Keep one.")
    layout[field] = column


def _refuse_near_miss(column: str, taken: set[str]) -> None:
    if bare_name(column) in ("expect", "expected"):
        field = "expected_output"
    elif not (field := _misspelt(bare_name(column))) or field in taken:
        return
    raise ConfigError(
        f"{column!r} is not a field, so no scorer would see it. Rename it to {field!r}, or use "
        f"load_cases(path, columns={json.dumps({field: column})}). If it is something else, "
        f"use columns={json.dumps({'metadata': [column]})}."
    )


@lru_cache(maxsize=4096)
def _misspelt(bare: str) -> str:
    """Return the field of which this name is probably a typo, or ""."""
    if bare in _ORDINARY_WORDS:
        return ""
    alike = [
        field
        for field in _GUARDED
        if field[0] == bare[:1] and abs(len(field) - len(bare)) <= (1 if len(field) < 10 else 2)
    ]
    swapped = [field for field in alike if sorted(field) == sorted(bare)]
    near = swapped or get_close_matches(bare, alike, n=1, cutoff=0.875)
    return _FIELDS[near[0]] if near else ""


def _chat_fields(messages: Any, given: Collection[str]) -> dict[str, Any]:
    """The fields of a row that has `messages` and no input: the last reply is what it expects.

    `given` names the fields that the row has itself.

    Raises:
        ConfigError: `messages` is not a chat, or nothing comes before its reply.
    """
    chat = _chat(messages)
    roles = [_role(message) for message in chat]
    last = max((at for at, role in enumerate(roles) if role in _ASSISTANT), default=len(chat))
    if roles[-1] not in _ASSISTANT and "expected_output" in given:
        last = len(chat)  # the row's own answer follows the whole chat
    before = chat[:last]
    if not (asked := [message for message in before if _role(message) in _USER]):
        raise ConfigError("'messages' has no user message before the last reply. Add one.")
    fields = {"input": before, "name": _chat_name(before, text_of(asked[-1]))}
    # Beside a recorded output the reply may be that same output, which would always match it.
    if last < len(chat) and "output" not in given:
        fields |= _expectations(chat[last])
    return fields


def as_recording(row: Case) -> Case:
    """With no subject, a chat's last reply is the output to score. It cannot also be expected."""
    if row.has("output") or row.messages is None:
        return row
    try:
        derived = _chat_fields(row.messages, ())
    except ConfigError:
        return row
    if digest(derived["input"]) != digest(row.input):
        return row
    own = {field: value for field, value in row if row.has(field)}
    itself = Case(**derived)
    for field in ("expected_output", "expected_steps"):
        if field in own and digest(own[field]) == digest(getattr(itself, field)):
            del own[field]
    return Case(**own)


def text_of(message: Mapping[str, Any]) -> str:
    """A message's text, without its reasoning, media and tool calls."""
    content = message.get("content") or message.get("parts") or message.get("refusal") or ""
    if not isinstance(content, list):
        return str(content)
    texts = (
        part.get("text", part.get("content")) if isinstance(part, Mapping) else part
        for part in content
        if not isinstance(part, Mapping)
        or (part.get("type") in _TEXT_PARTS and not part.get("thought"))
    )
    return "\n".join(text for text in texts if isinstance(text, str))


def _chat(messages: Any) -> list[dict[str, Any]]:
    try:
        chat = read_cell("metadata", messages) if isinstance(messages, str) else messages
    except ValueError as error:
        raise ConfigError(f"'messages' {error}") from None
    chat = to_jsonable(chat)
    if not chat or not isinstance(chat, list):
        raise ConfigError(f"'messages' must be a list like {_A_CHAT}, not {preview(messages)}.")
    for number, message in enumerate(chat, 1):
        # Under an unknown role, the reference answer could reach the subject.
        if not isinstance(message, dict) or _role(message) not in _ASSISTANT + _USER + _OTHERS:
            raise ConfigError(
                f"message {number} needs a role of system, user, assistant or tool, but is "
                f"{preview(message)}."
            )
    return list(chat)


def _role(message: Mapping[str, Any]) -> str:
    return str(message.get("role")).strip().lower()


def _chat_name(chat: list[dict[str, Any]], question: str) -> str:
    """The last question. Many chats end in "yes", so a digest of the rest tells them apart."""
    if len(chat) == 1 and chat[0].get("content") == question:
        return question.strip()
    # A text that is cut may end in part of a secret, which the ellipsis lets redaction find.
    return f"{shorten(question.strip(), 200)} ({digest(chat)[:8]})".strip()


def _expectations(reply: Mapping[str, Any]) -> dict[str, Any]:
    content = reply.get("content")
    blocks = (
        [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    )
    calls = reply.get("tool_calls") or [part for part in blocks if part.get("type") == "tool_use"]
    answer = content if isinstance(content, dict | int | float) else text_of(reply)
    expected = {} if answer == "" else {"expected_output": answer}
    return expected | ({"expected_steps": calls} if calls else {})
