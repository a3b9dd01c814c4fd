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
from tests.support.manual import BLOCK, pages

PAGES = pages(ROOT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```py" in p.read_text()], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    """A `python` block runs, a `py` block is a fragment, and any may be marked as a file."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for number, (file, language, code) in enumerate(BLOCK.findall(page.read_text())):
        path = tmp_path / (file or f"block_{number}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
        if language in ("python", "py"):
            compiled = compile(code, path, "exec")
            if language == "python":
                exec(compiled, vars(module))


def test_the_readme_shows_what_its_example_prints(shell):
    (file, _, code), (_, _, session), *_ = BLOCK.findall(PAGES[0].read_text())
    shell.write(file, code)
    command, verdict, *shown = session.splitlines()
    printed = shell.run(*command.split()[1:]).stdout.splitlines()
    assert printed[0].split()[:2] == verdict.split()[:2]
    assert [line[:6] for line in shown if line not in printed] == ["Report"]


def test_the_tutorials_commands_exit_as_it_says(prefect_server, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    text = (ROOT / "docs/tutorial.md").read_text().partition("Run it every night")[0]
    text = text.replace('name="shop"', f'name="{uuid4().hex}"')  # the server is shared
    for file, _, code in BLOCK.findall(text):
        if file:
            (tmp_path / file).write_text(code)
    agent, codes, printed = tmp_path / "agent.py", [], ""
    steps = re.findall(r"^evalflow (.+)$|^In `agent.py`, change `(.+?)` to `(.+?)`", text, re.M)
    for command, old, new in steps:
        if old:
            agent.write_text(agent.read_text().replace(old, new))
            continue
        codes.append(main(shlex.split(command, comments=True)))
        for module in "agent", "shop":  # each command is meant to have a process of its own
            sys.modules.pop(module, None)
        said, printed = re.search(r"# exits (\d)", command), printed + capfd.readouterr().out
        assert codes[-1] == (int(said[1]) if said else 0), command
    assert codes == [3, 0, 0, 0, 1, 0, 0, 0, 0, 0]
    assert "Fixed 1 of 2 failures" in printed


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in evalflow.__all__ if not re.search(rf"\b{name}\b", manual)] == []
