"""Keeps every test run away from the user's Prefect home, servers and keys."""

import atexit
import os
import shutil
import tempfile

from hypothesis import settings

for variable in list(os.environ):
    if variable.startswith(("PREFECT_", "ANTHROPIC_", "OPENAI_", "TYPESAFE_", "EVAL_")):
        del os.environ[variable]

HOME = tempfile.mkdtemp(prefix="evalflow-tests-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
os.environ.update(PREFECT_HOME=HOME, DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
