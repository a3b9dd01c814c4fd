"""Reading back what a run left on a Prefect server."""

from collections import Counter

import httpx


class Api:
    def __init__(self, url):
        self.url = url

    def post(self, path, **body):
        reply = httpx.post(f"{self.url}/{path}", json=body, timeout=60)
        return reply.raise_for_status().json()

    def flow_run(self, id):
        return httpx.get(f"{self.url}/flow_runs/{id}", timeout=60).raise_for_status().json()

    def subflows(self, id):
        return self.post("flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [id]}})

    def _all(self, path, **filters):
        found = []
        while page := self.post(path, **filters, offset=len(found), limit=200):
            found += page
        return found

    def tasks(self, id):
        return self._all("task_runs/filter", task_runs={"flow_run_id": {"any_": [id]}})

    def states(self, id):
        return Counter(task["state_name"] for task in self.tasks(id))

    def logs(self, id):
        from prefect.logging.handlers import APILogWorker

        # A run does this as it disconnects, but the fixture stays connected.
        APILogWorker.drain_all(timeout=60, at_exit=False)
        logs = self._all("logs/filter", logs={"flow_run_id": {"any_": [id]}})
        return [log["message"] for log in logs]

    def artifacts(self, id):
        found = self._all("artifacts/filter", artifacts={"flow_run_id": {"any_": [id]}})
        return {artifact["type"]: artifact for artifact in found}
