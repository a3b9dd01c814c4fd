import os
import subprocess
import sys
import textwrap
from itertools import count

import pytest

from evalflow import ask, calls, fits_schema, matches, mentions
from evalflow.core.fingerprint import differs, fingerprint, is_self_contained
from evalflow.scorers import Check

SOURCE = """
import re
from functools import partial
from pathlib import Path
from string import Template
from types import SimpleNamespace
from evalflow import mentions

BANNED = ["sorry"]
PATTERN = re.compile("a+")
STATE = {"calls": 0, "bar": 5}
seen = []
unrelated = 1
CONFIG = [SimpleNamespace(width=1), Template("Hi $name"), Path("v1/words")]
FLOOR = 0
TONE = "kind"

def helper(text, most=10):
    return len(text) < most

class Rule:
    tone = TONE

    def __init__(self, limit):
        self.limit, self.calls = limit, 0

    def __call__(self, text):
        self.calls += 1
        return len(text) != self.limit and CONFIG

    @staticmethod
    def floor():
        return FLOOR

def make(word, rule=Rule(3)):
    def scorer(text):
        seen.append(text)  # a note
        STATE["calls"] += 1
        return helper(text) and rule(text) and word not in BANNED and PATTERN and STATE["bar"]
    return scorer

scorers = [make("x"), lambda a: a > 1, partial(helper, most=7), mentions(["refund"])]; lambda: 2
"""
numbers = count()


@pytest.fixture
def load(tmp_path):
    def load(source):
        path = tmp_path / f"module{next(numbers)}.py"
        path.write_text(textwrap.dedent(source))
        namespace = {"__name__": "module"}
        exec(compile(source, path, "exec"), namespace)
        return namespace["scorers"]

    return load


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"sorry"', '"regret"'),
        ("a+", "b+"),
        ('"bar": 5', '"bar": 6'),
        ("< most", "<= most"),
        ("most=10", "most=11"),
        ("!= self.limit", "> self.limit"),
        ("Rule(3)", "Rule(4)"),
        ('make("x")', 'make("y")'),
        ("a > 1", "a > 2"),
        ("most=7", "most=8"),
        ('"refund"', '"return"'),
        ("width=1", "width=2"),
        ("Hi $name", "Bye $name"),
        ("FLOOR = 0", "FLOOR = 1"),
        ('"kind"', '"harsh"'),
        ("v1/words", "v2/words"),
    ],
)
def test_an_edit_that_could_change_a_score_changes_it(load, old, new):
    assert fingerprint(load(SOURCE)) != fingerprint(load(SOURCE.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [("# a note", ""), ("unrelated = 1", "\n\nunrelated = 2"), ("lambda: 2", "lambda: 3")],
)
def test_other_edits_do_not(load, old, new):
    assert fingerprint(load(SOURCE)) == fingerprint(load(SOURCE.replace(old, new)))


def test_being_called_does_not(load):
    scorers = load(SOURCE)
    before = fingerprint(scorers)
    scorers[0]("text")
    assert fingerprint(scorers) == before


def test_code_without_source_still_counts():
    assert fingerprint(eval("lambda a: a == 1")) != fingerprint(eval("lambda a: a == 2"))


@pytest.mark.parametrize(
    "source",
    [
        "import shop_rules.limits\nscorers = lambda a: a < shop_rules.limits.MOST",
        "def scorers(a):\n    from shop_rules.limits import MOST\n    return a < MOST",
    ],
)
def test_a_constant_in_another_of_the_users_modules_counts(load, tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shop_rules").mkdir()
    found = set()
    for most in (1, 22):
        (tmp_path / "shop_rules" / "limits.py").write_text(f"MOST = {most}")
        found.add(fingerprint(load(source)))
        for name in ("shop_rules", "shop_rules.limits"):
            sys.modules.pop(name, None)
    assert len(found) == 2


def test_the_classes_in_an_annotation_are_seen(load):
    source = (
        "from pydantic import BaseModel\n"
        "class Item(BaseModel):\n    price: {}\n"
        "class Order(BaseModel):\n    items: list[Item] | None\n"
        "scorers = Order"
    )
    assert len({fingerprint(load(source.format(kind))) for kind in ("int", "str")}) == 2


AGENT = """
import itertools, logging, os, tempfile, threading, time, uuid
from pathlib import Path
import httpx
from evalflow.core.fingerprint import fingerprint

STARTED, LOCK = None, threading.Lock()
STARTED = time.time()
SESSION = f"run-{uuid.uuid4()}"
WORK = tempfile.TemporaryDirectory()
LOG = Path(WORK.name) / "log"
KEY, MODEL = os.environ["SHOP_API_KEY"], os.environ["SHOP_MODEL"]
CLIENT, IDS, MISSING, WORDS = httpx.Client(), itertools.count(os.getpid()), object(), set("abcdef")

def agent(question):
    return STARTED, LOCK, SESSION, LOG, KEY, MODEL, CLIENT, next(IDS), MISSING, WORDS, logging

print(fingerprint(agent))
"""


def test_another_process_gives_the_same_one_unless_a_setting_differs(tmp_path):
    (tmp_path / "agent.py").write_text(AGENT)

    def in_a_process(key, model):
        env = os.environ | {"SHOP_API_KEY": key, "SHOP_MODEL": model}
        return subprocess.check_output([sys.executable, tmp_path / "agent.py"], env=env)

    first = in_a_process("one", "small")
    assert first == in_a_process("another", "small") != in_a_process("one", "large")


def test_only_two_of_one_version_show_an_edit():
    one, other, released = fingerprint(1), fingerprint(2), "6b86b273ff34"
    assert differs(one, other) and differs(released, "d4735e3a265e")
    assert not any(differs(old, one) for old in (one, released, None))


def test_only_data_and_evalflows_own_code_are_self_contained():
    class Order(dict):
        pass

    assert is_self_contained([matches(), calls(["a"]), ask("Kind?"), fits_schema(list[int])])
    users = [lambda a: True, mentions(lambda a: "a"), ask("Kind?", guidance=lambda case: "")]
    assert not any(map(is_self_contained, [*users, Check("mine", (), lambda a: 1), list[Order]]))
