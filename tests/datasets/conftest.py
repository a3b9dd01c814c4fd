import pytest

from evalflow.core.errors import ConfigError
from evalflow.datasets import load_cases


@pytest.fixture
def load(tmp_path):
    def load(suffix, content, **options):
        path = tmp_path / f"cases.{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_cases(path, **options)

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The message with which a file is refused, from its name on."""

    def refusal(suffix, content, **options):
        with pytest.raises(ConfigError) as caught:
            load(suffix, content, **options)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal
