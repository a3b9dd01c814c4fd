"""Starts Prefect servers. The embedded one serves a whole process."""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import NoReturn

from evalflow.core.errors import ConfigError
from evalflow.engine.server.process import lasting_ports

BATCHING = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "500",
}
"""In batches, recording takes a fifth of the time, and the event feed keeps up with it."""

# Automations and the event feed would double the server's work, and a server this short-lived has
# no use for them. process.py does the migrations.
_EMBEDDED = BATCHING | {
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_EVENTS_STREAM_OUT_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    # Or Prefect would note the blocks as registered, and a lasting server would skip them too.
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
_START_LIMIT = 300
_SCRIPT = [sys.executable, "-P", str(Path(__file__).with_name("process.py"))]


class ServerProcess:
    """process.py as a child process. Its job is "embedded", or "prepare" for the database alone."""

    def __init__(self, job: str) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._url: str | None = None
        self._process = subprocess.Popen(
            [*_SCRIPT, job],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | _EMBEDDED,
            start_new_session=True,  # Ctrl-C must leave it up until the run's end is recorded
        )
        atexit.register(self.stop)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def url(self) -> str:
        """The server's API address. Waits until the server is ready."""
        if self._url is None:
            assert self._process.stdout is not None
            limit = threading.Timer(_START_LIMIT, self._process.kill)
            limit.daemon = True
            limit.start()
            try:
                ready = next((line for line in self._process.stdout if line[:5] == b"port "), None)
            finally:
                limit.cancel()
            if ready is None:
                raise self._failure()
            self._url = f"http://127.0.0.1:{int(ready[5:])}/api"
        return self._url

    def serves(self, url: str) -> bool:
        return url == self._url

    def finish(self) -> None:
        """Waits for a job that ends by itself."""
        if self._process.wait():
            raise self._failure()

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._process.kill()
        self._process.communicate()
        self._errors.close()

    def _failure(self) -> ConfigError:
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().splitlines()
        why = next((line for line in reversed(said) if "Error" in line), "it gave no reason")
        return ConfigError(
            f"The Prefect server did not start: {why[:300]}. If its database is at fault, set "
            "PREFECT_HOME to another folder."
        )


def become_lasting_server(port: int) -> NoReturn:
    """Replace this process with `prefect server start`, on loopback and with batching."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on port {port} ({error}); try another --port.") from None
    ServerProcess("prepare").finish()
    # The browser calls the API where it found the UI, so any port or proxy will do.
    defaults = BATCHING | {"PREFECT_UI_API_URL": "/api"}
    settings = {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    os.execve(sys.executable, [*_SCRIPT, "lasting", str(port)], defaults | os.environ | settings)


_lock = threading.RLock()
_embedded: ServerProcess | None = None


def turn_off_telemetry() -> None:
    """Unless the user has chosen. Call it before importing Prefect, which reads these then."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")


def warm_up() -> None:
    """Start the embedded server now if it looks needed, so that it loads while Prefect does."""
    turn_off_telemetry()
    if "prefect" not in sys.modules and not os.environ.get("PREFECT_API_URL"):
        home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
        if not any(lasting_ports(home)):
            _started()


def embedded_url() -> str:
    """The embedded server's API address. Starts the server if it is not running."""
    with _lock:
        return _started().url()


def is_embedded(url: str) -> bool:
    return _embedded is not None and _embedded.serves(url)


def _started() -> ServerProcess:
    global _embedded
    with _lock:
        if _embedded is None or not _embedded.alive:
            _embedded = ServerProcess("embedded")
        return _embedded
