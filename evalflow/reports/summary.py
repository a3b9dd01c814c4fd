"""The layout of a run's report, in every format.

To show a new result, add a line to `facts`, a column to a table, or a method to `sections`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from evalflow.core.report import CaseResult, Evidence, MetricResult, RunRecord, ScorerSummary
from evalflow.core.values import count, preview
from evalflow.reports import charts
from evalflow.reports.attempts import chat, input_beside_name, short_reason, worst_attempt
from evalflow.reports.causes import causes_section
from evalflow.reports.document import (
    Block,
    Column,
    Document,
    Fact,
    Figure,
    Form,
    Item,
    Items,
    Section,
    Span,
    Table,
    Text,
    Tone,
    alarm,
    bold,
    case_link,
    command,
    locations,
    name,
    names,
    soft,
)
from evalflow.reports.history import Note, merge_notes, runs_table, steadiness
from evalflow.reports.text import (
    amount,
    case_key,
    decimal,
    duration,
    judge_work,
    label,
    line,
    percent,
    percent_range,
    spending,
)
from evalflow.reports.view import ReportView, difference_facts, scorer_rate

Links = Mapping[tuple[str, str | None], str]
"""The address of a task run, by case and scorer. The scorer is `None` for an attempt."""


class Detail(NamedTuple):
    """How many of each thing a format shows."""

    cases: int
    misses: int
    """Of one case."""
    chats: int
    messages: int
    """Of one chat."""
    names: int
    """Of the cases that were added or removed."""
    matrices: int
    output: int = 0
    """Characters of a failing case's output."""
    past_runs: int = 0
    """Recent runs to list. With them, a failing case has its last passing output too."""


DETAIL: dict[Form, Detail] = {
    "terminal": Detail(cases=5, misses=3, chats=1, messages=4, names=3, matrices=2, output=140),
    # No outputs, since it goes to pull requests.
    "markdown": Detail(cases=25, misses=5, chats=3, messages=8, names=5, matrices=2),
    "html": Detail(cases=5, misses=3, chats=0, messages=0, names=1_000, matrices=6),
}
_IN_PREFECT = DETAIL["markdown"]._replace(output=400, past_runs=10)
_STATUSES: list[Tone] = ["pass", "fail", "unsure", "error", "skip"]
_LIMITS = {"at_least": "≥", "at_most": "≤", "max_fall": "fall ≤", "max_rise": "rise ≤"}
_UNITS = {"seconds": "{} s", "dollars": "${}"}
_CLASSES_SHOWN = 12


def run_document(run: RunRecord, form: Form) -> Document:
    return _document(_Layout(run, form, DETAIL[form], {}))


def artifact_document(run: RunRecord, links: Links) -> Document:
    """The Markdown for the Prefect UI, whose reader may have no way to open the run's folder."""
    return _document(_Layout(run, "markdown", _IN_PREFECT, links))


def _document(layout: "_Layout") -> Document:
    run, view = layout.run, layout.view
    failing, missed = view.scored - view.passed, len(view.failing)
    return Document(
        name(run.name),
        view.verdict,
        view.tone,
        started=run.started,
        seconds=run.seconds,
        lead=list(layout.lead()),
        caveats=view.caveats,
        problems=layout.problems(),
        warnings=run.warnings,
        sections=list(layout.sections()),
        facts=list(layout.facts()),
        facts_title="This run",
        gauge=Figure("pass_rate", view),
        menu=[
            ("Cases", "#cases", len(run.cases)),
            ("Failing", "#status=failing", 0 if run.passed else failing),
            ("Misses", "#status=missed", missed if run.passed or missed > failing else 0),
            ("Errors", "#status=error", len(view.with_errors)),
        ],
    )


class _Layout:
    """The parts of a run's document."""

    def __init__(self, run: RunRecord, form: Form, detail: Detail, links: Links) -> None:
        self.run, self.view, self.links = run, ReportView(run), links
        self.form, self.detail, self.is_html = form, detail, form == "html"

    def lead(self) -> Iterator[str]:
        run, view = self.run, self.view
        if not self.is_html:  # whose gauge shows it
            yield view.tally
        elif not (run.violations or run.quick):
            allowed = f", allowing for {count(len(view.failing), 'case')} with a miss"
            yield f"Every limit held{allowed if view.failing else ''}."
        if view.shown:
            yield view.shown
        if view.fixed_since:
            yield view.fixed_since
        if self.form == "markdown" and view.against_baseline:
            yield view.against_baseline

    def problems(self) -> list[Text]:
        """The broken limits. HTML adds links to the cases that kept the run from a verdict."""
        cases: dict[str, Text] = {
            breach.message: [" ", soft(names(breach.cases, 3, case_link))]
            for breach in self.run.breaches
            if self.is_html and not breach.is_on_quality
        }
        return [[line(text), cases.get(text, "")] for text in self.run.violations]

    def sections(self) -> Iterator[Section]:
        run, view = self.run, self.view
        if not len(view.failing) == len(view.wrong) == 1:  # or the case itself says it all
            yield causes_section(view, self.form, self._linked_case)
        if run.trend and self.detail.past_runs:
            recent = run.trend.model_copy(update={"runs": run.trend.runs[-self.detail.past_runs :]})
            yield Section("Recent runs", [runs_table(recent)], key=True)
        yield self.scorers()
        yield self.metrics()
        yield self.variations()
        yield from _confusion_matrices(run)[: self.detail.matrices]
        if self.form == "markdown":  # a reviewer must not miss these
            removed = Items(view.removed, lambda case: Item(name(case)))
            yield Section("Removed cases", [removed], key=True)
        yield self.broken_cases() if self.is_html else self.failing_cases()
        if self.is_html:
            yield from _measures(run)
            yield from _trend(run)
        yield self.fixed_cases()
        yield self.flaky_cases()

    def facts(self) -> Iterator[Fact]:
        run, view, most = self.run, self.view, self.detail.names
        if self.form != "terminal":
            yield Fact("Run", [Span(label(run.run_id), "code"), f", {duration(run.seconds)}"])
        yield Fact("Branch", run.branch and label(run.branch))
        if self.form != "terminal" or run.bisect_command:
            yield Fact("Commits" if run.bisect_command else "Commit", view.commits)
        if run.sampled_from:
            drawn = len(run.cases) + len(run.not_run)
            yield Fact("Cases", f"a random sample: {drawn:,} of {run.sampled_from:,}")
        if run.quick:
            yield Fact("Order", f"random, with --seed {run.quick.seed}")
            drops = names([case.name for case in view.broken], min(most, 20), case_link)
            yield Fact("Drops", [drops, soft(" (not gated)")] if view.broken else None, key=True)
        yield Fact("Baseline", self._baseline(), key=True)
        for title, change in difference_facts(run.difference).items():
            yield Fact(title, change, key=True)
        yield Fact("Gate", soft(line(" ".join(run.gate), 2_000)), key=True)
        yield Fact("Detects", run.sensitivity, key=True)
        yield Fact("Assumes", view.assumptions and soft(view.assumptions), key=True)
        if given := run.approval:
            why = line(given.reason or "no reason given")
            yield Fact("Approved", ["by ", name(given.by), f": {why}"], key=True)
        elif run.held_back:
            yield Fact("History", f"not the last green run: {line(run.held_back)}", key=True)
        if run.repeats > 1:
            yield Fact("Repeats", f"{run.repeats} attempts a case")
        if run.reused:
            yield Fact("Reused", f"{count(run.reused, 'attempt')} from an earlier run")
        yield Fact("Fixed", names(run.rerun.fixed if run.rerun else [], min(most, 20), case_link))
        yield Fact("Replay", view.replayed, key=True)
        yield Fact("Retries", view.retries)
        yield Fact("Subject", spending(run.subject_usage) if run.subject_usage else None)
        yield Fact("User", f"simulated, {spending(run.user_usage)}" if run.user_usage else None)
        yield Fact("Judge", judge_work(run.judging))
        yield Fact("Added", names(view.added, min(most, 20), case_link))
        yield Fact("Removed", names(view.removed, most, partial(name, most=60)))
        if self.is_html:
            yield Fact("Not run", names(run.not_run, most, partial(name, most=60)))
            yield Fact("About", None if run.about is None else Figure("about", run.about))
        yield from locations(run.folder, "report.html", run.url)
        yield Fact("Run again", None if run.passed else command(view.first_rerun))
        yield Fact("Failures", command(view.rerun_failures))
        yield Fact("Bisect", command(run.bisect_command))
        yield Fact(
            "Full run" if run.quick and run.exit_code != 3 else "Resume",
            command(view.resume),
            key=True,
        )
        yield Fact("Approve", command(view.approve), key=True)

    def _baseline(self) -> str | None:
        run = self.run
        if run.baseline is None:
            return "none, so drops were not gated" if self.is_html else None
        if run.baseline_pass_rate is None:
            return line(run.baseline)
        return f"{line(run.baseline)}, where {percent(run.baseline_pass_rate)} passed"

    def scorers(self) -> Section:
        run, view, of = self.run, self.view, self.run.scorers
        # In HTML, these addresses filter the list of cases.
        links = {scorer: f"#scorer={quote(case_key(scorer), safe='')}" for scorer in of}

        def title(scorer: str) -> Span:
            missed = of[scorer].fail or of[scorer].unsure or of[scorer].error
            return name(scorer, 60, link=links[scorer] + ("&status=missed" if missed else ""))

        def cases(status: Tone, scorer: str) -> Text:
            if not (number := _counts(of[scorer])[status]):
                return soft("0")
            link = f"{links[scorer]}&status={status}"
            return Span(f"{number:,}", tone="" if status == "pass" else status, link=link)

        def misses(scorer: str) -> Span:
            allowed = of[scorer].allowed_misses
            text = f"{of[scorer].misses:,} / {'any' if allowed is None else f'{allowed:,}'}"
            return alarm(text, view.breached(scorer, "miss"))

        def drops(scorer: str) -> Span:
            allowed = "any" if run.quick else f"{of[scorer].allowed_drops:,}"
            text = f"{len(of[scorer].broke):,} / {allowed}"
            return alarm(text, view.breached(scorer, "drop"))

        def status(scorer: str) -> Tone:
            if view.breached(scorer):
                return "fail"
            if of[scorer].misses:
                return "unsure"
            return "skip" if of[scorer].skip == len(run.cases) else "pass"

        seen = {status for each in of.values() for status, n in _counts(each).items() if n}
        seen |= {"pass", "fail"}
        html, k = self.is_html, str(run.repeats)
        repeated = html and run.repeats > 1
        columns: list[Column[str]] = [
            Column("scorer", title, left=True),
            Column(
                "cases", lambda s: Figure("bar", _counts(of[s])), left=True, css="chart", shown=html
            ),
            *(Column(s, partial(cases, s), css="counts", shown=s in seen) for s in _STATUSES),
            Column("passed", partial(scorer_rate, run), shown=html),
            Column(
                "95% interval", lambda s: percent_range(of[s].interval), css="range", shown=html
            ),
            Column("mean", lambda s: decimal(of[s].mean)),
            Column(f"pass^{k}", lambda s: decimal(of[s].pass_hat_k.get(k)), shown=repeated),
            Column(f"pass@{k}", lambda s: decimal(of[s].pass_at_k.get(k)), shown=repeated),
            Column("misses/max", misses),
            Column("drops/max", drops, shown=run.baseline is not None),
        ]
        notes = [Item([bold(name(s, 60)), f" {text}"]) for s, text in view.corrected.items()]
        if repeated:
            notes.append(
                Item(soft(f"pass^{k}: every attempt passes. pass@{k}: at least one does."))
            )
        table = Table(list(of), columns, status=status, css="scorers")
        return Section("Scorers", [table, Items.of(notes)] if run.cases else [], evident=True)

    def metrics(self) -> Section:
        run, of = self.run, self.run.metrics
        statuses: dict[bool | None, Tone] = {True: "pass", False: "fail", None: "skip"}

        def value(metric: str) -> Span:
            return alarm(amount(of[metric], of[metric].value), of[metric].passed is False)

        def interval(metric: str) -> Text:
            ends = [amount(of[metric], end) for end in of[metric].interval or ()]
            return soft(" to ".join(ends) or "-")

        def sparkline(metric: str) -> Figure:
            return Figure("sparkline", metric, charts.metric_points(run, metric))

        columns: list[Column[str]] = [
            Column("metric", lambda metric: name(metric, 60), left=True),
            Column("value", value),
            Column("95% interval", interval),
            Column("baseline", lambda metric: amount(of[metric], of[metric].baseline)),
            Column("limits", lambda metric: _limits(of[metric])),
            Column("by run", sparkline, left=True, css="chart", shown=self.is_html),
        ]
        notes = []
        for metric in of:
            cases = (case for each in run.breaches if each.metric == metric for case in each.cases)
            if moved_by := names(list(dict.fromkeys(cases)), 5, case_link):
                notes.append(Item([soft([name(metric, 60), " was moved most by "]), moved_by]))
        table = Table(list(of), columns, status=lambda m: statuses[of[m].passed], css="scorers")
        return Section("Metrics", [table, Items.of(notes)], evident=True)

    def variations(self) -> Section:
        of, copies = self.run.variations, defaultdict(list)
        for case in self.run.cases:
            if case.name in self.view.originals:
                copies[case.variation].append(case.name)

        def points(share: float) -> str:
            return f"{round(100 * share, 1) + 0:g}"

        columns: list[Column[str]] = [
            Column("variation", lambda each: name(each, 60), left=True),
            Column("cases", lambda each: f"{of[each].cases:,}"),
            Column("points lost", lambda v: alarm(points(of[v].lost), of[v].interval[0] > 0)),
            Column("95% interval", lambda each: soft(" to ".join(map(points, of[each].interval)))),
            Column("broke", lambda each: f"{len(of[each].broke):,}"),
            Column(
                "such as",
                lambda each: names(copies[each], 3, case_link),
                left=True,
                shown=self.form != "terminal" and bool(copies),
            ),
        ]
        table = Table(
            list(of), columns, status=lambda v: "unsure" if of[v].broke else "pass", css="scorers"
        )
        return Section("Variations", [table], evident=True)

    def failing_cases(self) -> Section:
        """For text, which has no cards. Cases that only had errors are left to the causes."""
        passed, cases, most = self.run.passed, self.view.wrong, self.detail.cases
        if self.form == "terminal" and (passed or len(cases) > most):
            cases, most = self.view.examples_first, 3
        items = Items(cases, self._failing_case, most)
        return Section("Missed, within the limits" if passed else "What failed", [items], key=True)

    def _failing_case(self, case: CaseResult) -> Item:
        view, detail, attempt = self.view, self.detail, worst_attempt(case)
        with_chat = any(case is each for each in view.wrong[: detail.chats])
        said = [line(text, 160) for text in chat(attempt, detail.messages)] if with_chat else []
        misses = view.misses(case)
        shown, details = misses[: detail.misses], list[Text]()
        if asked := input_beside_name(case, 140):
            details.append(soft(["input ", Span(asked, "code")]))
        has_output = misses and attempt.error is None and not self.run.outcomes_only
        if detail.output and has_output and not (said and attempt.turns):
            details.append(self._output("output", attempt.output))
        last = case.last_pass.attempt if detail.past_runs and case.last_pass else None
        if last and not any(score.missed for score in last.scores.values()):
            details.append(self._output("last passing output", last.output))
        for miss in shown:
            marks = Span(", ".join(miss.marks), "tag", "bad" if miss.blocking else "warn")
            link = self._task_run(case.name, miss.scorer)
            details.append([name(miss.scorer), " ", marks, " ", miss.reason, link])
        for note in _confirmed(miss.evidence for miss in shown):
            details.append(soft(["evidence for ", names(note.scorers), ": ", note.text]))
        if len(misses) > len(shown):
            details.append(soft(f"and {len(misses) - len(shown):,} more of its scores"))
        if not misses:
            details.append("pass_rule failed it, though no score missed")
        if case.passed:
            details.append(soft("it passes by pass_rule"))
        return Item(name(case.name), details=details, excerpt=said[-24:])

    def _output(self, title: str, output: object) -> Text:
        most = self.detail.output
        return soft([f"{title} ", Span(line(preview(output, most), most), "code")])

    def _linked_case(self, case: str) -> Text:
        """A case's name, with a link to the task run that had an error."""
        scorers = (scorer for linked, scorer in self.links if linked == case)
        return [case_link(case), self._task_run(case, next(scorers, None))]

    def _task_run(self, case: str, scorer: str | None) -> Text:
        url = self.links.get((case, scorer)) or self.links.get((case, None))
        return [" (", Span("task run", link=url), ")"] if url else ""

    def broken_cases(self) -> Section:
        """For HTML, where the cards say the rest: what broke, or else what failed the run."""
        view = self.view

        def item(case: CaseResult) -> Item:
            misses = view.misses(case)
            tags: dict[str, list[Text]] = {}
            for miss in misses[: self.detail.misses]:
                tag: Text = [Span(label(miss.scorer, 40), "tag"), " "]
                tags.setdefault(line(short_reason(miss.score), 200), []).append(tag)
            reasons: list[Text] = [[scorers, reason] for reason, scorers in tags.items()]
            return Item(case_link(case.name), details=[*reasons, *_edits(m.note for m in misses)])

        if cases := view.broken:
            title, link = "Broke", "#change=broke"
        else:
            cases, title, link = (
                view.failing if self.run.exit_code == 1 else [],
                "Missed",
                "#status=missed",
            )
        note = Span(count(len(cases), "case"), link=link)
        items = Items(cases, item, self.detail.cases)
        return Section([Figure("dot", "fail"), title], [items], note, key=True, beside="changes")

    def fixed_cases(self) -> Section:
        scorers: dict[str, list[str]] = {}
        for scorer, summary in self.run.scorers.items():
            for case in summary.fixed:
                scorers.setdefault(case, []).append(scorer)

        def item(case: str) -> Item:
            changes = (
                each for each in self.run.changes if (each.kind, each.case) == ("fixed", case)
            )
            return Item(
                case_link(case), tags=scorers[case], details=_edits(c.note for c in changes)
            )

        note = Span(count(len(scorers), "case"), link="#change=fixed")
        items = Items(list(scorers), item)
        return Section([Figure("dot", "pass"), "Fixed"], [items], note, key=True, beside="changes")

    def flaky_cases(self) -> Section:
        """HTML sets the confirmed drops beside them. In text, those are under their cases."""
        flaky = _flaky(self.run)
        if not self.is_html:
            return Section("Flaky", [Items(flaky, Note.item)])

        def tagged(word: str, tone: Tone, notes: list[Note]) -> Block:
            def item(note: Note) -> Item:
                return replace(
                    note.item(), title=[Span(word, "tag", tone), " ", case_link(note.case)]
                )

            return Items(notes, item, most=20)

        confirmed = _confirmed(self.run.evidence)
        blocks = [tagged("confirmed", "bad", confirmed), tagged("flaky", "warn", flaky)]
        title = "Real or flaky" if self.run.evidence else "Mixed results"
        return Section(title, blocks, anchor="flaky")


def _counts(of: ScorerSummary) -> dict[Tone, int]:
    return dict(zip(_STATUSES, (of.pass_, of.fail, of.unsure, of.error, of.skip), strict=True))


def _limits(metric: MetricResult) -> str:
    """As they were written, each with the unit unless it is a share such as "20%"."""
    unit = _UNITS.get(metric.unit, "{}")
    limits = (
        f"{_LIMITS[kind]} {limit if isinstance(limit, str) else unit.format(limit)}"
        for kind, limit in metric.limits.items()
    )
    return ", ".join(limits) or "-"


def _confusion_matrices(run: RunRecord) -> list[Section]:
    """Each matrix once, with all the metrics that share it."""
    sharing: dict[str, list[str]] = {}
    for metric, result in run.metrics.items():
        if result.confusion:
            sharing.setdefault(repr(result.confusion), []).append(metric)
    return [
        _matrix(run.metrics[metrics[0]].confusion or {}, metrics) for metrics in sharing.values()
    ]


def _matrix(counts: dict[str, dict[str, int]], metrics: list[str]) -> Section:
    def cell(answer: str, expected: str) -> Span:
        times = counts[expected].get(answer, 0)
        tone: Tone = "soft" if not times else "" if answer == expected else "bad"
        return Span(f"{times:,}", tone=tone, bold=bool(times))

    classes = list(counts)[:_CLASSES_SHOWN]
    others = {answer for expected in classes for answer in counts[expected]} - set(classes)
    answers = classes + sorted(others)[:_CLASSES_SHOWN]
    columns: list[Column[str]] = [
        Column("expected ↓ answered →", lambda expected: name(expected, 24), left=True),
        *(Column(name(answer, 24), partial(cell, answer)) for answer in answers),
    ]
    table = Table(
        list(counts), columns, _CLASSES_SHOWN, "classes in report.json", css="plain matrix"
    )
    return Section("Confusion matrix", [table], names(metrics), beside="matrices")


def _measures(run: RunRecord) -> Iterator[Section]:
    """The row of small panels in HTML."""
    yield Section("Categories", [_categories(run)], beside="measures")
    if times := charts.latency(run):
        note = count(times.attempts, "attempt")
        yield Section("Latency", [Figure("latency", times)], note, beside="measures")
    if run.subject_usage or run.user_usage or judge_work(run.judging):
        yield Section("Tokens and cost", [Figure("costs", run)], beside="measures")


def _categories(run: RunRecord) -> Table[str]:
    """The worst first. It has no rows if no case has a category."""
    scored = [case for case in run.cases if case.scored]
    sizes = Counter(case.category or "" for case in scored)
    passes = Counter(case.category or "" for case in scored if case.passed)

    def title(category: str) -> Span:
        shown = label(category or "(none)", 60)
        return name(shown, link=f"#category={quote(shown, safe='')}")

    def bar(category: str) -> Figure:
        return Figure("bar", {"pass": passes[category], "fail": sizes[category] - passes[category]})

    columns: list[Column[str]] = [
        Column("", title, left=True),
        Column("", bar, left=True, css="chart"),
        Column("", lambda c: [f"{passes[c]:,}", soft(f" / {sizes[c]:,}")]),
    ]
    worst_first = sorted(sizes, key=lambda category: passes[category] / sizes[category])
    return Table(worst_first if any(sizes) else [], columns, most=20, css="plain")


def _trend(run: RunRecord) -> Iterator[Section]:
    if run.trend and len(runs := run.trend.runs[-60:]) > 1:
        plot = Figure("trend", charts.trend_points(runs), run.threshold)
        blocks = plot, replace(runs_table(run.trend), fold="Each run")
        note = f"last {len(runs)}"
        yield Section("Pass rate by run", blocks, note, beside="history", css="panel wide")
        yield from steadiness(run.trend, most=3)


def _edits(notes: Iterable[str | None]) -> list[Text]:
    """What was edited, and so may be the cause in the subject's place."""
    return [
        Span(f"Since the baseline, {note}.", tone="warn") for note in dict.fromkeys(notes) if note
    ]


def _confirmed(evidence: Iterable[Evidence | None]) -> list[Note]:
    found = (each for each in evidence if each and each.confirmed)
    return merge_notes((each.case, line(each.explanation), each.scorer) for each in found)


def _flaky(run: RunRecord) -> list[Note]:
    """Mixed results, with the evidence of `confirm` where it looked at them."""
    cases = {case.name: case for case in run.cases}
    evidence = {(each.case, each.scorer): line(each.explanation) for each in run.evidence}

    def share(case: str, scorer: str) -> str:
        statuses = [attempt.scores[scorer].status for attempt in cases[case].attempts]
        return (
            f"passed {statuses.count('pass')} of {len(statuses) - statuses.count('skip')} attempts"
        )

    return merge_notes(
        (case, evidence.get((case, scorer)) or share(case, scorer), scorer)
        for scorer, summary in run.scorers.items()
        for case in summary.flaky
    )
