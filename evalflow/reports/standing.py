"""History in words, for the terminal and the HTML report alike."""

from evalflow.model.experiment import RunFacts
from evalflow.model.trend import FailingSince, Flakiness
from evalflow.model.values import count
from evalflow.reports.digest import Tone
from evalflow.reports.text import moment


def standing(run: RunFacts) -> tuple[str, Tone]:
    word = "passed" if run.passed else "approved" if run.approved else "failed"
    if not run.complete:
        return f"{word}, partial" if run.passed else "partial", "warn"
    return word, "good" if run.green else "bad"


def streak(since: FailingSince) -> str:
    never = "" if since.ever_passed else "; no pass on record"
    return f"{count(since.runs, 'run')}, since {moment(since.started)}{never}"


def wavering(flaky: Flakiness) -> str:
    return f"{count(flaky.flips, 'flip')}; passed {flaky.passes} of {count(flaky.runs, 'run')}"
