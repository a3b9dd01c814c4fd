"""Finds the evaluations in folders, globs and files."""

import ast
import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType

from evalflow.core.errors import ConfigError
from evalflow.core.signatures import is_instance
from evalflow.run.loader import import_root, load_evaluation, load_module
from evalflow.settings import EvaluationArguments

_NOT_SEARCHED = {"conftest.py", "setup.py", "node_modules"}


@dataclass(frozen=True)
class Member:
    evaluation: EvaluationArguments
    place: str
    """Its file or module."""
    variable: str | None
    """`None` if it is in a list or a dict."""

    @property
    def target(self) -> str | None:
        """What to give `evalflow run` for this evaluation alone."""
        return self.variable and f"{self.place}:{self.variable}".removesuffix(":evaluation")


@dataclass
class Found:
    members: list[Member] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    """By file, why it could not be imported."""
    helpers: list[str] = field(default_factory=list)
    """The files that hold no evaluation."""


def is_suite(targets: Sequence[str]) -> bool:
    """A file or module that has an `evaluation` stands for that one alone."""
    target, is_folder = targets[0], Path(targets[0]).is_dir()
    if len(targets) > 1 or _is_glob(target) or (is_folder and not target.isidentifier()):
        return True
    if is_folder and not (Path(f"{target}.py").exists() or Path(target, "__init__.py").exists()):
        return True
    module, place, name = load_module(target)
    if name or _has_default(module):
        return False
    return is_folder or len(_held_by(module, place)) > 1


def suite_name(targets: Sequence[str]) -> str:
    """That of the folder or file that holds them all."""
    common = Path(os.path.commonpath([Path(target).resolve() for target in targets]))
    return next(each.stem or "all" for each in (common, *common.parents) if each.exists())


def find_members(targets: Sequence[str]) -> Found:
    """Import each file. Raises `ConfigError` if a folder or a glob has no evaluation at all."""
    files = {target: _expand(target) for target in targets}
    places = list(dict.fromkeys(place for each in files.values() for place in each))
    modules, found = _Modules(places), Found()
    members: dict[object, Member] = {}
    for place in places:
        try:
            held = modules.load(place)
        except ConfigError as error:
            found.errors[place] = str(error)
            continue
        found.helpers += [place] * (not held)
        for member in held:
            members.setdefault(_identity(member.evaluation), member)
    found.members, helpers = list(members.values()), set(found.helpers)
    for target, own in files.items():
        if helpers.issuperset(own) and (own != [target] or helpers.issuperset(places)):
            raise ConfigError(
                f"There is no evaluation in {target}. Keep each in a variable of a .py file, as in "
                "`evaluation = Evaluation(...)`."
            )
    return found


def _is_glob(target: str) -> bool:
    return target != glob.escape(target) and not Path(target.partition(":")[0]).exists()


def _expand(target: str) -> list[str]:
    if _is_glob(target):
        paths = sorted(map(Path, glob.glob(target, recursive=True)))  # noqa: PTH207 (it may be absolute)
    elif Path(target).is_dir():
        paths = sorted(Path(target).iterdir())
    else:
        return [target]
    return [str(file) for file in _python_files(paths)]


def _python_files(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        hidden = path.name.startswith((".", "_")) and path.name != "__init__.py"
        if hidden or path.name in _NOT_SEARCHED or (path / "pyvenv.cfg").exists():
            continue
        if path.suffix == ".py":
            yield path
        elif path.is_dir():
            yield from _python_files(sorted(path.iterdir()))


def _held_by(module: ModuleType, place: str) -> list[Member]:
    """Those that it imports count only if it makes none: they may be the templates of its own."""
    held: dict[int, Member] = {}
    for variable, value in vars(module).items():
        is_container = type(value) in (list, tuple, dict)
        items = (value.values() if type(value) is dict else value) if is_container else [value]
        for item in items if not variable.startswith("_") else ():
            is_flow = is_instance(item, "prefect", "Flow")
            each = getattr(item, "evaluation", None) if is_flow else item
            if isinstance(each, EvaluationArguments) and not (is_container and id(each) in held):
                held[id(each)] = Member(each, place, None if is_container else variable)
    own = {key for key, each in held.items() if each.evaluation.origin.namespace is vars(module)}
    if _has_default(module):
        evaluation = load_evaluation(f"{place}:evaluation")  # it may be a function, or a flow
        held[id(evaluation)] = Member(evaluation, place, "evaluation")
        own.add(id(evaluation))
    return [each for key, each in held.items() if key in own or not own]


def _has_default(module: ModuleType) -> bool:
    """A package's `evaluation` may be only its file evaluation.py."""
    return not isinstance(getattr(module, "evaluation", module), ModuleType)


def _identity(evaluation: EvaluationArguments) -> object:
    """The same for the copies that arise when one file is imported under two names."""
    origin = evaluation.origin
    variable = origin.variable(evaluation)
    return (origin.file, variable) if origin.file and variable else id(evaluation)


class _Modules:
    """Imports files from several folders into one process, where a module's name must be unique."""

    def __init__(self, places: Sequence[str]) -> None:
        self._here = Path.cwd().resolve()
        folders = {self._here, *(each for place in places for each in _search_path(place))}
        self._providers: dict[str, list[Path]] = {}
        """By a name that can be imported, the files and folders that have it."""
        for path in (path for folder in sorted(folders) for path in sorted(folder.iterdir())):
            if path.suffix == ".py" or path.is_dir():
                self._providers.setdefault(path.stem, []).append(path)
        self._folders, self._read = folders, cache(_Source)

    def load(self, place: str) -> list[Member]:
        self._check_imports(_search_path(place))
        try:
            module, file, name = load_module(place)
            held = [Member(load_evaluation(place), file, name)] if name else _held_by(module, place)
            if Path.cwd().resolve() != self._here:
                raise ConfigError(
                    f"Importing {place} changes the working directory, which a suite shares. "
                    "Build its paths from `Path(__file__).parent`."
                )
        finally:
            os.chdir(self._here)
        if not held and self._hides_an_evaluation(Path(file)):
            raise ConfigError(
                f"{place} calls Evaluation(), but keeps no evaluation in a variable. If it is no "
                "part of the suite, start its name with an underscore."
            )
        if len(self._providers.get(Path(file).stem, ())) > 1:
            import cloudpickle  # type: ignore[import-untyped]

            # A worker process that imported it by name might get the other file.
            cloudpickle.register_pickle_by_value(module)
        return held

    def _check_imports(self, folders: Sequence[Path]) -> None:
        """Refuse a file whose imports might give it a module of another folder."""
        files = (file for folder in folders[:1] for file in folder.glob("*.py"))
        for name in sorted(
            {x.partition(".")[0] for file in files for x in self._read(file).imports}
        ):
            paths = self._providers.get(name, [])
            # Python takes a folder with no __init__.py only if nothing else has the name.
            regular = [each for each in paths if each.suffix or (each / "__init__.py").exists()]
            rivals = regular or [each for each in paths if any(each.glob("*.py"))]
            if len(rivals) > 1 and any(x.parent not in (*folders, self._here) for x in rivals):
                raise ConfigError(
                    f"`import {name}` could mean {' or '.join(map(os.path.relpath, rivals))}, and "
                    "a suite shares its modules. Rename one, or add an __init__.py to each folder "
                    f"and write `from . import {name}`."
                )

    def _hides_an_evaluation(self, file: Path) -> bool:
        """As in a `main()`. A helper that makes evaluations for other files is imported by them."""
        if file.name.startswith("test_") or not self._read(file).calls_evaluation:
            return False
        sources = (self._read(each) for folder in self._folders for each in folder.glob("*.py"))
        return not any(file.stem in name.split(".") for each in sources for name in each.imports)


class _Source:
    """What a file does without running it: an import in a subject happens only during the run."""

    def __init__(self, file: Path) -> None:
        self.imports: set[str] = set()
        """A relative one starts with a dot."""
        self.calls_evaluation = False
        with suppress(SyntaxError, ValueError, OSError):  # importing it will say so
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    self.imports.update(each.name for each in node.names)
                elif isinstance(node, ast.ImportFrom):
                    module = "." * node.level + (node.module or "")
                    self.imports.update(f"{module}.{each.name}" for each in node.names)
                elif isinstance(node, ast.Call):
                    called = getattr(node.func, "id", getattr(node.func, "attr", None))
                    self.calls_evaluation |= called == "Evaluation"


def _search_path(place: str) -> list[Path]:
    """The folders that importing a file puts on Python's path, its own first."""
    file = Path(place if place.endswith(".py") else place.rpartition(":")[0]).resolve()
    return [file.parent, import_root(file)] if file.is_file() else []
