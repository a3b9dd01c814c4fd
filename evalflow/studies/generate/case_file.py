"""Writes a new file of cases, and never over another."""

import json
from collections.abc import Iterable
from pathlib import Path

from evalflow.core.errors import ConfigError
from evalflow.settings import Pathish
from evalflow.store.location import Location


def new_case_file(out: Pathish) -> Path:
    """Raise `ConfigError` now if the cases could not be written there."""
    if (path := Location.of(out).local) is None or path.suffix.lower() != ".jsonl":
        raise ConfigError(f"The cases go in a local file whose name ends in .jsonl, not {out}.")
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{out} is there already. Name another file, or delete that one.")
    Location.of(out).check_writable("--out")
    return Path(out).expanduser()


def as_lines(rows: Iterable[object]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_new(file: Path, text: str) -> None:
    """Write the whole file or none of it. A file that has appeared meanwhile is left alone."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(exist_ok=False)
        try:
            Location.of(file).write(text)
        except OSError:
            file.unlink()
            raise
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
