"""Runs programs in this process, alike for recording a release and for testing against it."""

import json
import runpy
import shlex
import shutil
import sys
from contextlib import chdir, contextmanager, redirect_stdout
from inspect import isfunction, signature
from io import StringIO
from pathlib import Path
from unittest.mock import patch

FIXTURES = Path(__file__).parents[1] / "fixtures"
PROGRAMS = Path(__file__).parent / "programs"


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


@contextmanager
def working_in(folder, *sources):
    """Copies the sources' files to a folder, works there, and then forgets its modules."""
    for source in sources:
        shutil.copytree(source, folder, dirs_exist_ok=True)
    try:
        with chdir(folder), patch.object(sys, "path", [str(folder), *sys.path]):
            yield
    finally:
        for path in folder.glob("*.py"):
            if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
                del sys.modules[path.stem]


def set_faults(*faults):
    Path("faults.txt").write_text("".join(f"{fault}\n" for fault in faults), encoding="utf-8")


def command(line):
    """What `evalflow LINE` prints. A new process would take seconds."""
    words = ["evalflow", *shlex.split(line)]
    with patch.object(sys, "argv", words), redirect_stdout(StringIO()) as out:
        try:
            runpy.run_module("evalflow", run_name="__main__")
        except SystemExit as end:
            assert end.code != 2, out.getvalue()
    return out.getvalue()


def json_of(line):
    return json.loads(command(f"{line} --json"))


def open_label_page(shell):
    """The process of `evalflow label` for support.py's last run, and its page's address."""
    words = "evalflow label latest --results-dir results --scorer polite --no-open"
    page = shell.start(*shlex.split(words))
    return page, next(line.strip() for line in page.stdout if "http://" in line)


def run_example():
    """The exit code of a page's examples, run as a script. Tests in it are run as well."""
    with patch.object(sys, "argv", ["example.py"]):
        try:
            names = runpy.run_path("example.py", run_name="__main__")
        except SystemExit as end:
            return end.code
    for name, test in names.items():
        # One that takes fixtures, or that `Evaluation.tests` made, needs pytest to run it.
        if name.startswith("test_") and isfunction(test) and not signature(test).parameters:
            test()
    return 0


def losses(old, new, path="$"):
    """The paths at which the JSON value `new` lacks or changes a part of `old`.

    Keys may be added. Fingerprints are left out, since an old one may read as unknown.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        kept = old.keys() - {"fingerprints", "key"}
        gone = [f"{path}.{key} is gone" for key in kept - new.keys()]
        parts = [(old[key], new[key], f"{path}.{key}") for key in kept & new.keys()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        gone, parts = [], [(old[at], new[at], f"{path}[{at}]") for at in range(len(old))]
    else:
        return [] if old == new else [f"{path} was {old!r}, is {new!r}"]
    return gone + [loss for part in parts for loss in losses(*part)]
