"""The viewer's server, on a thread."""

import threading
from contextlib import contextmanager

import uvicorn

from evalflow.viewer.server import Server


@contextmanager
def serving(routes):
    """Gives the address of the routes' root."""
    own = Server(routes)
    server = uvicorn.Server(uvicorn.Config(own.app, log_config=None, lifespan="off"))
    thread = threading.Thread(target=server.run, args=[[own.listener]])
    with own.listener:
        thread.start()
        try:
            yield own.url
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
