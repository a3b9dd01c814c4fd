"""In a worker process: loads an evaluation's subject as it was at one commit."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from evalflow.core.errors import ConfigError
from evalflow.core.source import is_users_file
from evalflow.run.loader import load_evaluation
from evalflow.subjects import Subject, adapt
from evalflow.subjects.harness import Environment


@dataclass(frozen=True)
class Redirect:
    """An import finder that takes from a worktree whatever would come from the user's checkout.

    Changing `sys.path` is not enough: an editable install may have a finder of its own, and the
    user's code may add an absolute path.
    """

    checkout: Path
    worktree: Path

    def moved(self, path: str) -> str:
        """The same place in the worktree. A virtual environment in the checkout stays."""
        real = Path(path).resolve()
        ours = real.is_relative_to(self.checkout) and not real.is_relative_to(self.worktree)
        if not (ours and is_users_file(f"{real}{os.sep}")):
            return path
        return str(self.worktree / real.relative_to(self.checkout))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = (each for each in sys.meta_path if each is not self)
        specs = (
            each.find_spec(name, path, target) for each in finders if hasattr(each, "find_spec")
        )
        spec = next(filter(None, specs), None)
        if spec is None:
            return None
        inner = spec.submodule_search_locations
        if spec.origin is None and inner and not all(map(self._stays, inner)):  # a namespace
            spec.submodule_search_locations = [self.moved(place) for place in inner]
        if not (spec.has_location and spec.origin) or self._stays(spec.origin):
            return spec
        if Path(file := self.moved(spec.origin)).is_file():
            return spec_from_file_location(name, file)
        # A module may have become a package since, or the other way round.
        if found := PathFinder.find_spec(name, [str(Path(file).parents[inner is not None])]):
            return found
        raise ModuleNotFoundError(f"No module named {name!r} at this commit", name=name)

    def _stays(self, path: str) -> bool:
        return self.moved(path) == path

    def load(self, target: str) -> tuple[Subject, Environment | None]:
        """Move this process to the worktree, and import the evaluation there."""
        place, colon, name = target.partition(".py:")
        file = Path(f"{place}.py" if colon else target).absolute()
        if file.suffix == ".py":  # if the commit has no such file, today's imports its code
            own = Path(self.moved(str(file)))
            target = f"{own if own.is_file() else file}{colon[3:]}{name}"
        moved = [self.moved(entry) for entry in sys.path if not self._stays(entry)]
        sys.path[:] = map(self.moved, sys.path)
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        os.environ["PYTHONPATH"] = os.pathsep.join(
            [*moved, *inherited]
        )  # for the subject's children
        folder = Path(self.moved(str(Path.cwd())))
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        for key, module in list(sys.modules.items()):  # a .pth file may have imported some
            if (source := getattr(module, "__file__", None)) and not self._stays(source):
                del sys.modules[key]
        sys.meta_path.insert(0, self)
        evaluation = load_evaluation(target)
        if evaluation.subject is None:
            raise ConfigError("the evaluation has no subject")
        environment = Environment.checked(evaluation.environment, evaluation.state)
        return adapt(evaluation.subject), environment
