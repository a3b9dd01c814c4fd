"""Finds a user's object from `FILE_OR_MODULE[:NAME]`."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from evalflow.core.errors import ConfigError, describe
from evalflow.core.origin import short_path
from evalflow.core.source import is_users_file
from evalflow.settings import EvaluationArguments

Loader = Callable[[], EvaluationArguments]
"""Imports an evaluation. It can be pickled, for a worker process to call."""

_loading: ContextVar[str | None] = ContextVar("evalflow_loading", default=None)


def check_not_loading() -> None:
    """Refuse a run that starts while evalflow imports its module: it would be paid for twice."""
    if doing := _loading.get():
        raise ConfigError(
            f'{doing} starts a run. Put that call under `if __name__ == "__main__":`.'
        )


def load_evaluation(target: str) -> EvaluationArguments:
    """The evaluation itself, its flow, or a function of no arguments that returns one."""
    found = load_object(target, "evaluation")
    found = getattr(found, "evaluation", found)  # an evaluation's flow stands for it
    if callable(found):
        found = users_code(f"Calling {target}", found)
    if not isinstance(found, EvaluationArguments):
        raise ConfigError(f"{target} gives a {type(found).__name__}, not an Evaluation.")
    return found


def load_module(target: str) -> tuple[ModuleType, str, str | None]:
    """Import the module of `FILE_OR_MODULE[:NAME]`. Returns it, with the two parts."""
    place, colon, name = target.rpartition(":")
    named = bool(colon) and name.isidentifier()
    place = place if named else target
    return users_code(f"Importing {place}", lambda: _import(place)), place, name if named else None


def load_object(target: str, default_name: str) -> Any:
    module, place, name = load_module(target)
    name = name or default_name
    if not hasattr(module, name):
        others = [
            key for key, value in vars(module).items() if isinstance(value, EvaluationArguments)
        ]
        hint = (
            f"{place}:{others[0]}" if others and default_name == "evaluation" else f"{place}:NAME"
        )
        raise ConfigError(f"{place} has no `{name}`. Define it, or name another as in {hint}.")
    return getattr(module, name)


def _import(place: str) -> ModuleType:
    _search(Path.cwd())
    path = Path(place)
    if path.suffix != ".py":
        if not all(part.isidentifier() for part in place.split(".")):
            raise ConfigError(f"{place} is neither a .py file nor a module's name.")
        if path.is_file():
            raise ConfigError(f"{place} is not a .py file. For cases, use --subject and --golden.")
        return importlib.import_module(place)
    if not path.is_file():
        raise ConfigError(f"There is no file {place}.")
    path = path.resolve()
    root = import_root(path)
    _search(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if root != path.parent:  # part of a package, so that its relative imports work
        sys.path.append(str(path.parent))
        module = importlib.import_module(name)
        if not _is_from(module, path):
            raise ConfigError(f"{place} and {module.__file__} are both {name}. Rename a package.")
        return module
    while name in sys.modules:
        if _is_from(sys.modules[name], path):
            return sys.modules[name]
        name = f"evalflow_user_{name}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)  # or the next import would get the half that did run
        raise
    return module


def import_root(file: Path) -> Path:
    """The nearest folder above a file that is not a package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").is_file())


def _is_from(module: ModuleType, file: Path) -> bool:
    return Path(getattr(module, "__file__", None) or "").resolve() == file


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def users_code(doing: str, action: Callable[[], Any]) -> Any:
    """Call it, and turn what it raises into a `ConfigError` that names the user's line."""
    token = _loading.set(doing)
    try:
        return action()
    except (ConfigError, KeyboardInterrupt):
        raise
    except BaseException as error:  # such as SystemExit, or pytest's Skipped
        frames = traceback.extract_tb(error.__traceback__)
        users = [
            frame for frame in frames if is_users_file(frame.filename) and frame.filename[0] != "<"
        ]
        # An evaluation may be part of an installed package.
        users = users or [frame for frame in frames if frame.name == "<module>"][:1]
        last = users[-1] if users else None
        where = f" at {short_path(Path(last.filename))}, line {last.lineno}" if last else ""
        raise ConfigError(f"{doing} failed{where}: {describe(error)}") from error
    finally:
        _loading.reset(token)
