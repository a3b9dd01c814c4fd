"""Finding the run to resume, and making sure that resuming it loses nothing."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from evalflow.model.errors import ConfigError
from evalflow.plan.options import Options
from evalflow.store.runs import Results, RunFolder


def to_resume(results: Results, name: str, run: str) -> RunFolder | None:
    """`None` if the latest run is meant and there is none, as after a kill at the very start."""
    if run == "latest":
        return next((each for each in results.runs(name) if not each.manifest.rescore), None)
    folder = results.find(run, name)
    if folder.manifest.rescore:
        raise ConfigError(f"Run {run} is a rescore, which cannot be resumed. Rescore again.")
    return folder


def as_it_began(options: Options, folder: RunFolder) -> Options:
    """With the repeats and the judge that the run's own flags chose, unless others are given."""
    manifest = folder.manifest
    if manifest.repeats is not None:
        options = replace(options, overrides={"repeats": manifest.repeats, **options.overrides})
    if options.judge is None and options.judge_model is None:
        options = replace(options, judge=manifest.judge, judge_model=manifest.judge_model)
    return options


def check_covers(folder: RunFolder, selection: Sequence[str]) -> None:
    """The new report replaces the old, so it must not be of fewer cases."""
    began = folder.manifest.selection
    if selection and list(selection) != began:
        ran = shlex.join(began) or "every case"
        raise ConfigError(
            f"Run {folder.manifest.run_id} is of {ran}, so it cannot be resumed with "
            f"{shlex.join(selection)}. Leave out --resume to start another."
        )
