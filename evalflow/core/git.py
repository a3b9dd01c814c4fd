"""Runs git, and reads which commit is checked out."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from evalflow.core.errors import ConfigError, describe
from evalflow.core.experiment import Commit

# A hook sets these, and they would point each command at the repository and index of its caller.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# A file system monitor is a hook too, or a daemon that would outlive the run.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")
_PATIENCE = 3.0
"""Seconds that a run waits for git."""
_too_slow: set[tuple[Path, str]] = set()
"""Folders and commands that took longer, so that a suite or a comparison waits only once."""


def git(folder: Path, *words: str, timeout: float | None = None) -> str:
    """What the command prints. If it fails, raises `ConfigError` with git's own message."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *_NO_HOOKS, *words],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in _OF_A_HOOK},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # or Ctrl-C would leave its work half done
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"git {words[0]} took over {timeout:g} s") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"git could not run: {describe(error)}") from None
    if done.returncode:
        raise ConfigError(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


def folders_to_try(file: str | None) -> list[Path]:
    """Where an evaluation's repository may be: around its file, or else the working directory."""
    return list(dict.fromkeys([Path(file).absolute().parent if file else Path.cwd(), Path.cwd()]))


def current_commit(file: str | None) -> Commit | None:
    """Of the repository of an evaluation's file. `None` without a repository, a commit or git."""
    for folder in folders_to_try(file):
        with suppress(ConfigError):
            if not (head := _if_quick(folder, "rev-parse", "--verify", "HEAD")):
                return None
            changes = _if_quick(folder, "status", "--porcelain", "--untracked-files=no")
            return Commit(id=head.strip(), clean=None if changes is None else not changes)
    return None


def _if_quick(folder: Path, command: str, *words: str) -> str | None:
    if (folder, command) not in _too_slow:
        with suppress(TimeoutError):
            return git(folder, command, *words, timeout=_PATIENCE)
        _too_slow.add((folder, command))
    return None
