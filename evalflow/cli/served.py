"""The entrypoint of a deployment made by `evalflow serve`, whose file need define no flow."""

import os

from evalflow.cli.schedule import SERVED
from evalflow.engine.deployment import make_flow
from evalflow.run.loader import load_evaluation

flow = make_flow(load_evaluation(os.environ[SERVED]))
