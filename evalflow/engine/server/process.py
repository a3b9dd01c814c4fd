"""A Prefect server's process. It is run as a script, and imports nothing of evalflow.

The embedded one prints its port once it is ready, and ends when its standard input closes. That
happens however the parent dies, on every platform.
"""

import asyncio
import gc
import hashlib
import os
import re
import runpy
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

_SQLITE = "sqlite+aiosqlite:///"


def main() -> None:
    gc.set_threshold(50_000)  # by default, garbage collection is a fifth of the server's work
    if sys.argv[1] == "lasting":
        _serve_lasting(sys.argv[2])
        return
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()  # imports make no garbage
    if sys.argv[1] == "migrate":
        _migrate()
        return
    if sys.argv[1] == "embedded":
        from prefect.settings import get_current_settings

        if get_current_settings().api.url:  # a profile names a server, so this one is not needed
            return
    prepare_database()
    if sys.argv[1] == "embedded":
        asyncio.run(_serve())


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def prepare_database() -> None:
    """Create or upgrade the database, one process at a time, and never leave half of a new one."""
    import prefect
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    secret = settings.server.database.connection_url
    url = secret.get_secret_value() if secret else ""
    if not url.startswith(_SQLITE):
        _migrate()
        return
    database = Path(url.removeprefix(_SQLITE))
    database.parent.mkdir(parents=True, exist_ok=True)
    stamp = database.with_name(f"{database.name}.evalflow")
    with _locked(stamp):
        if not database.exists():
            _create(database, prefect.__version__)
        elif stamp.exists() and stamp.read_text() == f"{prefect.__version__} {_revision(database)}":
            return
        else:
            _migrate()
        stamp.write_text(f"{prefect.__version__} {_revision(database)}")


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """SQLite's own lock is the one that every platform has, and it ends with its process."""
    with closing(sqlite3.connect(f"{file}-lock", timeout=600)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        yield


def _create(database: Path, version: str) -> None:
    """Copy the empty database of this Prefect version. Migrating takes seconds, so it is cached."""
    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalflow"
        cache.mkdir(parents=True, exist_ok=True)
        empty = cache / f"prefect-{version}-sqlite-{sqlite3.sqlite_version}.db"
        with _locked(empty):
            if not _is_sound(empty):
                _create_by_migrating(empty)
            shutil.copyfile(empty, _draft(database)).replace(database)
    except (OSError, RuntimeError, sqlite3.Error):  # no home, or one that cannot be written to
        _create_by_migrating(database)


def _is_sound(database: Path) -> bool:
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(database)) as connection:
        whole = connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return whole and _revision(database) is not None
    return False


def _draft(database: Path) -> Path:
    draft = database.with_name(f"{database.name}.new")
    for leftover in ("", "-wal", "-shm", "-journal"):
        Path(f"{draft}{leftover}").unlink(missing_ok=True)
    return draft


def _create_by_migrating(database: Path) -> None:
    draft = _draft(database)
    # In a process of its own, since Prefect keeps the first database URL that it sees.
    with subprocess.Popen(
        [sys.executable, "-P", __file__, "migrate"],
        stdin=subprocess.PIPE,
        env=os.environ | {"PREFECT_SERVER_DATABASE_CONNECTION_URL": f"{_SQLITE}{draft}"},
    ) as migration:
        if migration.wait():
            sys.exit("The database could not be created.")
    with closing(sqlite3.connect(draft)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    draft.replace(database)


def _migrate() -> None:
    from prefect.server.database import provide_database_interface

    async def migrate() -> None:
        database = provide_database_interface()
        await database.create_db()
        await (await database.engine()).dispose()

    asyncio.run(migrate())


def _revision(database: Path) -> str | None:
    with closing(sqlite3.connect(database, timeout=60)) as connection:
        try:
            return str(connection.execute("SELECT * FROM alembic_version").fetchone())
        except sqlite3.OperationalError:
            return None


def _patches() -> Any:
    """patches.py, loaded by its path, since importing evalflow would delay the server's start."""
    spec = spec_from_file_location("server_patches", Path(__file__).with_name("patches.py"))
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def lasting_ports(home: Path, database: str = "*") -> Iterator[int]:
    """The ports of the lasting servers that are running in this Prefect home.

    Each holds the lock on a file that is named for its database and port. A server that was killed
    holds none, so whatever has taken its port since is never asked.
    """
    for sign in sorted(home.glob(f"evalflow-ui/{database}.*.lock")):
        try:
            with closing(sqlite3.connect(sign, timeout=0)) as lock:
                lock.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            port = sign.name.split(".")[1]
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY and port.isdecimal():
                yield int(port)


def home_and_database() -> tuple[Path, str]:
    """From Prefect's settings. The database is given as a digest of its URL, less any password."""
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    secret = settings.server.database.connection_url
    url = secret.get_secret_value() if secret else ""
    if url.startswith(_SQLITE):
        url = str(Path(url.removeprefix(_SQLITE)).resolve())
    return settings.home, hashlib.sha256(re.sub(r":[^:]*@", "@", url).encode()).hexdigest()[:12]


def _serve_lasting(port: str) -> None:
    _patches().patch_lasting()
    home, database = home_and_database()
    sign = home / "evalflow-ui" / f"{database}.{port}.lock"
    sign.parent.mkdir(parents=True, exist_ok=True)
    sys.argv = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port]
    with closing(sqlite3.connect(sign)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        runpy.run_module("prefect", run_name="__main__")


async def _serve() -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    _patches().patch_embedded()
    listener = socket.create_server(("127.0.0.1", 0))
    # asyncio leaves this off for a socket that it did not make, and each answer is then 40 ms late.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = create_app(ephemeral=True)
    config = uvicorn.Config(app, log_level="error", lifespan="on", ws_per_message_deflate=False)
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    while not server.started and not serving.done():
        await asyncio.sleep(0.005)
    gc.freeze()
    gc.enable()
    if server.started:
        print(f"port {listener.getsockname()[1]}", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe any more
    await serving


if __name__ == "__main__":
    main()
