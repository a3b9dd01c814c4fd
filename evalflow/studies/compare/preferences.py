"""Gets a judge's preferences between the variants' outputs, while the variants run."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from evalflow.core.attempt import Attempt, AttemptResult, observations
from evalflow.core.encoder import has_cut, restore
from evalflow.core.score import Score
from evalflow.core.values import as_text, shorten
from evalflow.judges.prefer import PREFERENCE, Pairing, in_both_orders, what_was_said
from evalflow.run.judge_client import JudgeClient, Judging
from evalflow.run.pipeline import Capacity
from evalflow.run.plan import Job, PlannedScorer, judges_of
from evalflow.run.state import Run
from evalflow.run.work import Ending, TaskRunner, Work
from evalflow.store.caches import FileStore, saved_files
from evalflow.store.journal import AttemptEntry, ScoreEntry
from evalflow.studies.compare.criteria import ByPreference, Preferred, has_output
from evalflow.studies.compare.in_step import VariantsInStep

_SAME = Score(passed=True, value=0.5, explanation="the outputs are the same")
_CUT = "an output is too long to be stored whole, and a judge never sees only a part"

_Attempts = tuple[Job, AttemptEntry, AttemptEntry]
"""A job, with the variant's attempt and the other's."""


class Preferences:
    """One variant against each of those after it. Its run pays the judge, and keeps the answers."""

    def __init__(
        self,
        criterion: ByPreference,
        variant: str,
        step: VariantsInStep,
        tasks: TaskRunner,
        capacity: Capacity,
    ) -> None:
        self._criterion, self._variant, self._step, self._tasks = criterion, variant, step, tasks
        self._run = step.runs[variant]
        judges = judges_of([criterion.scorer])
        slots = {judge: capacity.judges[judge] for judge in judges}
        self._client = JudgeClient(self._run, tasks, slots, {})
        self._room = asyncio.Semaphore(2 * sum(judge.concurrency for judge in judges))
        self._jobs = {planned.case.name: planned.jobs for planned in self._run.plan.cases}
        self._waiting: dict[str, Sequence[str]] = {}
        """By case, the other variants, until all of its preferences are in."""

    async def ask(self) -> None:
        async with asyncio.TaskGroup() as group:
            for case in self._step.order:
                await self._tasks.make_room()
                await self._room.acquire()
                if (others := await self._step.later_variants(self._variant, case)) is None:
                    break
                self._waiting[case] = others
                group.create_task(self._ask_about(case))
        await self._client.finish(lambda job: None)
        for case in list(self._waiting):  # those that went in a batch
            self._hand_over(case)

    async def _ask_about(self, case: str) -> None:
        async with asyncio.TaskGroup() as group:
            for other in self._waiting[case]:
                for attempts in self._attempts(case, other):
                    if (known := self._known(attempts)) is None or known.status == "error":
                        await self._start(other, attempts, group)
        self._room.release()
        self._hand_over(case)

    async def _start(self, other: str, attempts: _Attempts, group: asyncio.TaskGroup) -> None:
        job, ours, theirs = attempts
        label = f"{shorten(job.label, 80)} · {self._variant} or {other}"
        answers: dict[int, Score] = {}

        async def keep(order: int, _: PlannedScorer, answer: Score) -> None:
            answers[order] = answer
            if len(answers) == 2:
                await decide(in_both_orders(answers[0], answers[1]))

        async def decide(score: Score) -> None:
            key = self._criterion.scorer.journal_key
            entry = ScoreEntry(attempt=ours.id, scorer=_against(theirs), key=key, score=score)
            await self._tasks.run(_Decide(self._run, label, entry, (self._variant, other)))

        said = [what_was_said(each.result) for each in (ours, theirs)]
        unreadable = (
            _CUT if has_cut(said) else ours.result.why_no_turns or theirs.result.why_no_turns
        )
        if unreadable or as_text(said[0]) == as_text(said[1]):
            await decide(Score.error(unreadable) if unreadable else _SAME)
            return
        both = [await self._restored(job, each.result) for each in (ours, theirs)]
        for order, (first, second) in enumerate([both, both[::-1]]):
            shown = Pairing(case=job.case, second=second, **observations(first))
            own = replace(job, label=label)
            scorers = [self._criterion.scorer]
            self._client.start(Judging(own, ours.id, shown, scorers, partial(keep, order)), group)

    async def _restored(self, job: Job, result: AttemptResult) -> Attempt:
        attempt, files = restore(result, job.case)[0], FileStore(self._run.plan.results.location)
        return (
            (await asyncio.to_thread(files.restore, attempt))[0] if saved_files(result) else attempt
        )

    def _attempts(self, case: str, other: str) -> list[_Attempts]:
        """Each attempt is set against the other's with the same number, if all have an output."""
        found = []
        for job in self._jobs[case]:
            ours, theirs = (
                self._step.runs[x].ledger.attempt(job.key) for x in (self._variant, other)
            )
            if not (ours and theirs and has_output(ours.result) and has_output(theirs.result)):
                return []
            found.append((job, ours, theirs))
        return found

    def _known(self, attempts: _Attempts) -> Score | None:
        _, ours, theirs = attempts
        return self._run.ledger.score(ours, _against(theirs), self._criterion.scorer.journal_key)

    def _hand_over(self, case: str) -> None:
        """Give the criterion a case's preferences, if the run has them all."""
        for other in self._waiting[case]:
            attempts = self._attempts(case, other)
            scores = [score for each in attempts if (score := self._known(each)) is not None]
            if len(scores) < len(attempts):
                self._step.wake()  # the run may have been stopped
                return
            if attempts:
                more = sum(_length(ours) - _length(theirs) for _, ours, theirs in attempts)
                found = self._criterion.found.setdefault((self._variant, other), {})
                found[case] = Preferred(scores, longer=(more > 0) - (more < 0))
        del self._waiting[case]
        self._step.preferred(self._variant, case)


def _against(theirs: AttemptEntry) -> str:
    """What a preference is journalled under, so that it is not reused for another output."""
    return f"{PREFERENCE} {theirs.id}"


def _length(entry: AttemptEntry) -> int:
    return len(as_text(what_was_said(entry.result)))


class _Decide(Work):
    """Records the preference that the answers in both orders give."""

    task = "prefer"
    run: Run

    def __init__(self, run: Run, label: str, entry: ScoreEntry, variants: tuple[str, str]) -> None:
        super().__init__(run, label, timeout=None, retries=0)
        self._entry, self._variants = entry, variants

    async def perform(self) -> Ending:
        self.run.record(self._entry)
        if (score := self._entry.score).status == "error":
            return Ending("Errored", score.explanation)
        winner = "a tie" if score.value == 0.5 else self._variants[not score.value]
        return Ending("Answered", f"{winner}: {score.explanation}".removesuffix(": "))
