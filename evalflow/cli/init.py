"""`evalflow init`."""

import shlex
from importlib.resources import files
from pathlib import Path

from evalflow.cli.flags import Out
from evalflow.core.errors import ConfigError
from evalflow.core.origin import program


def init(folder: Path = Path("evals"), /, *, out: Out) -> None:
    """Write a starter evaluation and its cases, which run at once.

    Parameters
    ----------
    folder
        Where to put them; evals by default.
    """
    templates = {
        folder / template.name.removesuffix(".txt"): template
        for template in files("evalflow.cli").joinpath("starter_files").iterdir()
    }
    for path in sorted(templates):
        if path.exists():
            raise ConfigError(f"{path} is there already. Name another folder: evalflow init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, template in sorted(templates.items()):
            path.write_bytes(template.read_bytes())
            print(f"Wrote {path}", file=out)
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}.") from None
    command = shlex.join([program("evalflow"), "run", str(folder / "starter.py")])
    print(f"\nRun it with:\n  {command}", file=out)
