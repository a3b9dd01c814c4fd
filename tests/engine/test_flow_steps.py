import asyncio
import threading

import pytest
from prefect import flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run
from prefect.task_runners import ProcessPoolTaskRunner

from evalflow import traced
from evalflow.engine.flow_steps import observe_flow
from evalflow.subjects import Trace, adapt
from evalflow.tracing.observed import UNFINISHED
from tests.support.subjects import call, call_many, fail, names, tools

pytestmark = pytest.mark.usefixtures("prefect_server")


def observed(user_flow):
    return observe_flow(adapt(user_flow))


@task
def lookup(order):
    return {"order": order}


@task
@traced
def refund(found):
    if found.pop("order") == "unknown":
        raise LookupError("no such order")
    return "done"


@task
async def notify(order):
    await asyncio.sleep(0.001)


@flow
def sync_flow(order):
    refund(lookup(order))
    return flow_run.parent_flow_run_id


@flow
async def async_flow(order):
    refund(lookup(order))
    await notify(order)
    return flow_run.parent_flow_run_id


def expected(order):
    return [("lookup", {"order": order}), ("refund", {"found": {"order": order}})]


def test_task_runs_are_the_steps():
    """This fails if Prefect's task engine stops calling the function that is wrapped."""
    steps = call(observed(sync_flow), "A").steps
    assert tools(steps) == expected("A")
    assert [(step.output, step.error) for step in steps] == [({"order": "A"}, None), ("done", None)]


@pytest.mark.parametrize("user_flow", [sync_flow, async_flow])
def test_it_is_a_subflow_and_the_engines_own_tasks_are_not_steps(user_flow):
    @task(cache_policy=NO_CACHE)
    async def attempt(order):
        trace = Trace(order)
        return (await observed(user_flow).call(order, trace)).output, trace

    @flow
    async def evaluation():
        parent, trace = await attempt("A")
        async with get_client() as client:  # still usable on this loop
            return (await client.read_flow_run(flow_run.id)).id, parent, trace

    own, parent, trace = asyncio.run(evaluation())
    assert parent == str(own)
    assert tools(trace.steps())[:2] == expected("A")
    assert "attempt" not in names(trace.steps())


@pytest.mark.parametrize("user_flow", [sync_flow, async_flow])
def test_concurrent_flows_each_have_their_own_steps(user_flow):
    for n, reply in enumerate(call_many(observed(user_flow), range(3))):
        last = [("notify", {"order": n})] if user_flow is async_flow else []
        assert tools(reply.steps) == expected(n) + last


def test_a_failing_task_is_that_steps_error():
    trace, error = fail(observed(sync_flow), "unknown")
    assert isinstance(error, LookupError)
    assert [step.error for step in trace.steps()] == [None, "LookupError: no such order"]


def test_a_retried_task_is_one_step():
    tries = []

    @task(retries=2)
    def flaky():
        tries.append(1)
        if len(tries) < 3:
            raise ConnectionError
        return "at last"

    (step,) = call(observed(flow(lambda order: flaky(), name="retrying"))).steps
    assert (step.output, step.error) == ("at last", None)


def test_submitted_and_mapped_tasks_have_their_upstream_results_as_arguments():
    @flow
    def fan_out(orders):
        refund.submit(lookup.submit("A")).result()
        notify.map(orders).result()

    steps = tools(call(observed(fan_out), ["B", "C"]).steps)
    assert steps[:2] == expected("A")
    assert sorted(args["order"] for _, args in steps[2:]) == ["B", "C"]


def test_a_task_that_is_still_running_has_not_finished():
    entered, release = threading.Event(), threading.Event()

    @task
    def stuck():
        entered.set()
        release.wait()

    async def main():
        trace, subject = Trace(), observed(flow(lambda order: stuck(), name="stuck"))
        calling = asyncio.create_task(subject.call("A", trace))
        await asyncio.to_thread(entered.wait, 20)
        steps = trace.steps()
        release.set()
        await calling
        return steps

    assert [step.error for step in asyncio.run(main())] == [UNFINISHED]


def test_a_flow_without_tasks_is_observed_and_one_with_other_processes_is_not():
    assert call(observed(flow(lambda order: order, name="idle"))).steps == []
    for unseen in (sync_flow.with_options(task_runner=ProcessPoolTaskRunner()), str.upper):
        subject = adapt(unseen)
        assert observe_flow(subject) is subject
