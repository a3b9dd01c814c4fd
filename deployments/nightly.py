"""Runs the example evaluations every night: `python -m deployments.nightly`."""

import os
from dataclasses import replace

from evalflow import serve
from flows.rag import evaluation as rag_evaluation
from flows.refund import evaluation as refund_evaluation

# With a threshold, a drop that was approved may keep failing. prefect.yaml names these flows too.
refund = replace(refund_evaluation, threshold=0.8).flow()
rag = rag_evaluation.flow()

if __name__ == "__main__":
    serve(refund, rag, cron="0 2 * * *", confirm=10, alert=os.environ.get("ALERT_WEBHOOK_URL"))
