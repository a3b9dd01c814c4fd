"""Telling the user's own code from installed packages and from evalflow."""

import importlib.util
import os
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, ModuleType

EVALFLOW = f"{Path(__file__).parent.parent}{os.sep}"

_INSTALLED = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), EVALFLOW, "<frozen")


def is_users(code: FunctionType | type | ModuleType) -> bool:
    if isinstance(code, FunctionType):
        return _is_users_file(code.__code__.co_filename)
    module = code if isinstance(code, ModuleType) else sys.modules.get(code.__module__)
    if getattr(module, "__name__", "").partition(".")[0] in sys.stdlib_module_names:
        return False
    return _is_users_file(getattr(module, "__file__", None) or "")


def users_file(module: str) -> Path | None:
    """The source of a module that may not be imported yet, if it is the user's."""
    top = importlib.util.find_spec(module.partition(".")[0])
    if top is None or (top.origin and not (top.has_location and _is_users_file(top.origin))):
        return None
    spec = importlib.util.find_spec(module)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_users_file(file: str) -> bool:
    return not file.startswith(_INSTALLED) and "site-packages" not in file
