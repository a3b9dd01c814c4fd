"""Sums up an evaluation's past runs."""

from collections.abc import Sequence
from itertools import groupby

from evalflow.core.experiment import (
    Episode,
    FailingSince,
    Fingerprints,
    Flakiness,
    PastRun,
    RunFacts,
    Trend,
)
from evalflow.gate.baseline import comparable


def trend(history: Sequence[PastRun]) -> Trend:
    """Sum up runs given newest first. Only complete ones say anything about a case."""
    scored = sorted((past for past in history if past.cases), key=_age, reverse=True)
    complete = [past for past in scored if past.run.complete]
    failing, flaky, episodes = [], [], []
    for case, scorer in _ever_missed(complete):
        seen = list(comparable(complete, complete[0].fingerprints or Fingerprints(), case, scorer))
        spells = [
            (passed, [past.run for past, _ in spell])
            for passed, spell in groupby(seen, key=lambda each: each[1].passed)
        ]
        passes = sum(outcome.passed for _, outcome in seen)
        if spells and not spells[0][0] and not complete[0].cases[case][scorer].passed:
            runs = spells[0][1]
            failing.append(
                FailingSince(
                    case=case,
                    scorer=scorer,
                    run_id=runs[-1].run_id,
                    started=runs[-1].started,
                    runs=len(runs),
                    ever_passed=passes > 0,
                )
            )
        if len(spells) == 3 and spells[0][0] and len(runs := spells[1][1]) > 1:
            first, last = runs[-1].started, runs[0].started
            episodes.append(
                Episode(case=case, scorer=scorer, first=first, last=last, runs=len(runs))
            )
        elif len(spells) >= 3:  # one flip is a break or a fix; it takes two to go back and forth
            flips = len(spells) - 1
            flaky.append(
                Flakiness(case=case, scorer=scorer, flips=flips, passes=passes, runs=len(seen))
            )
    return Trend(
        runs=[_with_details(past) for past in reversed(scored)],
        failing=sorted(failing, key=lambda since: since.runs),
        flakiest=sorted(flaky, key=lambda flakiness: -flakiness.flips),
        episodes=sorted(episodes, key=lambda episode: episode.last, reverse=True),
    )


def _with_details(past: PastRun) -> RunFacts:
    values = {name: each.value for name, each in past.metrics.items() if not each.carried}
    return past.run.model_copy(update={"about": past.about, "metrics": values})


def _age(past: PastRun) -> float:
    """A resumed run is stored when it ends, but belongs where it began."""
    return past.run.started.timestamp()


def _ever_missed(runs: Sequence[PastRun]) -> list[tuple[str, str]]:
    missed = {
        (case, scorer)
        for past in runs
        for case, outcomes in past.cases.items()
        for scorer, outcome in outcomes.items()
        if not outcome.passed
    }
    newest = runs[0].cases if runs else {}
    pairs = ((case, scorer) for case, outcomes in newest.items() for scorer in outcomes)
    return [pair for pair in pairs if pair in missed]
