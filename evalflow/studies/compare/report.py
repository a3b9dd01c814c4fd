"""`Comparison`, the record of a comparison with the ways to show it, and its layout."""

from collections.abc import Iterator
from functools import partial
from urllib.parse import quote

from evalflow.core.report import MetricResult
from evalflow.core.values import count
from evalflow.gate.pairwise import Pair
from evalflow.reports.document import (
    Column,
    Document,
    Fact,
    Figure,
    Form,
    Paragraph,
    Section,
    Span,
    Table,
    Text,
    Tone,
    bold,
    command,
    locations,
    name,
    plain,
    soft,
)
from evalflow.reports.text import (
    amount,
    dollars,
    duration,
    judge_work,
    label,
    line,
    percent,
    percent_range,
)
from evalflow.run.study import StudyResult
from evalflow.studies.compare.criteria import By
from evalflow.studies.compare.plot import plot
from evalflow.studies.compare.ranking import (
    ComparisonRecord,
    DifferingCase,
    Side,
    VariantResult,
    merit,
)

_MOST_COLUMNS = 12
_SHORT_NAME = 14
_PAIRS_IN_TERMINAL, _CASES_IN_TERMINAL = 15, 10
# Characters of all the outputs, and of one. With the template's caps, a page is under 10 MB.
_ROOM_IN_HTML, _LEAST_ROOM, _MOST_ROOM = 600_000, 400, 6_000
_TONES: dict[str, Tone] = {
    "pass": "pass",
    "fail": "fail",
    "error": "error",
    "better": "pass",
    "worse": "fail",
}


class Comparison(ComparisonRecord, StudyResult):
    """What `compare_variants` found. Its attributes are the keys of comparison.json.

    Attributes:
        by: What decided: its `kind` and `name`, and whether `lower_is_better`.
        best: The variant that has beaten every other, or `None`.
        variants: By name, each one's `pass_rate`, `interval`, `attempts`, `cost`, `p95_seconds`,
            `beaten_by` and `run_id`, with its `scorers` and `metrics`. With `by`, its `value`.
        pairs: For each `a` and `b`, the `difference`, its `interval`, `p`, whether that is
            `decided`, and else about how many `more_cases` would decide it. Also a's `wins`,
            `losses`, `ties` and `win_rate`; for preferences `order_flips` and `longer_won`; and
            the win rate as `corrected` by labels.
        differing: The cases on which one variant did better than another, with their outputs.
        groups: How many groups the cases are in, if any of them share one.
        case_groups: If a judge had a part in it: the cases that labels can be about.
        label_command: Then also the shell command that checks the judge with labels.
        exit_code: 0, or 3 if it stopped or if errors leave a pair open.
        stop_early: Whether beaten variants were stopped.
        warnings: What a reader should know before believing it.
        judging: The judges' requests, cache hits, tokens and cost, over all variants.
        format: The version of comparison.json.
        name: The evaluation's name.
        started: When the comparison began.
        seed: What decided the order of the cases, with `stop_early`.
        id: The name of its folder, and of its flow run.
        seconds: How long it took.
        flow_run_id: The flow run's id in Prefect.
        folder: Where its files are.
        url: The flow run in the Prefect UI, on a lasting server.
        resume_command: The shell command that resumes it.
    """

    @property
    def conclusion(self) -> str:
        """The answer to "which is better?", in a sentence or two."""
        return " ".join(_conclusion(self))

    def _document(self, form: Form) -> Document:
        return comparison_document(self, form)

    def html(self) -> str:
        """The content of comparison.html: one page, which fetches nothing."""
        from evalflow.reports.html import html  # jinja2 is slow to import

        return html(comparison_document(self, "html"))

    def __repr__(self) -> str:
        return f"<Comparison {self.name!r}: {self.conclusion}>"

    __str__ = __repr__


def comparison_document(comparison: ComparisonRecord, form: Form) -> Document:
    layout = _Layout(comparison, form)
    verdict, tone = layout.verdict()
    return Document(
        name(comparison.name),
        verdict,
        tone,
        started=comparison.started,
        seconds=comparison.seconds,
        lead=[" ".join(_conclusion(comparison)), *layout.about_the_judge()],
        warnings=comparison.warnings,
        sections=[layout.variant_table(), layout.chart(), layout.pairs(), layout.differing_cases()],
        facts=list(layout.facts()),
        facts_title="This comparison",
        menu=[
            ("Pairs", "#pairs", len(comparison.pairs)),
            ("Differing cases", "#cases", len(comparison.differing)),
        ],
    )


def ranked(comparison: ComparisonRecord) -> dict[str, VariantResult]:
    """The variants, best first."""

    def rank(item: tuple[str, VariantResult]) -> tuple[int, float]:
        return len(item[1].beaten_by), -merit(item[1], comparison.by)

    return dict(sorted(comparison.variants.items(), key=rank))


def _conclusion(comparison: ComparisonRecord) -> Iterator[str]:
    variants, by = ranked(comparison), comparison.by
    if by.kind == "preference":
        yield f"By the question {line(by.name)!r}:"
    elif by.kind != "pass rate":
        yield f"By {label(by.name)}, where {'lower' if by.lower_is_better else 'higher'} is better:"
    if comparison.stopped:
        yield f"It stopped before the end: {line(comparison.stopped).rstrip('.')}."
    unbeaten = [who for who, each in variants.items() if not each.beaten_by]
    if (best := comparison.best) is not None:
        others = "the other variant" if len(variants) == 2 else "every other variant"
        fails = ", but it fails the gate" * (variants[best].gate == "failed")
        yield f"{label(best)} beat {others}{fails}."
    elif len(unbeaten) < len(variants):
        more = f"; and {len(unbeaten) - 5} more" * (len(unbeaten) > 5)
        # Not by commas, which the names that `grid` gives have in them.
        listed = "; ".join(map(label, unbeaten[:5]))
        yield f"No variant beat every other. Unbeaten: {listed}{more}."
    elif not comparison.stopped:
        yield "No difference between the variants is decided."
    open_pairs = (pair for pair in comparison.pairs if not pair.decided)
    if not comparison.stopped and any(p.hidden_by_errors or not p.cases for p in open_pairs):
        yield "Cases that had an error could change that."


class _Layout:
    """The parts of a comparison's document. A variant is numbered by its rank."""

    def __init__(self, comparison: ComparisonRecord, form: Form) -> None:
        self.comparison, self.form = comparison, form
        self.variants = ranked(comparison)
        self.numbers = {who: number for number, who in enumerate(self.variants, 1)}

    def verdict(self) -> tuple[Text, Tone]:
        best = self.comparison.best
        if self.comparison.exit_code:
            return "No verdict", "warn"
        if best is None:
            return "No clear best", "warn"
        # Markdown's heading has a colon of its own.
        return [name(best), " is best"] if self.form == "markdown" else [
            "Best: ",
            name(best),
        ], "good"

    def about_the_judge(self) -> Iterator[Text]:
        """Whose word each pair rests on, and how to check a judge's."""
        comparison, pairs = self.comparison, self.comparison.pairs
        for pair in (_leader_first(each, comparison.by) for each in pairs if each.corrected):
            yield corrected_in_words(pair)
        if comparison.by.judges and not all(pair.corrected for pair in pairs):
            which = "the other pairs" if any(pair.corrected for pair in pairs) else "this"
            said = f"A judge decided {which}, and a judge may favour one variant."
            check = comparison.label_command
            yield [said, " Check it with labels: ", Span(check, "command")] if check else said

    def variant_table(self) -> Section:
        def variant(who: str) -> Text:
            return name(who) if self.variants[who].beaten_by else bold(name(who))

        def beaten_by(who: str) -> str:
            winners = sorted(self.numbers[each] for each in self.variants[who].beaten_by)
            return ", ".join(f"#{number}" for number in winners) or "none"

        def report(who: str) -> Text:
            return Span("report", link=f"../../{quote(self.variants[who].run_id)}/report.html")

        html = self.form == "html"
        columns: list[Column[str]] = [
            Column("", lambda who: soft(f"#{self.numbers[who]}"), left=True, shown=not html),
            Column("variant", self._mention if html else variant, left=True),
            *self._figures(),
            Column("beaten by", beaten_by, left=True, css="soft", shown=html),
            # A comparison of stored runs may be written anywhere, so it cannot link to them.
            Column("", report, shown=html and self.comparison.flow_run_id is not None),
        ]
        return Section("Variants", [Table(list(self.variants), columns)], evident=True)

    def _figures(self) -> list[Column[str]]:
        """The columns that have something to say."""
        of, variants = self.variants, self.variants.values()
        scorers = list(dict.fromkeys(scorer for each in variants for scorer in each.scorers))
        metrics = list(dict.fromkeys(metric for each in variants for metric in each.metrics))
        if len(scorers) == 1 and all(v.scorers[scorers[0]] == v.pass_rate for v in variants):
            scorers = []
        uneven = len({each.cases for each in variants}) > 1
        errors = any(each.errors for each in variants)
        by, passes = self.comparison.by, self._shows_pass_rate
        title: Text = "judge's win rate" if by.kind == "preference" else name(by.name, 24)
        if by.unit == "dollars":  # the metric itself is a total
            title = [title, " of a case"]
        scorers = [each for each in scorers if each != by.name and passes]
        metrics = [each for each in metrics if each != by.name]
        columns: list[Column[str]] = [
            Column(title, lambda who: self._amount(of[who].value)),
            Column("pass rate", lambda who: _share(of[who].pass_rate), shown=passes),
            Column("95% interval", lambda who: percent_range(of[who].interval), shown=passes),
            Column("cases", lambda who: f"{of[who].cases:,}", shown=uneven),
            Column("errors", lambda who: f"{of[who].errors:,}", shown=errors),
            *(Column(name(s, 24), partial(self._scorer, s)) for s in scorers[:_MOST_COLUMNS]),
            *(Column(name(m, 24), partial(self._metric, m)) for m in metrics[:_MOST_COLUMNS]),
            Column("cost", lambda who: _cost(of[who].cost)),
            Column(
                "cost of 1,000",
                lambda who: _cost(of[who].cost_per_attempt, 1000),
                shown=uneven,
            ),
            Column("p95", lambda who: _time(of[who].p95_seconds)),
            Column("gate", lambda who: of[who].gate or "-"),
        ]
        # A metric named "p95" or "cost" may say just what the column of that name does.
        by_content = {
            (plain(each.title), *map(each.cell, of)): each for each in columns if each.shown
        }
        return [each for (_, *cells), each in by_content.items() if set(cells) != {"-"}]

    @property
    def _shows_pass_rate(self) -> bool:
        """Not if something else decides and every case passes, as when the scorers only measure."""
        rates = {each.pass_rate for each in self.variants.values()}
        return self.comparison.by.kind == "pass rate" or rates != {1}

    def _amount(self, number: float | None) -> str:
        by = self.comparison.by
        return (
            _share(number)
            if by.kind == "preference"
            else amount(MetricResult(unit=by.unit), number)
        )

    def _change(self, difference: float | None) -> str:
        if self.comparison.by.kind == "pass rate" or not difference:
            return _points(difference)
        return "+-"[difference < 0] + self._amount(abs(difference))

    def _scorer(self, scorer: str, who: str) -> str:
        return _share(self.variants[who].scorers.get(scorer))

    def _metric(self, metric: str, who: str) -> str:
        result = self.variants[who].metrics.get(metric)
        return amount(result, result.value) + "*" * bool(result.errors) if result else "-"

    def chart(self) -> Section:
        drawn = plot(self.variants) if self.form == "html" and self._shows_pass_rate else None
        if drawn is None:
            return Section("", [])
        title = f"Pass rate against {drawn.across}" if drawn.across else "Pass rate"
        figure = Figure("scatter", drawn, self.variants, self.numbers)
        return Section(title, [figure], note="with 95% intervals; green is unbeaten")

    def pairs(self) -> Section:
        """The leaders' pairs come first."""
        by, groups = self.comparison.by, self.comparison.groups
        pairs = [_leader_first(pair, by) for pair in self.comparison.pairs]
        pairs.sort(key=lambda pair: sorted([self.numbers[pair.a], self.numbers[pair.b]]))
        columns: list[Column[Pair]] = [
            Column("ahead", lambda pair: self._mention(pair.a), left=True),
            Column("behind", lambda pair: self._mention(pair.b), left=True),
            *(_PREFERENCES if by.kind == "preference" else self._differences()),
            Column("p", lambda pair: "<0.001" if pair.p < 0.001 else f"{pair.p:.2g}"),
            Column("result", self._result, left=True),
        ]
        units = f"the {groups:,} groups of cases" if groups else "the cases"
        note = (
            f"The chance that any pair is decided wrongly is at most 5%, if {units} are a random "
            "sample" + (" and the judge is fair." if self._trusts_judge else ".")
        )
        if by.kind == "metric" and by.unit == "seconds":
            note += " For a percentile, that assumes that the variants' times are spread alike."
        if any(each.errors for v in self.variants.values() for each in v.metrics.values()):
            note += " A metric with * counts each error as the worst result."
        most = _PAIRS_IN_TERMINAL if self.form == "terminal" else len(pairs)
        blocks = Table(pairs, columns, most, "with --json"), Paragraph(soft(note))
        return Section("Pairs", blocks, note=f"{len(pairs):,}", evident=True, anchor="pairs")

    @property
    def _trusts_judge(self) -> bool:
        return any(pair.outcomes and not pair.corrected for pair in self.comparison.pairs)

    def _differences(self) -> list[Column[Pair]]:
        title = "points" if self.comparison.by.kind == "pass rate" else "difference"
        return [
            Column(title, lambda pair: self._change(pair.difference)),
            Column("interval", lambda x: " to ".join(map(self._change, x.interval or ())) or "-"),
            _CASES_WON,
        ]

    def _result(self, pair: Pair) -> Text:
        if pair.corrected:
            return Span("decided by labels", tone="good") if pair.decided else "open by labels"
        if pair.decided:
            return Span(
                "decided, through a third variant" if pair.inferred else "decided", tone="good"
            )
        if pair.hidden_by_errors:
            return "open: errors could decide it"
        if not pair.cases:
            return "open: no case in common"
        if self.comparison.stopped:
            return "open: it stopped"
        if pair.more_cases is None:
            return "open: level so far"
        return f"open: about {count(pair.more_cases, 'more case')} would decide it"

    def differing_cases(self) -> Section:
        cases = self.comparison.differing
        title = f"They differ on {count(len(cases), 'case')}"
        if self.form == "html" and cases:
            outputs = len(cases) * len(self.variants)
            room = max(_LEAST_ROOM, min(_MOST_ROOM, _ROOM_IN_HTML // outputs))
            fit = _ROOM_IN_HTML // room // len(self.variants)
            cards = Figure("sides", cases, self.numbers, fit, room, _TONES, self._amount)
            return Section(title, [cards], anchor="cases", css="")

        def status(who: str, case: DifferingCase) -> Text:
            side = case.variants.get(who)
            return self._status(side) if side else soft("-")

        side_by_side = list(self.variants)[:_MOST_COLUMNS]
        columns: list[Column[DifferingCase]] = [
            Column("case", lambda case: name(case.name, 60), left=True),
            *(Column(self._mention(who), partial(status, who), left=True) for who in side_by_side),
        ]
        most = _CASES_IN_TERMINAL if self.form == "terminal" else None
        rest = "in the HTML and JSON reports, with the outputs"
        return Section(title, [Table(cases, columns, most, rest)])

    def _status(self, side: Side) -> Text:
        text = side.status if side.value is None else self._amount(side.value)
        return Span(text, "status", _TONES[side.status])

    def facts(self) -> Iterator[Fact]:
        comparison = self.comparison
        if self.form == "html":
            yield Fact("Id", comparison.id and Span(label(comparison.id), "code"))
        made, planned = sum(v.attempts for v in self.variants.values()), comparison.planned_attempts
        attempts = f"{made:,}" if made == planned else f"{made:,} of {planned:,}"
        if comparison.stop_early:
            attempts += f", with stop_early and the seed {comparison.seed}"
        yield Fact("Attempts", attempts)
        yield Fact("Judge", judge_work(comparison.judging))
        if self.form == "html":
            for who, each in self.variants.items():
                yield Fact(f"Run of #{self.numbers[who]}", Span(each.folder, "code"))
        yield from locations(comparison.folder, "comparison.html", comparison.url)
        if comparison.exit_code:
            yield Fact("Resume", command(comparison.resume_command), key=True)

    def _mention(self, who: str) -> Text:
        """A variant in a cell. Where room is short, its number stands for a long name."""
        if self.form == "html":
            tone = "skip" if self.variants[who].beaten_by else "pass"
            return Figure("variant", who, self.numbers[who], tone)
        all_short = all(len(each) <= _SHORT_NAME for each in self.variants)
        return name(who) if all_short else f"#{self.numbers[who]}"


def corrected_in_words(pair: Pair) -> str:
    assert pair.corrected is not None
    rate = pair.corrected
    verdict = f"{label(pair.winner)} is better" if pair.winner else "the pair is open"
    return (
        f"By the judge, {label(pair.a)} wins {percent(rate.uncorrected)} against {label(pair.b)}. "
        f"Corrected by {count(rate.labels, 'label')}: {percent(rate.value)} "
        f"({percent_range(rate.interval)}), so {verdict}."
    )


def _leader_first(pair: Pair, by: By) -> Pair:
    """The pair with the variant that is ahead as `a`."""
    lead = pair.corrected.value - 0.5 if pair.corrected else by.sign * (pair.difference or 0)
    return pair.turned() if (pair.winner == pair.b if pair.decided else lead < 0) else pair


def _win_rate_interval(pair: Pair) -> str:
    ends = pair.interval
    return percent_range(ends and ((1 + ends[0]) / 2, (1 + ends[1]) / 2))


_CASES_WON = Column[Pair]("cases won", lambda pair: f"{pair.wins:,} to {pair.losses:,}")
_PREFERENCES: list[Column[Pair]] = [
    Column("win rate", lambda pair: _share(pair.win_rate)),
    Column("interval", _win_rate_interval),
    _CASES_WON,
    Column("ties", lambda pair: f"{pair.ties:,}"),
    Column("order flips", lambda pair: f"{pair.order_flips or 0:,}"),
    Column("longer won", lambda pair: _share(pair.longer_won)),
]


def _share(share: float | None) -> str:
    return "-" if share is None else percent(share)


def _cost(cost: float | None, times: int = 1) -> str:
    return "-" if cost is None else dollars(cost * times)


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds)


def _points(difference: float | None) -> str:
    if difference is None:
        return "-"
    return f"{100 * difference:+.1f}" if difference else "0"
