"""The examples in each release's manual still run, and end as they did."""

import pytest

from tests.compatibility.running import FIXTURES, read, run_example, working_in
from tests.support.data import ROOT
from tests.support.manual import examples

pytestmark = pytest.mark.slow


def released_pages():
    """Each once, and none that today's manual still has, since tests/test_docs.py runs those."""
    seen = list(examples(ROOT).values())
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
