"""The examples in the manuals of 0.1 and 0.2 still run. tests/test_docs.py follows later guides."""

import pytest

from tests.compatibility.running import FIXTURES, read, run_example, working_in

pytestmark = pytest.mark.slow


def released_pages():
    """Each once, though several releases may have it."""
    seen = []
    for codes in sorted(FIXTURES.glob("*/manual/exit_codes.json")):
        for page, code in read(codes).items():
            folder = codes.with_name(page)
            files = {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.*")}
            if files not in seen:
                seen.append(files)
                yield pytest.param(folder, code, id=f"{codes.parts[-3]}-{page}")


@pytest.mark.parametrize(("page", "exit_code"), list(released_pages()))
def test_a_released_example_runs(page, exit_code, tmp_path):
    with working_in(tmp_path, page):
        assert run_example() == exit_code
