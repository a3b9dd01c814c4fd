"""A new Prefect home gets a copy of a cached, empty database."""

import sqlite3
from contextlib import closing

import prefect
import pytest

from evalflow.engine.server import process


@pytest.fixture
def migrated(tmp_path, monkeypatch):
    """The files that were made by migrating, which here takes no time."""
    made = []

    def migrate(database):
        made.append(database)
        database.unlink(missing_ok=True)
        with closing(sqlite3.connect(database)) as connection:
            connection.execute(f"CREATE TABLE alembic_version AS SELECT {len(made)}")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(process, "_create_by_migrating", migrate)
    return made


def created(database, version="3.9.8"):
    process._create(database, version)
    return process._revision(database)


def test_each_version_of_prefect_is_migrated_once(tmp_path, migrated):
    assert created(tmp_path / "a.db") == created(tmp_path / "b.db") == "(1,)"
    assert created(tmp_path / "c.db", "3.9.9") == "(2,)"


@pytest.mark.parametrize("kept", [0, 10, 4096])
def test_a_cached_database_that_was_cut_short_is_made_again(tmp_path, migrated, kept):
    created(tmp_path / "a.db")
    migrated[0].write_bytes(migrated[0].read_bytes()[:kept])
    assert created(tmp_path / "b.db") == "(2,)"


def test_without_a_cache_the_database_is_migrated_in_place(tmp_path, migrated):
    (tmp_path / "cache").touch()
    created(tmp_path / "a.db")
    assert migrated == [tmp_path / "a.db"]


def test_homes_share_no_encryption_key(tmp_path):
    process._create(tmp_path / "a.db", prefect.__version__)
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        assert connection.execute("SELECT * FROM configuration").fetchall() == []
