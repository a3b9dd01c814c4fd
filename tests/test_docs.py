"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from types import ModuleType
from uuid import uuid4

import pytest

import evalflow
from evalflow.cli import main
from tests.support.data import ROOT
from tests.support.manual import BLOCK, name_of, pages

PAGES = pages(ROOT)
GUIDE = [page for page in PAGES if page.parent.name == "guide"]
_TODAYS = {page.read_text() for page in GUIDE}
RELEASED = [
    page
    for page in sorted(ROOT.glob("tests/fixtures/*/guide/*.md"))
    if page.read_text() not in _TODAYS
]
STEP = re.compile(
    rf"(?P<output><!-- output -->\n)?{BLOCK.pattern}|^In `(\S+)`, change `(.+?)` to `(.+?)`",
    BLOCK.flags,
)
COMMAND = re.compile(r"^evalflow (.+?) +# exits (\d)", re.M)


def run_command(command, folder):
    """Its exit code. As in a process of its own, the user's modules are imported anew."""
    before = set(sys.modules)
    seed = ["--seed", "1"] if "--quick" in command else []  # its order is random otherwise
    code = main(shlex.split(command) + seed)
    for name in set(sys.modules) - before:
        if str(vars(sys.modules[name]).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
    return code


@pytest.fixture
def engine(page, prefect_server, runner, monkeypatch):
    """The pages that rest on history run on Prefect. The others need not pay for its tasks."""
    if page.stem not in ("tutorial", "gate"):
        monkeypatch.setattr("evalflow.engine.flow.call_flow", runner.call_flow)


@pytest.mark.parametrize("page", GUIDE + RELEASED, ids=name_of)
def test_following_the_guide_gives_what_it_says(page, engine, tmp_path, monkeypatch, capfd):
    """Does what a reader would, in order.

    It saves each block that is marked as a file, runs each `python` block and each command that
    states its exit code, and makes each edit. The lines of a block that is marked as output have
    to be in what the last command printed. A `py` block is a file or a fragment.

    A page of an earlier release has to run and exit as it says, but may print other words.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    text = page.read_text().replace('name="shop"', f'name="{uuid4().hex}"')  # a shared server
    assert "\nassert " in text or COMMAND.search(text)
    printed = ""
    for number, step in enumerate(STEP.findall(text)):
        is_output, file, language, code, edited, old, new = step
        path = tmp_path / (edited or file or f"_block_{number}.py")
        if edited:
            assert old in path.read_text()
            code = path.read_text().replace(old, new)
        path.parent.mkdir(exist_ok=True)
        path.write_text(code)
        if language == "python":
            exec(compile(code, path, "exec"), vars(module))
        elif is_output and page in GUIDE:
            assert [line for line in code.splitlines() if line not in printed] == [], printed
        for command, exit_code in COMMAND.findall(code):
            capfd.readouterr()
            ended = run_command(command, tmp_path)
            printed = "".join(capfd.readouterr())
            assert ended == int(exit_code), f"{command}\n{printed}"


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "api"], ids=name_of)
def test_fragments_compile(page):
    for _, language, code in BLOCK.findall(page.read_text()):
        if language in ("python", "py"):
            compile(code, page, "exec")


def test_every_flag_in_the_manual_exists(capfd):
    manual = "\n".join(page.read_text() for page in PAGES)
    typed = re.findall(r"^```sh\n.*?^```$|`evalflow [^`]+`", manual, re.S | re.M)
    flags = {}
    for command, rest in re.findall(r"^`?evalflow (\w+)([^#\n]*)", "\n".join(typed), re.M):
        flags.setdefault(command, set()).update(re.findall(r"--[\w-]+", rest))
    for command, used in flags.items():
        assert main([command, "--help"]) == 0, command
        assert used <= set(re.findall(r"--[\w-]+", capfd.readouterr().out)), command


def test_the_readme_shows_what_its_example_prints(shell):
    blocks = {block[1]: block for block in BLOCK.findall(PAGES[0].read_text())}
    (file, _, code), (_, _, session) = blocks["python"], blocks["text"]
    shell.write(file, code)
    command, verdict, *shown = session.splitlines()
    printed = shell.run(*command.split()[1:]).stdout.splitlines()
    assert printed[0].split()[:2] == verdict.split()[:2]
    assert [line[:6] for line in shown if line not in printed] == ["Report"]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in evalflow.__all__ if not re.search(rf"\b{name}\b", manual)] == []
