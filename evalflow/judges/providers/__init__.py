"""The built-in judges, one provider to a module.

To add one, write a module here with a subclass of `Judge`, and export that from `evalflow`. If the
class sets `flag`, then `--judge` offers it under that name.
"""

import importlib
import pkgutil
from functools import cache

from evalflow.core.errors import ConfigError, choices
from evalflow.judges.base import Judge


@cache
def judges_by_flag() -> dict[str, type[Judge]]:
    """The classes that `--judge` can name."""
    names = (module.name for module in pkgutil.iter_modules(__path__, f"{__name__}."))
    members = (each for name in names for each in vars(importlib.import_module(name)).values())
    judges = (each for each in members if isinstance(each, type) and issubclass(each, Judge))
    return {judge.flag: judge for judge in judges if judge.flag}


def named_judge(name: str, model: str | None = None, url: str | None = None) -> Judge:
    """The judge that `--judge`, `--judge-model` and `--judge-url` describe."""
    judges = judges_by_flag()
    if name not in judges:
        raise ConfigError(f"There is no judge {name!r}. {choices(name, judges)}")
    return judges[name].from_flags(model, url)
