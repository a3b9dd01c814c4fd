"""A git repository's commits, and worktrees of them that leave the user's checkout alone."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path
from typing import Self
from uuid import uuid4

from filelock import FileLock

from evalflow.core.errors import ConfigError
from evalflow.core.git import folders_to_try, git
from evalflow.core.record import Name, Record
from evalflow.core.source import is_users_file
from evalflow.core.values import encodable
from evalflow.reports.text import listing

_PREFIX = "evalflow-bisect-"
# Of one untracked file or folder that is copied to each worktree.
_MOST_FILES, _MOST_BYTES = 10_000, 500_000_000
_NOT_DATA = {"CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", ".git"}


class CommitDetails(Record):
    id: Name
    title: str
    author: str
    date: str
    files: list[str]
    """Those that differ from the candidate before it."""


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, file: str | None) -> Self:
        """The repository of an evaluation's file. Raises `ConfigError` unless it is clean."""
        why = ""
        for folder in folders_to_try(file):
            try:
                root = Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
            except ConfigError as error:
                why = str(error)
                continue
            status = git(root, "status", "--porcelain", "--untracked-files=no").splitlines()
            if changed := [line[3:] for line in status]:
                raise ConfigError(
                    f"There are uncommitted changes to {listing(changed)}, and only commits can be "
                    "bisected. Commit or stash them."
                )
            return cls(root.resolve())
        raise ConfigError(f"Bisecting needs a git repository, and {Path.cwd()} is in none ({why}).")

    def resolve(self, revision: str, end: str) -> str:
        peeled = f"{revision}^{{commit}}"
        try:
            found = git(self.root, "rev-parse", "--verify", "--end-of-options", peeled).strip()
        except ConfigError:
            found = ""
        if not found.isalnum():  # as for "^main"
            raise self._lacking(f"The {end} end, {revision!r}, is no commit in {self.root}.")
        return found

    def between(self, good: str, bad: str) -> list[str]:
        """`good`, and then the first parents that lead from it to `bad`. A merge is one change."""
        span = f"{good}..{bad}", "--"
        descendants = set(git(self.root, "rev-list", "--ancestry-path", *span).split())
        line = git(self.root, "rev-list", "--first-parent", "--reverse", *span).split()
        if good == bad:
            raise ConfigError(
                f"Both ends are commit {good[:10]}, so no commit is to blame. If a run of it went "
                "red, the cause lies outside the repository, or in changes that were not committed."
            )
        if bad not in descendants:
            raise self._lacking(
                f"The good end, {good[:10]}, is no ancestor of the bad end, {bad[:10]}. Name an "
                "earlier commit with --good, such as the one that `git merge-base` gives."
            )
        return [good, *(commit for commit in line if commit in descendants)]

    def details(self, commit: str, before: str) -> CommitDetails:
        shown = git(self.root, "rev-list", "-1", "--format=%an%n%as%n%s", commit, "--")
        author, date, title = encodable(shown).split("\n")[1:4]
        files = list(map(encodable, self._changed(before, commit)))
        return CommitDetails(id=commit, title=title, author=author, date=date, files=files)

    def installed_copies(self, good: str, bad: str) -> list[str]:
        """The packages that changed in the range, and that Python imports from site-packages."""
        found: dict[str, None] = {}
        for file in (self.root / name for name in self._changed(good, bad)):
            top = file
            while top.parent != self.root and (top.parent / "__init__.py").is_file():
                top = top.parent
            spec = PathFinder.find_spec(top.stem) if top.stem.isidentifier() else None
            if spec and spec.origin and not is_users_file(spec.origin):
                site = Path(spec.origin).parents[bool(spec.submodule_search_locations)]
                if (site / file.relative_to(top.parent)).exists():
                    found[top.stem] = None
        return list(found)

    def _changed(self, before: str, after: str) -> list[str]:
        names = git(self.root, "diff-tree", "-r", "--name-only", "-z", before, after, "--")
        return names.split("\0")[:-1]

    def _lacking(self, message: str) -> ConfigError:
        if git(self.root, "rev-parse", "--is-shallow-repository").strip() == "true":
            message += (
                " This is a shallow clone, which lacks older commits: run `git fetch --unshallow`, "
                "or give actions/checkout `fetch-depth: 0`."
            )
        return ConfigError(message)


class Worktrees:
    """Worktrees in a temporary folder, whose lock shows that their process is alive."""

    def __init__(self, root: Path, results: Path) -> None:
        self._root, self._results, self._turn = root, results.resolve(), threading.Lock()
        self._folder = Path(tempfile.gettempdir()).resolve() / f"{_PREFIX}{uuid4().hex}"
        self._lock = FileLock(self._folder / "lock", thread_local=False)
        self._closed = False
        self._untracked: list[Path] = []
        self.too_large: list[str] = []
        for name in git(root, "ls-files", "--others", "--directory", "-z").split("\0")[:-1]:
            files = list(islice(self._files(root / name), _MOST_FILES + 1))
            if len(files) > _MOST_FILES or sum(x.lstat().st_size for x in files) > _MOST_BYTES:
                self.too_large.append(name)
            else:
                self._untracked += (file.relative_to(root) for file in files)

    def add(self, commit: str) -> Path:
        """Check out a commit, with copies of what git does not track, such as .env or an index.

        With links in place of copies, an old subject could write to the user's files.
        """
        path = self._folder / commit
        with self._turn:
            if self._closed:
                raise ConfigError("the search has ended")
            if not self._lock.is_locked:
                self._clear_stale()
                self._folder.mkdir(mode=0o700)
                self._lock.acquire()
            git(self._root, "worktree", "add", "--detach", str(path), commit)
            for name in self._untracked:
                if not os.path.lexists(path / name):
                    with suppress(OSError):  # it has gone, or the commit has a file in its way
                        (path / name).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy2(self._root / name, path / name, follow_symlinks=False)
        return path

    def remove(self, commit: str) -> None:
        with self._turn:
            self._remove(self._folder / commit)

    def close(self) -> None:
        with self._turn:
            self._closed = True
            self._lock.release()
            self._clear_stale()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _files(self, path: Path) -> Iterator[Path]:
        """Those at or under a path, without results, caches, environments and other checkouts."""
        if path.is_symlink() or path.is_file():
            yield path
        elif path != self._results and path.name not in ("__pycache__", "node_modules"):
            with suppress(OSError):
                if _NOT_DATA.isdisjoint(each.name for each in path.iterdir()):
                    for each in path.iterdir():
                        yield from self._files(each)

    def _clear_stale(self) -> None:
        """Not `git worktree prune`, which would also forget the user's own on an absent disk."""
        listed = git(self._root, "worktree", "list", "--porcelain").splitlines()
        paths = [Path(line[9:]) for line in listed if line.startswith("worktree ")]
        ours = [path for path in paths if path.parent.name.startswith(_PREFIX)]
        for folder in {path.parent for path in ours if len(path.name) in (40, 64)}:
            with suppress(OSError), FileLock(folder / "lock", blocking=False):
                for path in (path for path in ours if path.parent == folder):
                    self._remove(path)
                shutil.rmtree(folder)

    def _remove(self, path: Path) -> None:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(ConfigError):  # it was never added, or the next search will clear it
            git(self._root, "worktree", "remove", "--force", "--force", str(path))
