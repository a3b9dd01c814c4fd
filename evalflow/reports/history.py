"""An evaluation's past, for `evalflow history`."""

from typing import TextIO

from evalflow.model.trend import Trend
from evalflow.model.values import count
from evalflow.reports.notes import flakiest, standing, streaks
from evalflow.reports.terminal import STYLES, Page, Part
from evalflow.reports.text import label, moment, percent

_FIRST = 15


def print_history(name: str, trend: Trend, file: TextIO | None = None) -> None:
    with Page(file) as page:
        page.say((label(name), "bold"), f"  {count(len(trend.runs), 'run')}, newest first")
        green = next((run for run in reversed(trend.runs) if run.green), None)
        rows: list[list[Part]] = []
        for run in reversed(trend.runs):
            word, tone = standing(run)
            word = "last green" if run is green and run.passed else word
            rows.append(
                [
                    label(run.run_id),
                    moment(run.started),
                    (word, STYLES[tone]),
                    percent(run.pass_rate),
                ]
            )
        if rows:
            page.gap()
            page.table(["run", "started", "result", "pass rate"], rows, left=3)
        page.notes("Failing since", streaks(trend), _FIRST)
        page.notes("Flakiest", flakiest(trend), _FIRST)
