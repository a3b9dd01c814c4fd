"""A file or folder, on disk or in an object store, and the lock on a run's folder."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from evalflow.core.errors import ConfigError, describe


class StoreError(ConfigError, OSError):
    """A remote store failed, whichever exception its client library raised."""


@dataclass(frozen=True)
class Location:
    """A file or folder on some file system."""

    system: Any
    path: str

    @classmethod
    def of(cls, where: str | os.PathLike[str]) -> Self:
        import fsspec
        from fsspec.implementations.cached import CachingFileSystem

        try:
            system, path = fsspec.url_to_fs(os.fspath(where))
        except (ImportError, ValueError, OSError) as error:
            raise ConfigError(f"Cannot use {where}: {describe(error)}") from None
        # Baselines and reports are rewritten, so a cached copy could give an outdated verdict.
        while isinstance(system, CachingFileSystem):
            system = system.fs
        return cls(system, path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        if self.local is None:
            return str(self.system.unstrip_protocol(self.path))
        here = Path.cwd()
        return str(self.local.relative_to(here) if self.local.is_relative_to(here) else self.local)

    @property
    def local(self) -> Path | None:
        """The path on this machine's disk, or `None` for a remote store."""
        protocols = self.system.protocol
        on_disk = "file" in ([protocols] if isinstance(protocols, str) else protocols)
        return Path(self.path) if on_disk else None

    @property
    def is_stream(self) -> bool:
        """Whether it is a device or a pipe, such as /dev/stdout."""
        return self.local is not None and (self.local.is_char_device() or self.local.is_fifo())

    def names(self) -> list[str]:
        """The names in a folder. There are none if it does not exist."""
        self.system.invalidate_cache(self.path)
        with self._remote_errors("list"), suppress(FileNotFoundError, NotADirectoryError):
            paths = self.system.ls(self.path, detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def read(self, start: int | None = None, end: int | None = None) -> bytes | None:
        """The file's content, or that slice of it. `None` if there is no such file."""
        with self._remote_errors("read"), suppress(FileNotFoundError, NotADirectoryError):
            return bytes(self.system.cat_file(self.path, start=start, end=end))
        return None

    def version(self) -> str:
        """A text that changes when the file does."""
        self.system.invalidate_cache(self.path)
        with self._remote_errors("read"):
            return str(self.system.ukey(self.path))

    def write(self, content: str | bytes) -> None:
        """Replace the file in one step, so that no reader sees a part of it."""
        data = content.encode() if isinstance(content, str) else content
        if self.local is None:
            with self._remote_errors("write"):
                self._upload(data)
            return
        if self.is_stream:
            self.local.write_bytes(data)
            return
        target = self.local.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid4().hex}.tmp")
        try:
            draft.write_bytes(data)
            with suppress(OSError):  # a private file stays private
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            with suppress(OSError):
                draft.unlink()

    def check_writable(self, argument: str, *, folder: bool = False) -> None:
        """Raise `ConfigError` now if writing would fail after the run. Leaves no file behind."""
        path = self.local
        if path is None:
            self._probe(argument, folder)
        if path is None or self.is_stream:
            return
        try:
            if path.exists() and path.is_dir() != folder:
                raise ConfigError(f"{argument} {self} is a {'file' if folder else 'folder'}.")
            candidates = [path, *path.parents] if folder else path.parents
            with tempfile.TemporaryFile(dir=next(each for each in candidates if each.exists())):
                pass
        except OSError as error:
            raise ConfigError(f"{argument} {self} cannot be written: {error.strerror}.") from None

    def _probe(self, argument: str, folder: bool) -> None:
        beside = self.path if folder else self.path.rpartition("/")[0]
        probe = replace(self, path=beside) / f".{uuid4().hex}.tmp"
        try:
            self._check_bucket()
            probe._upload(b"")
        except Exception as error:
            raise ConfigError(f"{argument} {self} cannot be written: {describe(error)}") from None
        with suppress(Exception):  # the right to write need not bring the right to delete
            self.system.rm_file(probe.path)

    @property
    def _bucket(self) -> str:
        """An object store's bucket. Empty where paths start at a root folder, as with SFTP."""
        return self.path.partition("/")[0]

    def _check_bucket(self) -> None:
        """Some stores would create a mistyped bucket at the first upload."""
        try:
            with suppress(PermissionError):  # the credentials may cover only a part of it
                if self._bucket:
                    self.system.info(self._bucket)
        except FileNotFoundError:
            raise FileNotFoundError(f"there is no bucket {self._bucket!r}.") from None

    def _upload(self, data: bytes) -> None:
        if not self._bucket or self.system.exists(self._bucket):  # `makedirs` would create it
            self.system.makedirs(self.path.rpartition("/")[0], exist_ok=True)
        self.system.pipe_file(self.path, data)

    @contextmanager
    def _remote_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.local is not None:
                raise
            raise StoreError(f"Cannot {verb} {self}: {describe(error)}") from error


_HEARTBEAT = 2.0
_PATIENCE = 3 * _HEARTBEAT


def locked(folder: Location) -> AbstractContextManager[None]:
    """Hold the folder's lock, or raise `ConfigError`. A killed process leaves no lock behind."""
    return _heartbeat(folder) if folder.local is None else _file_lock(folder)


def is_locked(folder: Location) -> bool:
    """Whether a run is going on in the folder. It does not wait."""
    file = folder / "run.lock"
    if (content := file.read()) is None:
        return False
    if folder.local is None:  # the clocks may differ a little
        with suppress(Exception):  # not every store keeps times
            return (
                bool(content) and time.time() - folder.system.modified(file.path).timestamp() < 60
            )
        return False
    try:
        with suppress(OSError), _file_lock(folder, patience=0):  # the folder may be read-only
            pass
    except ConfigError:
        return True
    return False


@contextmanager
def _file_lock(folder: Location, patience: float = 0.2) -> Iterator[None]:
    """It waits a moment, since `is_locked` holds the lock for an instant."""
    from filelock import FileLock, Timeout  # slow to import

    lock = FileLock((folder / "run.lock").path, timeout=patience, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise _in_use(folder) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _heartbeat(folder: Location) -> Iterator[None]:
    """An object store has no locks, so the holder keeps changing a file. No clocks are compared."""
    file, done = folder / "run.lock", threading.Event()
    if seen := file.read():
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline and (now := file.read()):
            if now != seen:
                raise _in_use(folder)
            time.sleep(_HEARTBEAT / 4)

    def beat() -> None:
        while not done.wait(_HEARTBEAT):
            with suppress(Exception):  # the journal's writes report a store that has gone
                file.write(uuid4().hex)

    file.write(uuid4().hex)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(_HEARTBEAT)
        with suppress(Exception):
            file.write("")


def _in_use(folder: Location) -> ConfigError:
    return ConfigError(
        f"The run in {folder} is still going, so it cannot be resumed. Wait for it, or stop it."
    )
