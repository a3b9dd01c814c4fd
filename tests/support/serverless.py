"""Whole runs with no Prefect: tasks are awaited directly, and history is a list."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from uuid import uuid4

from evalflow.core.experiment import Approval, PastRun
from evalflow.run import Ending, FlowRunInfo, Run, Session, make_plan
from evalflow.run.study import StudyFlow
from evalflow.store import history
from evalflow.studies.compare.plan import plan_comparison
from evalflow.studies.compare.runs import VariantRuns


class DirectTasks:
    def __init__(self):
        self.endings = []
        """The label and final state name of each task run."""

    async def run(self, work):
        while True:
            try:
                async with asyncio.timeout(work.timeout):
                    ending = await work.try_once()
            except TimeoutError:
                ending = Ending("TimedOut")
            failed = ending.failed or ending.name == "TimedOut"
            if not (failed and work.tries <= work.retries and await work.should_retry()):
                self.endings.append((work.label, ending.name))
                return

    async def make_room(self):
        pass

    @asynccontextmanager
    async def subflow(self, kind, scorer):
        yield NoSubflow()

    def observe(self, subject):
        return subject


class NoSubflow:
    def __init__(self):
        self.statuses = Counter()

    def start(self, work, group):
        group.create_task(work)


class DirectFlow(StudyFlow):
    def __init__(self, study, tasks, history):
        super().__init__(study, tasks)
        self._history = history

    async def start(self, run, work=None, label=None):
        self._study.add(run)
        run.prepare()
        stack = AsyncExitStack()
        opening = Session.open(run, self._history, FlowRunInfo(str(uuid4())))
        session = await stack.enter_async_context(opening)

        async def finish():
            async with stack:
                await (work or Session.work)(session, self.tasks)
                return await session.report()

        return asyncio.create_task(finish())

    async def settle(self):
        pass


class ListHistory:
    """Like Prefect, it keeps runs as JSON."""

    place = "the list"

    def __init__(self):
        self.stored = []
        """Keys and runs, newest first."""

    @property
    def runs(self):
        return [PastRun.model_validate_json(text) for _, text in self.stored]

    async def read(self, key):
        for stored_under, text in list(self.stored):
            if key in (None, stored_under):
                yield PastRun.model_validate_json(text)

    async def add(self, key, run):
        self.stored.insert(0, (key, run.model_dump_json()))

    async def replace(self, run):
        at = [each.run.run_id for each in self.runs].index(run.run.run_id)
        self.stored[at] = self.stored[at][0], run.model_dump_json()

    async def publish(self, key, report):
        pass


class Runner:
    """Runs evaluations against one history. Keywords are the settings of one run."""

    def __init__(self):
        self.history, self.tasks = ListHistory(), DirectTasks()

    def __call__(self, evaluation, **settings):
        return self.execute(Run(self.plan(evaluation, **settings)))

    def call_flow(self, flow_run):
        """Stands in for the engine's, which is looked up at each call and so is safe to patch."""
        execute = self.execute if isinstance(flow_run.run, Run) else self.execute_study
        return execute(flow_run.run)

    def approve(self, run_id):
        async def go():
            past = await history.find_run(self.history, run_id, None)
            approval = Approval(by="the test", at=datetime.now(UTC))
            past = history.approved(past, approval, into_file=False)
            return await history.store_approved(self.history, past)

        return asyncio.run(go())

    def plan(self, evaluation, command=None, **settings):
        return make_plan(evaluation, settings, command=command)

    def compare(self, evaluation, variants, stop_early=None, by=None, labels=None, **settings):
        plan = plan_comparison(evaluation, variants, settings, stop_early, by=by, labels=labels)
        return self.execute_study(VariantRuns(plan))

    def execute_study(self, study):
        study.prepare()
        study.flow_run = FlowRunInfo(str(uuid4()))
        return asyncio.run(study.body(DirectFlow(study, self.tasks, self.history)))

    def execute(self, run):
        async def go():
            async with Session.open(run, self.history, FlowRunInfo(str(uuid4()))) as session:
                await session.work(self.tasks)
                return await session.report()

        run.plan.prepare_judges()
        return asyncio.run(go())
