"""Runs the example evaluations every night, for as long as this process runs.

    python -m deployments.nightly

prefect.yaml gives the same flows the same schedule on a work pool. Use one or the other.
"""

import signal
from dataclasses import replace

from prefect import serve
from prefect.schedules import Cron

from deployments.server import require_server
from deployments.traffic import traffic
from flows.rag import evaluation as rag_evaluation
from flows.refund import evaluation as refund_evaluation

# `evalflow approve` accepts drops, and never lifts a limit on misses. As written, the refund
# evaluation allows no miss, so only a fix could turn it green. With a threshold every drop is still
# red, but one that was approved may keep failing. The RAG evaluation has a threshold of its own.
refund = replace(refund_evaluation, threshold=0.8).flow()
rag = rag_evaluation.flow()

SCHEDULE = Cron("0 2 * * *", timezone="UTC")
GATE = {"compare": "last-green", "confirm": 10}
PARAMETERS = {refund.name: GATE, rag.name: GATE, traffic.name: {"sample": 200}}

if __name__ == "__main__":
    require_server()
    nightlies = [
        flow.to_deployment("nightly", schedule=SCHEDULE, parameters=PARAMETERS[flow.name])
        for flow in (refund, rag, traffic)
    ]
    # Prefect cancels a run in progress on SIGTERM. On Ctrl-C it would leave it Running.
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    # A paused schedule would hide the nights on which this process was down.
    serve(*nightlies, pause_on_shutdown=False)
