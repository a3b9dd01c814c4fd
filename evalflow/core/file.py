"""`File`, an image or a PDF in an input or an output."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

from pydantic import Field, PrivateAttr

from evalflow.core.errors import ConfigError
from evalflow.core.record import Record
from evalflow.core.values import encodable, preview, to_jsonable

LARGEST_FILE = 20_000_000
"""Bytes. As base64, a file of this size still fits in Anthropic's 32 MB request."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


@dataclass(frozen=True)
class _Content:
    data: bytes
    media_type: str


# The content of every live File, by digest. Equal files share memory through it, and a File's JSON
# form can be turned back into the File, whatever kind of object held it.
_contents = WeakValueDictionary[str, _Content]()


class File(Record):
    """An image (PNG, JPEG, GIF or WebP) or a PDF, anywhere in an input or an output.

    The file is read at once, so it may be deleted or overwritten afterwards. It is identified by
    its content: renaming it changes no fingerprint, and editing it does. Judges get it as media.

    Args:
        path: The file to read, of at most 20 MB.

    Raises:
        ConfigError: The file cannot be read, is too large, or is neither an image nor a PDF.

    Example:
        ```python
        Case(name="taxi", input={"ask": "What is the total?", "receipt": File("taxi.png")})
        ```
    """

    name: str = Field(serialization_alias="$file")
    """The file's name, without its folder."""
    sha256: str
    """The digest of its content."""
    _content: _Content = PrivateAttr()

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ConfigError(f"File needs a path, not {preview(path)}. See also File.from_bytes.")
        self._hold(_read(Path(path)), Path(path).name)

    @classmethod
    def from_bytes(cls, content: bytes, name: str = "file") -> Self:
        """Make a file from an image or a PDF in memory.

        Args:
            content: The file's bytes.
            name: What reports call it.
        """
        file = cls.__new__(cls)
        file._hold(bytes(content), name)
        return file

    def _hold(self, data: bytes, name: str) -> None:
        if len(data) > LARGEST_FILE:
            raise ConfigError(f"The file {name!r} is over {LARGEST_FILE // 10**6} MB.")
        if (media_type := media_type_of(data)) is None:
            raise ConfigError(f"The file {name!r} is not a PNG, JPEG, GIF, WebP or PDF.")
        super().__init__(name=encodable(name), sha256=sha256(data).hexdigest())
        self._content = _contents.setdefault(self.sha256, _Content(data, media_type))

    @property
    def content(self) -> bytes:
        """The file's bytes."""
        return self._content.data

    @property
    def media_type(self) -> str:
        """Its type as told by its content, such as `image/png`."""
        return self._content.media_type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and other.sha256 == self.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __fingerprint__(self) -> object:
        return self.sha256

    def __deepcopy__(self, memo: object = None) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.content, self.name)

    def __repr__(self) -> str:
        return f"File({self.name!r})"

    __str__ = __repr__


def media_type_of(data: bytes) -> str | None:
    """The type of an image or a PDF, from its first bytes. `None` for anything else."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.S)), None)


def open_files(value: Any, folder: Path) -> Any:
    """Replace each `{"$file": path}` in plain data with a `File`. Paths start at `folder`."""

    def open_(reference: dict[str, Any]) -> Any:
        path = reference["$file"]
        if not isinstance(path, str) or reference.keys() - {"$file", "sha256"}:
            raise ConfigError(f'A file is written {{"$file": path}}, not {preview(reference)}.')
        return File(folder / path)

    return _replace(value, open_)


def replace_saved_files(value: Any, replacement: Callable[[str, str], Any]) -> Any:
    """Replace the JSON form of each `File` in plain data with `replacement(name, sha256)`."""

    def replace(saved: dict[str, Any]) -> Any:
        match saved:
            case {"$file": str(name), "sha256": str(key)} if re.fullmatch("[0-9a-f]{64}", key):
                return replacement(name, key)
        return saved

    return _replace(value, replace)


def live_file(name: str, digest: str) -> File | None:
    """The file with this digest, if a `File` in this process holds its content."""
    if (content := _contents.get(digest)) is None:
        return None
    file = File.model_construct(name=name, sha256=digest)
    file._content = content
    return file


def files_in(value: object) -> list[File]:
    """Every `File` in any value, however deep."""
    if not _contents:
        return []
    found: list[File | None] = []
    replace_saved_files(to_jsonable(value), lambda *saved: found.append(live_file(*saved)))
    return [file for file in found if file is not None]


def _replace(value: Any, replace: Callable[[dict[str, Any]], Any]) -> Any:
    if type(value) is list:
        return [_replace(item, replace) for item in value]
    if type(value) is not dict:
        return value
    if "$file" in value:
        return replace(value)
    return {key: _replace(item, replace) for key, item in value.items()}


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # reading a pipe would wait for ever
            raise OSError("it is not a regular file")
        with path.open("rb") as file:
            return file.read(LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the file {str(path)!r}: {why}.") from None
