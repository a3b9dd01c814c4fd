"""The one server behind every page, and its guards.

It listens on loopback only. Every address starts with a secret, which keeps out other sites and
other users of this machine. Pages link to each other by relative addresses, so they need not know
the secret.
"""

import secrets
import socket
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evalflow.core.errors import ConfigError

_HOST = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server:
    """Takes its port at once, so that `url` can be printed before `run` is called.

    Args:
        routes: With paths that start below the secret, such as `/` and `/files/{digest}`.
        port: 0 takes any free one.
        secret: By default, a new one.
    """

    def __init__(self, routes: Sequence[BaseRoute], port: int = 0, secret: str = "") -> None:
        try:
            self.listener = socket.create_server((_HOST, port))
        except (OSError, OverflowError) as error:
            raise ConfigError(f"Cannot listen on port {port}: {error}. Choose another.") from None
        self._secret = secret or secrets.token_urlsafe(16)
        self._pages = Starlette(routes=[Mount(f"/{self._secret}", routes=routes)])
        self.url = f"http://{_HOST}:{self.listener.getsockname()[1]}/{self._secret}/"
        self.app: ASGIApp = TrustedHostMiddleware(self._guarded, [_HOST, "localhost"])

    def run(self, out: TextIO, *, open_browser: bool) -> None:
        """Serve until Ctrl-C. A browser is opened only if `out` is a terminal."""
        with self.listener, suppress(KeyboardInterrupt):
            import uvicorn  # slow to import

            if out.isatty() and open_browser:
                threading.Thread(target=webbrowser.open, args=[self.url], daemon=True).start()
            config = uvicorn.Config(
                self.app, log_level="error", lifespan="off", ws="none", timeout_graceful_shutdown=2
            )
            uvicorn.Server(config).run([self.listener])

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._pages)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        given, headers = scope["path"][1:].partition("/")[0], Headers(scope=scope)
        if not secrets.compare_digest(given.encode(), self._secret.encode()):
            return PlainTextResponse("Open the whole address that evalflow printed.", 404)
        own = headers.get("origin") == f"http://{headers['host']}"
        if scope["method"] not in ("GET", "HEAD") and not own:
            return PlainTextResponse("Changes are taken only from this server's own pages.", 403)
        return None
