"""Keeps tests away from the user's Prefect home and keys, and gives them one real server."""

import atexit
import gc
import os
import shutil
import tempfile
from uuid import uuid4

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.tiers"]

for variable in list(os.environ):
    if variable.startswith(("PREFECT_", "ANTHROPIC_", "OPENAI_", "TYPESAFE_", "EVAL_")):
        del os.environ[variable]

HOME = tempfile.mkdtemp(prefix="evalflow-tests-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
os.environ.update(PREFECT_HOME=HOME, DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # Each new HTTP client would load all the certificates. Only a model's download needs any.
    if config.option.markexpr != "local":
        os.environ.pop("SSL_CERT_FILE", None)
        os.environ["SSL_CERT_DIR"] = HOME


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests import many large libraries, which every full garbage collection would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture
def prefect_server():
    """The URL of the server that all tests share. Flows called in the test reach it."""
    from evalflow.engine.server.connection import connected
    from evalflow.engine.server.launcher import embedded_url

    with connected():
        yield embedded_url()


@pytest.fixture
def evaluate(tmp_path, request):
    """Makes an `Evaluation` with a name, and so a history, and a results folder of its own."""
    from evalflow import Evaluation

    name = f"{uuid4().hex[:8]} {request.node.name[:60]}"

    def make(data=({"input": "a", "expected_output": "a"},), **arguments):
        defaults = {"name": name, "results_dir": tmp_path / "results"}
        return Evaluation(data=data, **defaults | arguments)

    return make


@pytest.fixture
def shell(tmp_path, prefect_server):
    """Runs commands as a user would, in an empty folder, against the shared server."""
    from tests.support.shell import Shell

    with Shell(tmp_path, PREFECT_API_URL=prefect_server) as made:
        yield made


@pytest.fixture
def api():
    from evalflow.engine.server.launcher import embedded_url
    from tests.support.prefect_api import Api

    return Api(embedded_url())


@pytest.fixture
def runner():
    """`runner(evaluation, resume=True)` gives the report of a whole run that needs no server."""
    from tests.support.serverless import Runner

    return Runner()
