"""Runs to label, and labelling them without a browser."""

import re

import httpx

from evalflow import FunctionJudge
from evalflow.store.labels import LabelFile
from evalflow.studies.label.sample import Labelling


def rows(size=40):
    """Half of the outputs are good. `lenient` also passes the rude ones, unless it is guided."""
    kinds = ["Thanks, done.", "No.", "Thanks, all set.", "Thanks, you fool."]
    return [{"name": f"c{n}", "input": f"ask {n}", "output": kinds[n % 4]} for n in range(size)]


def is_good(output):
    return "Thanks" in output and "fool" not in output


def _lenient(state, questions):
    def answer(question):
        rude = "insult" in question.text and "fool" in state["output"]
        return "Thanks" in state["output"] and not rude, "THE JUDGE'S REASON"

    return {key: answer(question) for key, question in questions.items()}


def lenient():
    return FunctionJudge(_lenient, version=1)


def labelling(report, file, size=10, seed=0, scorer="polite"):
    return Labelling(report, scorer, LabelFile.at(file), size=size, seed=seed)


def label_all(session, rule=is_good):
    for position, output in enumerate(session.sample):
        session.give(position, rule(output.attempt.output))
    return session


def version(url):
    """What a form of the page, as it is now, would send."""
    found = re.search(r'name="version" value="(\w+)"', httpx.get(url).text)
    return found[1] if found else ""


def post(url, number=1, headers=None, **form):
    own = {"Origin": re.match(r"http://[^/]+", url)[0]}
    form = {"label": "pass", "version": version(url)} | form
    return httpx.post(f"{url}{number}", data=form, headers=own if headers is None else headers)
