"""The layouts of the overview, of an evaluation, and of one case across runs.

Each takes a `Link`, so that it need not know which pages exist, or from where they are reached.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from evalflow.core.errors import ConfigError
from evalflow.core.report import CaseResult, RunRecord
from evalflow.core.values import as_text, count
from evalflow.reports.causes import causes_section
from evalflow.reports.charts import Bar, TrendPoint, axis_floor, metric_points
from evalflow.reports.diff import case_changes, case_content
from evalflow.reports.document import (
    Column,
    Document,
    Figure,
    Item,
    Items,
    Section,
    Span,
    Table,
    Text,
    Tone,
    bold,
    case_link,
    name,
    names,
    soft,
)
from evalflow.reports.text import amount, case_anchor, line, moment, percent
from evalflow.reports.view import ReportView
from evalflow.viewer import addresses
from evalflow.viewer.catalog import (
    CASES_IN_MEMORY,
    RECENT,
    Catalog,
    EvaluationRuns,
    MissedRun,
    StoredRun,
    redacted,
)

Link = Callable[[str], str | None]
"""Makes a page's address relative. `None` if there is no such page, as in a terminal."""

_BLOCKS = "▁▂▃▄▅▆▇█"
_RUNS_SHOWN, _RUNS_PLOTTED, _CASES_SHOWN = 12, 90, 40


def overview(catalog: Catalog, link: Link, *, ages: bool = True) -> Document:
    """Without `ages` it gives dates, which stay true in a page that is published."""
    evaluations, now = catalog.worst_first(), datetime.now(UTC)
    is_page = link(addresses.OVERVIEW) is not None

    def when(each: EvaluationRuns) -> Text:
        started = each.latest.started
        return soft(_age(started, now) if ages else moment(started))

    def trend(each: EvaluationRuns) -> Text:
        bars = run_bars(each.recent, lambda run: link(addresses.report(run)))
        if is_page:
            return Figure("strip", bars, RECENT)
        return [
            Span("?" if bar.height is None else _BLOCKS[round(bar.height * 7)], tone=bar.tone)
            for bar in bars[-14:]
        ]

    def note(each: EvaluationRuns) -> Text:
        streak, newest = each.streak(RECENT), each.runs[0]
        said, red = [line(each.latest.status.why, 120 if is_page else 50)], ""
        if streak.failed:
            red = (
                f"Red since {'' if streak.whole else 'before '}{streak.failed[-1].started:%b %d}. "
            )
        if each.latest.branch or newest is not each.latest:
            where = f" on {line(newest.branch, 30)}" if newest.branch else ""
            said.append(f"newest run{where}: {newest.status.word}")
        return [Span(red, tone="bad") if red else "", soft("; ".join(filter(None, said)))]

    columns: list[Column[EvaluationRuns]] = [
        Column("evaluation", lambda e: name(e.name, 60, link=link(addresses.evaluation(e))), True),
        Column("verdict", lambda e: _verdict(e.latest, link), left=True),
        Column("pass rate", lambda e: _rate(e.latest)),
        Column("trend", trend, css="chart"),
        Column("ran", when),
        Column("", note, left=True, css="note"),
    ]
    words = Counter(each.latest.status.word for each in evaluations)
    tone: Tone = evaluations[0].latest.status.tone if evaluations else "skip"
    tally = ", ".join(f"{number:,} {word}" for word, number in words.items())
    worst = "All passed" if tone == "good" else tally.partition(", ")[0]
    table = Table(evaluations, columns, len(evaluations), css="scorers listing")
    return Document(
        count(len(evaluations), "evaluation"),
        worst if is_page else "",
        tone,
        started=now,
        lead=[[tally or "There is no run", " in ", Span(redacted(catalog.results), "code"), "."]],
        sections=[Section("", [table]), *(_studies(catalog, link) if is_page else ())],
    )


def overview_rows(catalog: Catalog) -> list[dict[str, Any]]:
    """For `evalflow list --json`."""
    return [
        {
            "name": each.name,
            "verdict": each.latest.status.word,
            "pass_rate": each.latest.rate,
            "run_id": None if isinstance(each.latest, MissedRun) else each.latest.id,
            "started": each.latest.started,
            "red_since": failed[-1].started if (failed := each.streak().failed) else None,
            "trend": [run.rate for run in reversed(each.recent)],
            "runs": len(each.runs),
        }
        for each in catalog.worst_first()
    ]


def _studies(catalog: Catalog, link: Link) -> Iterator[Section]:
    def comparison(key: str) -> Item:
        found = catalog.comparisons[key]
        title = name(found.name if found else key, link=link(addresses.comparison(key)))
        about = names(list(found.runs)) if found else Span("damaged", "status", "error")
        return Item(title, [about, soft(f" · {key[:4]}-{key[4:6]}-{key[6:8]}")])

    def calibration(run: StoredRun) -> Item:
        title = name(run.manifest.name if run.manifest else "", link=link(addresses.report(run)))
        return Item(title, soft(moment(run.started)))

    ungated = [run for run in catalog.runs.values() if run.manifest and not run.manifest.gated]
    yield Section("Comparisons", [Items(list(catalog.comparisons), comparison)], beside="studies")
    yield Section("Calibrations", [Items(ungated, calibration)], beside="studies")


def evaluation_page(evaluation: EvaluationRuns, link: Link) -> Document:
    latest, title, lead = evaluation.latest, name(evaluation.name), _since(evaluation, link)
    trend, *lists = _trend(evaluation, link), _cases(evaluation, link), _runs(evaluation, link)
    try:
        report = latest.report()
    except (ConfigError, OSError) as error:
        return replace(status_page(latest, error), title=title, lead=lead, sections=[trend, *lists])
    view, page = ReportView(report), link(addresses.report(latest)) or ""
    causes = causes_section(view, "html", partial(case_link, page=page), page)
    shown = status_page(latest)
    return replace(
        shown,
        title=title,
        lead=[*lead, Span("Open this run's report", tone="accent", link=page)],
        problems=shown.problems
        if latest.status.tone != "bad"
        else list(map(line, report.violations)),
        caveats=view.caveats,
        gauge=Figure("pass_rate", view),
        sections=[causes, trend, _metrics(report), *lists],
    )


def status_page(run: StoredRun, error: Exception | None = None) -> Document:
    """For a run whose report cannot be shown. `error` is what reading it raised."""
    word, tone, why, summary = run.status
    if error and summary:  # only the ends of its report are sound
        word, tone, why = "damaged", "error", redacted(error)
    problems = [line(why, 1_000)] if why else []
    return Document(name(run.id), word.capitalize(), tone, run.started, problems=problems)


def _since(evaluation: EvaluationRuns, link: Link) -> list[Text]:
    failed, green, _ = evaluation.streak()
    said: list[Text] = []
    if failed:
        runs = count(len(failed), "failed run")
        said.append([bold(["Red since ", _when(failed[-1], link)]), f", {runs}."])
    if failed and green:
        changed = Span(
            "See what changed", tone="accent", link=link(addresses.diff(green, failed[-1]))
        )
        said.append(["It last passed on ", _when(green, link), ". ", changed])
    return said


def _trend(evaluation: EvaluationRuns, link: Link) -> Section:
    runs = evaluation.main_line[:_RUNS_PLOTTED][::-1]
    points = [
        TrendPoint(run.started, run.rate, True, *run.status[:2], link(addresses.report(run)))
        for run in runs
        if run.rate is not None
    ]
    summary = evaluation.latest.status.summary
    plot = [Figure("trend", points, summary and summary.threshold)] if len(points) > 1 else []
    return Section("Pass rate by run", plot, f"last {len(points)}")


def _metrics(report: RunRecord) -> Section:
    of = report.metrics
    columns: list[Column[str]] = [
        Column("metric", name, left=True),
        Column("value", lambda metric: amount(of[metric], of[metric].value)),
        Column("by run", lambda m: Figure("sparkline", m, metric_points(report, m)), True, "chart"),
    ]
    return Section("", [Table(list(of), columns, css="scorers")])


def unsteady_cases(evaluation: EvaluationRuns) -> list[str]:
    """Those that missed in a recent run. The ones that have just begun to miss come first."""
    missed: dict[str, list[int]] = {}
    for age, run in enumerate(evaluation.recent):
        for case, tone in run.outcomes.items():
            if tone != "pass":
                missed.setdefault(case, []).append(age)
    return sorted(missed, key=lambda case: (missed[case][0], len(missed[case])))


def _cases(evaluation: EvaluationRuns, link: Link) -> Section:
    cases = unsteady_cases(evaluation)
    columns: list[Column[str]] = [
        Column("", lambda case: name(case, link=link(addresses.case(evaluation, case))), True),
        Column("", lambda case: _case_strip(evaluation, case, link), left=True, css="chart"),
        Column("", lambda case: soft(_record(evaluation, case))),
    ]
    note = count(len(cases), "case") + f", the first {_CASES_SHOWN}" * (len(cases) > _CASES_SHOWN)
    table = Table(cases[:_CASES_SHOWN], columns, css="plain listing grid")
    return Section(f"Missed in the last {count(len(evaluation.recent), 'run')}", [table], note)


def _runs(evaluation: EvaluationRuns, link: Link) -> Section:
    runs = evaluation.runs

    def changes(run: StoredRun) -> Text:
        before = previous(evaluation, run)
        address = before and run.status.summary and link(addresses.diff(before, run))
        return Span("Compare", tone="accent", link=address) if address else ""

    def note(run: StoredRun) -> Text:
        about = run.status.summary.about if run.status.summary else None
        said = run.branch and f"on {run.branch}", run.status.why, about and as_text(about)
        return soft(" · ".join(line(str(each), 160) for each in said if each))

    columns: list[Column[StoredRun]] = [
        Column("started", lambda run: _when(run, link), left=True),
        Column("verdict", lambda run: _verdict(run, link), left=True),
        Column("pass rate", _rate),
        Column("", note, left=True, css="note"),
        Column("", changes),
    ]
    table = Table(runs[:_RUNS_SHOWN], columns, css="scorers listing runs")
    older = runs[_RUNS_SHOWN:]
    folded = replace(table, rows=older, most=len(older), fold=count(len(older), "older run"))
    return Section("Runs", [table, folded], f"{len(runs):,}", anchor="runs")


def previous(evaluation: EvaluationRuns, run: StoredRun) -> StoredRun | None:
    """The complete run before this one, on its branch or the main line."""
    for each in evaluation.runs[evaluation.runs.index(run) + 1 :]:
        if (
            each.branch in (None, run.branch)
            and each.status.summary
            and each.status.summary.complete
        ):
            return each
    return None


class _Result(NamedTuple):
    run: StoredRun
    case: CaseResult


def case_page(evaluation: EvaluationRuns, case: str, link: Link) -> Document:
    """Runs in a row that gave the same result are shown once, against the result before them."""
    runs = [run for run in evaluation.recent if case in run.outcomes]
    results, warnings = list[_Result](), []
    room, size = CASES_IN_MEMORY * 0.9, 0
    for run in runs:
        if room < size:
            warnings.append(f"These runs are large, so only the last {len(results)} are set out.")
            break
        try:
            cases = run.report().cases
        except (ConfigError, OSError) as error:
            warnings.append(redacted(error))
            continue
        results += [_Result(run, each) for each in cases if each.name == case]
        room, size = room - len(cases), len(cases)
    groups = [list(same) for _, same in groupby(results, lambda each: case_content(each.case))]

    def section(same: list[_Result], before: list[_Result] | None) -> Section:
        newest, oldest = same[0], same[-1]
        tone, anchor = newest.run.outcomes[case], f"#{case_anchor(case)}"
        span: Text = [_when(oldest.run, link, anchor), " to "] if len(same) > 1 else []
        title: Text = [Span(tone, "status", tone), " ", span, _when(newest.run, link, anchor)]
        items = case_changes(before[0].case if before else newest.case, newest.case)
        return Section(title, [Items.of(items)], count(len(same), "run"), css="panel diff")

    tone = runs[0].outcomes[case]
    asked = [Figure("about", results[0].case.input)] if results else []
    return Document(
        name(case, 200),
        {"pass": "Passed", "fail": "Failed"}.get(tone, "Error"),
        tone,
        started=runs[0].started,
        lead=[f"It {_record(evaluation, case)} runs. Each result stands beside the one before it."],
        gauge=_case_strip(evaluation, case, link),
        warnings=warnings,
        sections=[Section("Input", asked), *map(section, groups, [*groups[1:], None])],
    )


def run_picker(evaluation: EvaluationRuns, old: StoredRun, new: StoredRun, link: Link) -> Section:
    """A row of runs for each side. A click on one takes it for that side."""
    runs = [run for run in evaluation.runs if run.status.summary and link(addresses.report(run))]

    def side(title: str, own: StoredRun, other: StoredRun) -> Item:
        bars = run_bars(
            runs, lambda run: None if run is other else link(addresses.diff(run, other)), own
        )
        heading: Text = [
            bold(title),
            " ",
            _when(own, link),
            " ",
            _verdict(own, link),
            " ",
            _rate(own),
        ]
        return Item(heading, Figure("strip", bars))

    sides = Items.of([side("Old", old, new), side("New", new, old)])
    return Section("Runs", [sides], "click a bar to compare another", css="panel picker")


def run_bars(
    runs: Sequence[StoredRun],
    address: Callable[[StoredRun], str | None],
    chosen: StoredRun | None = None,
) -> list[Bar]:
    """Oldest first, each as tall as its pass rate."""
    least = axis_floor([1, *(run.rate for run in runs if run.rate is not None)])
    return [
        Bar(
            run.status.tone,
            f"{moment(run.started)}: {run.status.word}, {_rate(run)}",
            address(run),
            None if run.rate is None else (run.rate - least) / (1 - least),
            chosen=run is chosen,
        )
        for run in reversed(runs)
    ]


def _case_strip(evaluation: EvaluationRuns, case: str, link: Link) -> Figure:
    def bar(run: StoredRun) -> Bar:
        tone, address = run.outcomes.get(case), link(addresses.report(run))
        title = f"{moment(run.started)}: {tone or 'no result'}"
        return Bar(tone or "skip", title, tone and address and f"{address}#{case_anchor(case)}")

    return Figure("strip", list(map(bar, reversed(evaluation.recent))), RECENT)


def _record(evaluation: EvaluationRuns, case: str) -> str:
    tones = [run.outcomes[case] for run in evaluation.recent if case in run.outcomes]
    return f"passed {tones.count('pass')} of {len(tones)}"


def _verdict(run: StoredRun, link: Link) -> Span:
    return Span(run.status.word, "status", run.status.tone, link=link(addresses.report(run)))


def _when(run: StoredRun, link: Link, anchor: str = "") -> Span:
    address = link(addresses.report(run))
    return Span(moment(run.started), link=address and address + anchor)


def _rate(run: StoredRun) -> str:
    is_partial = run.status.summary and not run.status.summary.complete
    return "partial" if is_partial else percent(run.rate)


def _age(time: datetime, now: datetime) -> str:
    seconds = (now - time).total_seconds()
    for unit, size in ("day", 86_400), ("hour", 3_600), ("minute", 60):
        if seconds >= size:
            return f"{count(int(seconds // size), unit)} ago"
    return "just now"
