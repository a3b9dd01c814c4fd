"""The uses of Prefect's private parts that no test of a whole run would miss."""

import logging
import subprocess
import sys

import pytest
from prefect import flow

from evalflow import ConfigError
from evalflow.engine import patches


@pytest.mark.parametrize(
    "target", [("prefect.task_engine:gone",), ("prefect.gone:task",), ("prefect:task", "gone")]
)
def test_a_target_that_has_changed_is_refused(target):
    with pytest.raises(ConfigError, match=r"does not work with Prefect .* has changed prefect"):
        patches._find(*target)


def test_a_flow_knows_whether_it_is_from_source(tmp_path):
    (tmp_path / "own.py").write_text("from prefect import flow\nown = flow(lambda: 1, name='own')")
    assert patches.is_from_source(flow.from_source(str(tmp_path), "own.py:own"))
    assert not patches.is_from_source(flow(lambda: 1, name="plain"))


def test_prefects_internal_logger_has_handlers_of_its_own():
    from prefect._internal._logging import logger

    assert patches.internal_log_handlers() == logger.handlers != []
    assert all(isinstance(each, logging.StreamHandler) for each in logger.handlers[:1])


def test_every_patch_fits_the_installed_server():
    """In a process of its own, since the patches cannot be undone."""
    code = (
        "from evalflow.engine.server import patches as p; p.queue_for_writes(); p.patch_lasting()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "does not fit" not in done.stderr
