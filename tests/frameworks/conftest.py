import threading
from http.server import ThreadingHTTPServer

import agents
import pytest

from tests.frameworks.model import Model
from tests.support.subjects import no_other_tests_tools  # noqa: F401


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="package", autouse=True)
def model():
    """Points every SDK at the scripted model, and turns off the frameworks' trace exports."""
    with Server(("127.0.0.1", 0), Model) as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for provider in ("ANTHROPIC", "OPENAI"):
            patch.setenv(f"{provider}_BASE_URL", f"http://127.0.0.1:{server.server_port}")
            patch.setenv(f"{provider}_API_KEY", "unused")
        patch.setenv("LANGSMITH_TRACING", "false")
        agents.set_trace_processors([])
        agents.set_tracing_disabled(True)
        yield
        server.shutdown()
