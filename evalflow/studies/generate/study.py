"""The flow that asks for questions, in rounds, until enough have passed the checks."""

import asyncio
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evalflow import engine
from evalflow.core.errors import ConfigError
from evalflow.core.usage import total
from evalflow.core.values import count, preview
from evalflow.datasets.documents import Passage, in_even_order, read_documents
from evalflow.datasets.loader import to_cases
from evalflow.judges import Answer, Judge, JudgeError, Question, State
from evalflow.judges.base import check_share
from evalflow.judges.providers.chat import ChatJudge
from evalflow.reports import progress_bar
from evalflow.reports.text import dollars
from evalflow.run import Run, make_plan
from evalflow.run.estimate import DryRun
from evalflow.run.judge_queue import JudgeQueue, JudgeSlots
from evalflow.run.loader import check_not_loading
from evalflow.run.scorers import chosen_judge
from evalflow.run.study import Study, StudyFlow
from evalflow.settings import EvaluationArguments, Given, Pathish, keywords
from evalflow.store.location import Location
from evalflow.studies.generate.checks import NO_ANSWER, Draft, Duplicates, Index
from evalflow.studies.generate.result import Generation
from evalflow.studies.generate.writer import (
    ANSWERABLE,
    UNANSWERABLE,
    UNANSWERED,
    Writer,
    read_draft,
    request_for,
)

SETTINGS = (
    *("judge", "judge_model", "judge_url", "cache"),
    *("budget", "timeout", "retries", "resume", "results_dir"),
)
UNANSWERABLE_SHARE = 0.1
DRAFTS_PER_CASE = 3
MOST_CASES = 20_000

_USUAL_CASES = 50
_ROUND = 50
"""The most drafts that are asked for at once. So many in a row with no case end the search."""
_PASSAGES_CHECKED = 8


def generate_cases(
    docs: Pathish,
    out: Pathish | None = None,
    *,
    cases: int | None = None,
    unanswerable: float = UNANSWERABLE_SHARE,
    quiet: bool = False,
    **settings: Any,
) -> Generation:
    """Have a model write cases on a folder of documents, and keep those that pass the checks.

    Args:
        docs: A folder of Markdown, text, HTML or PDF files, or one such file.
        out: A new .jsonl file to write the cases to.
        cases: How many to write. By default two for each passage, and at most 50.
        unanswerable: The share of them that the documents do not answer.
        quiet: Print no progress bar and no summary.
        **settings: `judge` is the model that writes, by default `ClaudeJudge()`. `judge_model`,
            `judge_url`, `budget`, `timeout`, `retries`, `cache` and `results_dir` are as in
            [Settings](settings.md).

    Returns:
        The cases, and how many were thrown away. If there are too few, it also warns.

    Raises:
        ConfigError: A document cannot be read, `out` exists, or a setting is wrong.

    Example:
        `generate_cases("docs", "cases.jsonl", cases=100, budget=2)`
    """
    check_not_loading()
    given = keywords("generate_cases", settings, SETTINGS)
    study = Generating(docs, out, cases, unanswerable, given)
    result = study.execute(quiet=quiet)
    if not quiet:
        result.show()
    if study.interruption.signal is not None:
        raise study.interruption.signal
    if result.exit_code:
        warnings.warn(result.conclusion, stacklevel=2)
    return result


class Generating(Study[Generation]):
    """Making one checks everything and reads the documents, and sends nothing."""

    kind = "generation"
    description = "The cases that evalflow generated, and those that it threw away."

    def __init__(
        self, docs: Pathish, out: Pathish | None, cases: int | None, share: float, given: Given
    ) -> None:
        if cases is not None and not (type(cases) is int and 1 <= cases <= MOST_CASES):
            raise ConfigError(f"cases must be from 1 to {MOST_CASES:,}, not {preview(cases)}.")
        check_share("unanswerable", share, zero=True)
        self._docs, self._out = str(docs), None if out is None else _new_case_file(out)
        self._judge, self.run = _judge_and_run(given)
        self._writer, redact = Writer(self._judge), self.run.plan.redact
        super().__init__(redact(Path(docs).resolve().name), redact)
        self.add(self.run)
        passages, not_read = read_documents(docs)
        self._passages = [Passage(*map(redact, each)) for each in passages]
        if not_read:
            self.run.warn(not_read)
        self._order = in_even_order(self._passages)
        self.progress.total = cases = cases or min(_USUAL_CASES, 2 * len(self._order))
        refusals = round(share * cases)
        self._wanted = {ANSWERABLE: cases - refusals, UNANSWERABLE: refusals}
        self._kept: list[Draft] = []
        self._duplicates = Duplicates()
        self._thrown_away = Counter[str]()
        self._asked: dict[Passage, list[str]] = defaultdict(list)
        self._queues: dict[Judge, JudgeQueue] = {}
        self._last_failure: JudgeError | None = None

    def execute(self, *, quiet: bool) -> Generation:
        with progress_bar(quiet) as self.progress.listener:
            return engine.execute_study(self)

    def prepare(self) -> None:
        self.run.prepare()
        self._index = Index(self._passages if self._wanted[UNANSWERABLE] else [])

    def dry_run(self) -> DryRun:
        """The requests and their cost, if nothing is cached or thrown away."""
        cases, text = self.progress.total, max((each.text for each in self._order), key=len)
        write = self._writer.estimate({"passage": text}, {"": ANSWERABLE})
        check = self._judge.estimate({"context": [text] * _PASSAGES_CHECKED}, {"": UNANSWERED})
        requests = [write] * cases + [check] * self._wanted[UNANSWERABLE]
        cost = (total(requests) or write).cost
        line = (
            f"{count(cases, 'case')} on {count(len(self._order), 'passage')} would take "
            f"{count(len(requests), 'request')} to {self._judge.model} (estimated cost: "
            f"{dollars(cost)}), and {DRAFTS_PER_CASE} times that if most are thrown away."
        )
        facts = {"cases": cases, "judge_requests": len(requests), "judge_cost": cost}
        return DryRun(self.name, facts, [line, *self.run.warnings])

    async def body(self, flow: StudyFlow) -> Generation:
        run, slots = self.run, JudgeSlots(self._judge.concurrency)
        for judge in (self._writer, self._judge):
            self._queues[judge] = JudgeQueue(run, flow.tasks, judge, slots)
        try:
            await run.until_interrupted(self._write_all(flow))
        finally:
            await self._judge.aclose()
        rows = [draft.row(self._judge.model) for draft in self._kept]
        rows = sorted(map(self.encoder.value, rows), key=lambda row: row["group"])
        stopped = run.stopped if len(rows) < self.progress.total else None
        out = self._out if rows and not stopped else None
        if out:
            await asyncio.to_thread(write_new, out, as_lines(rows))
        if self._last_failure:
            run.warn(f"The last request that failed: {self._last_failure}")
        return Generation(
            docs=self.encoder.text(self._docs),
            cases=to_cases(rows) if rows else [],
            asked_for=self.progress.total,
            thrown_away=dict(self._thrown_away.most_common()),
            passages=len(self._order),
            passages_covered=len({draft.passage for draft in self._kept}),
            file=out and str(out),
            stopped=stopped,
            judging=run.ledger.judging(),
            warnings=run.warnings,
            flow_run_id=self.flow_run.id,
            flow_run_url=self.flow_run.url,
        )

    async def _write_all(self, flow: StudyFlow) -> None:
        """The n-th request is always about the same passage, so a resume finds it in the cache."""
        for asked, wanted in self._wanted.items():
            goal, made, in_vain = len(self._kept) + wanted, 0, 0
            while in_vain < _ROUND and not self.run.stopped:
                had, left = len(self._kept), DRAFTS_PER_CASE * wanted - made
                if not (size := min(goal - had, left, len(self._order), _ROUND)):
                    break
                await flow.tasks.make_room()
                async with asyncio.TaskGroup() as group:
                    drafts = [group.create_task(self._draft(asked, made + n)) for n in range(size)]
                    for draft in drafts:  # in order, so that the same one of two duplicates wins
                        self._count(await draft)
                made += size
                in_vain = 0 if len(self._kept) > had else in_vain + size

    async def _draft(self, asked: Question, number: int) -> Draft | str | None:
        """A draft that passed its checks, or the reason against it. `None` once the run stops."""
        lap, place = divmod(number, len(self._order))
        passage = self._order[place]
        state = request_for(passage, lap + 1, self._asked[passage])
        reply = await self._ask(self._writer, f"{passage.document} · write", state, asked)
        if not isinstance(reply, Answer):
            return reply
        if (draft := read_draft(self.encoder.text(reply.reason), passage, asked)) is None:
            return "unreadable"
        self._asked[passage] += filter(None, [draft.question])
        if fault := draft.fault() or (self._duplicates.has(draft) and "duplicate"):
            return fault
        return draft if draft.answerable else await self._check_unanswered(draft)

    async def _check_unanswered(self, draft: Draft) -> Draft | str | None:
        best = self._index.best(draft.question, _PASSAGES_CHECKED)
        context = list(dict.fromkeys(each.text for each in [draft.passage, *best]))
        state = {"input": draft.question, "output": NO_ANSWER, "context": context}
        reply = await self._ask(self._judge, f"{draft.question} · check", state, UNANSWERED)
        if not isinstance(reply, Answer):
            return reply
        return draft if reply.probabilities["yes"] >= self._judge.thresholds.yes else "answerable"

    async def _ask(
        self, judge: Judge, label: str, state: State, question: Question
    ) -> Answer | str | None:
        reply = await self._queues[judge].ask(label, state, {"q": question}, only_for=None)
        if reply is None:
            return None
        if isinstance(reply.answers, JudgeError):
            self._last_failure = reply.answers
            return "failed_request"
        return reply.answers["q"]

    def _count(self, outcome: Draft | str | None) -> None:
        if isinstance(outcome, str):
            self._thrown_away[outcome] += 1
        elif outcome and self._duplicates.add(outcome):
            self._kept.append(outcome)
            self.progress.advance(done=1)
        elif outcome:
            self._thrown_away["duplicate"] += 1


def _judge_and_run(given: Given) -> tuple[ChatJudge, Run]:
    """The run is never carried out. It holds the checked settings, the budget and the cost."""
    settings = {name: value for name, value in given.items() if name != "resume"}
    named = settings.pop("judge", "claude")
    judge = chosen_judge(named, settings.pop("judge_model", None), settings.pop("judge_url", None))
    if not isinstance(judge, ChatJudge):
        raise ConfigError(f"The judge {named!r} cannot write. Use --judge claude or openai.")
    evaluation = EvaluationArguments(
        "generate",
        [{"input": "", "output": NO_ANSWER}],
        scorers={"unanswered": UNANSWERED.text},
        judge=judge.alone(),
    )
    return judge, Run(make_plan(evaluation, settings, gate=False))


def _new_case_file(out: Pathish) -> Path:
    """Raise `ConfigError` now if the cases could not be written there."""
    if (path := Location.of(out).local) is None or path.suffix.lower() != ".jsonl":
        raise ConfigError(f"The cases go in a local file whose name ends in .jsonl, not {out}.")
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{out} is there already. Name another file, or delete that one.")
    Location.of(out).check_writable("--out")
    return Path(out).expanduser()


def as_lines(rows: Iterable[object]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_new(file: Path, text: str) -> None:
    """Write the whole file or none of it. A file that has appeared meanwhile is left alone."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(exist_ok=False)
        try:
            Location.of(file).write(text)
        except OSError:
            file.unlink()
            raise
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
