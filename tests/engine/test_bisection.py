"""A bisection on a real server."""

from evalflow import bisect


def test_one_flow_with_a_subflow_for_each_probe(evaluate, prefect_server, api):
    evaluation = evaluate([{"input": n, "expected_output": n} for n in range(8)])
    found = bisect(evaluation, {"old": abs, "new": lambda n: -1}, quiet=True)
    assert (found.culprit, found.warnings) == ("new", [])
    parent = api.flow_run(found.flow_run_id)
    assert (parent["name"], parent["state_name"]) == (found.id, "Completed")
    assert api.artifacts(parent["id"])["markdown"]["data"] == found.markdown()
    probes = api.subflows(parent["id"])
    assert {"probe 1: new", "probe 2: old"} <= {each["name"] for each in probes}
    assert sum(api.states(each["id"])["Answered"] for each in probes) == found.calls
    assert not any(api.artifacts(each["id"]) for each in probes)  # and so no history
