"""The entrypoints of served deployments, whose files need define no flow.

Prefect stores these names with the deployments: `flow` for the first, then `flow_1` and so on.
"""

import os

from evalflow.serving import SERVED, flow_of
from evalflow.store.not_started import noting_failure, source_of


def __getattr__(name: str) -> object:
    targets = os.environ.get(SERVED + name.removeprefix("flow"))
    if targets is None or not name.startswith("flow"):
        raise AttributeError(f"This process serves no {name}.")
    with noting_failure(source_of(targets), {}):
        return flow_of(targets.split("\n"))
