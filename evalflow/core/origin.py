"""Where an evaluation was written, so that another process or a person can find it again."""

import inspect
import os
import shutil
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

command_line: ContextVar[list[str] | None] = ContextVar("evalflow_command_line", default=None)
"""The words of the evalflow command that is under way."""


@dataclass(frozen=True)
class Origin:
    """The namespace of a user's module."""

    namespace: dict[str, Any] = field(repr=False, compare=False)

    @classmethod
    def of_caller(cls) -> Self:
        """The innermost module that is being run, which is where a factory's result is kept."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        return cls(frame.f_globals if frame else {})

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ({},)

    @property
    def module(self) -> str | None:
        """Its import name, if it was run with `python -m` or is part of a package."""
        spec = self.namespace.get("__spec__")
        if spec is None or ("." not in spec.name and self.namespace["__name__"] == spec.name):
            return None
        return str(spec.name)

    @property
    def file(self) -> str | None:
        """Relative, if it lies under the working directory."""
        path = Path(self.namespace.get("__file__") or "")
        return short_path(path) if path.suffix == ".py" else None

    def variable(self, value: object) -> str | None:
        return next((name for name, held in self.namespace.items() if held is value), None)

    def target(self, value: object) -> str | None:
        """`FILE_OR_MODULE:NAME`, if a variable of the module holds the value."""
        place, name = self.module or self.file, self.variable(value)
        return f"{place}:{name}" if place and name else None


def program(name: str) -> str:
    """`python` or `evalflow`, as a shell will find this environment's even if it is not active."""
    python = Path(sys.executable)
    found = shutil.which(name)
    if found and Path(found).parent == python.parent:
        return name
    beside = python if name == "python" else python.with_name(name)
    return short_path(beside) if beside.exists() else name


def is_dry_run() -> bool:
    """Whether the command is to call no model. A script makes its cases before it reads flags."""
    words = command_line.get() or sys.argv[1:]
    return "--dry-run" in words or "--help" in words or words[-1:] == ["-h"]


def short_path(path: Path) -> str:
    """Relative, if it lies under the working directory."""
    path = path.absolute()
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
