"""Flags in, exit code out. Each command imports what it needs, so that `--help` is quick."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from evalflow.settings import EvaluationArguments

if TYPE_CHECKING:
    from cyclopts import App


def main(argv: Sequence[str] | None = None) -> int:
    """The `evalflow` command."""
    from evalflow.cli import doctor, export, init, run, schedule, stored, studies

    app = _app("evalflow", "Evaluate LLM agents and RAG applications on Prefect.")
    commands: tuple[Callable[..., int | None], ...] = (
        init.init,
        init.generate,
        run.run,
        stored.list_,
        stored.view,
        stored.show,
        stored.why,
        stored.diff,
        export.export,
        studies.bisect,
        studies.compare,
        studies.rescore,
        studies.label,
        studies.calibrate,
        studies.audit,
        doctor.doctor,
        stored.history,
        stored.approve,
        schedule.ui,
        schedule.serve,
        schedule.alerts,
    )
    for position, command in enumerate(commands):
        app.command(command, sort_key=position)
    return _dispatch(app, argv)


def main_for(evaluation: EvaluationArguments, argv: Sequence[str] | None) -> int:
    """`evalflow run` for one evaluation, as its own script."""
    from evalflow.cli.run import script_command

    name, command = script_command(evaluation)
    app = _app(name, f"Run the evaluation {evaluation.name}.")
    app.default(command)
    return _dispatch(app, argv)


def _app(name: str, summary: str) -> "App":
    from importlib.metadata import version

    from cyclopts import App, Parameter

    return App(
        name=name,
        help=summary,
        help_format="plaintext",
        version=lambda: version("evalflow"),
        default_parameter=Parameter(negative=(), show_default=False),
    )


def _dispatch(app: "App", argv: Sequence[str] | None) -> int:
    from evalflow.cli.exits import dispatch

    return dispatch(app, list(sys.argv[1:] if argv is None else argv))
