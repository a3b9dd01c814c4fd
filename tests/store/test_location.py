"""Locations on remote stores. `Buckets` behaves as s3fs does."""

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from evalflow import ConfigError, File
from evalflow.store.caches import FileStore
from evalflow.store.location import Location


class EndpointConnectionError(Exception):
    """Like botocore's, it is no OSError."""


class Buckets(fsspec.AbstractFileSystem):
    protocol = "buckets"
    fault = None

    def info(self, path):
        if self.fault:
            raise self.fault
        if path.partition("/")[0] not in self.buckets:
            raise FileNotFoundError(path)

    def makedirs(self, path, exist_ok):
        if self.fault:  # it cannot see the bucket, and so tries to create it
            raise self.fault
        self.buckets.add(path.partition("/")[0])

    def pipe_file(self, path, value):
        if not isinstance(self.fault, PermissionError):
            self.info(path)
        self.files[path] = value

    def cat_file(self, path, start=None, end=None):
        self.info(path)
        return self.files[path][start:end]

    def ls(self, path, detail):
        self.info(path)
        return list(self.files)

    def rm_file(self, path):
        del self.files[path]


@pytest.fixture
def store():
    fsspec.register_implementation("buckets", Buckets, clobber=True)
    made = fsspec.filesystem("buckets")
    made.buckets, made.files, made.fault = {"evals"}, {}, None
    return made


def test_a_mistyped_bucket_is_refused_and_not_made(store, evaluate, runner):
    with pytest.raises(ConfigError, match=r"results_dir .* there is no bucket 'evils'"):
        runner.plan(evaluate(subject=str, results_dir="buckets://evils/x"))
    with pytest.raises(ConfigError, match="Cannot write buckets://evils/x"):
        Location.of("buckets://evils/x").write("")
    assert (store.buckets, store.files) == ({"evals"}, {})


@pytest.mark.parametrize("fault", [None, PermissionError("only this prefix")])
def test_a_bucket_that_takes_files_is_accepted(store, fault):
    store.fault = fault
    Location.of("buckets://evals/x").check_writable("results_dir", folder=True)
    assert store.files == {}


def test_rights_to_one_prefix_are_enough_to_keep_a_file(store):
    store.fault, file = PermissionError("only this prefix"), File.from_bytes(b"%PDF-1.4", "a.pdf")
    FileStore(Location.of("buckets://evals/x")).put(file)
    assert store.files == {f"evals/x/.files/{file.sha256}": b"%PDF-1.4"}


@pytest.mark.parametrize(
    "use",
    [Location.read, Location.names, lambda at: at.write(""), lambda at: at.check_writable("save")],
)
def test_an_unreachable_store_is_named_and_never_looks_empty(store, use):
    store.fault = EndpointConnectionError("Could not connect")
    with pytest.raises(ConfigError, match=r"buckets://evals/x.*Could not connect"):
        use(Location.of("buckets://evals/x"))


@pytest.mark.parametrize("cache", ["filecache", "simplecache", "blockcache"])
def test_a_chained_url_is_remote_and_never_read_from_a_cache(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = Location.of(f"{cache}::memory://{cache}/baseline.json")
    file.write("old")
    assert (file.local, file.read()) == (None, b"old")
    MemoryFileSystem().pipe_file(file.path, b"new")
    assert (file.read(), list(tmp_path.iterdir())) == (b"new", [])
