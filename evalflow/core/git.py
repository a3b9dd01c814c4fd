"""Runs git, and reads which commit is checked out."""

import os
import subprocess
from pathlib import Path

from evalflow.core.errors import ConfigError, describe
from evalflow.core.experiment import Commit

# A hook sets these, and they would point each command at the repository and index of its caller.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_TO_READ_THE_COMMIT = 10.0


def git(folder: Path, *words: str, timeout: float | None = None) -> str:
    """What the command prints. If it fails, raises `ConfigError` with git's own message."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-c", f"core.hooksPath={os.devnull}", *words],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _OF_A_HOOK},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # or Ctrl-C would leave its work half done
            check=False,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"git could not run: {describe(error)}") from None
    if done.returncode:
        raise ConfigError(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


def folders_to_try(file: str | None) -> list[Path]:
    """Where an evaluation's repository may be: around its file, or else the working directory."""
    return list(dict.fromkeys([Path(file).absolute().parent if file else Path.cwd(), Path.cwd()]))


def current_commit(file: str | None) -> Commit | None:
    """Of the repository of an evaluation's file. `None` without a repository, a commit or git."""
    status = "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no"
    for folder in folders_to_try(file):
        try:
            lines = git(folder, *status, timeout=_TO_READ_THE_COMMIT).splitlines()
        except ConfigError:
            continue
        head = lines[0].removeprefix("# branch.oid ")
        clean = all(line.startswith("#") for line in lines)
        return None if head == "(initial)" else Commit(id=head, clean=clean)
    return None
