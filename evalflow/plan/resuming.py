"""Finding the run to resume, and making sure that resuming it loses nothing."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from evalflow.model.errors import ConfigError
from evalflow.plan.options import Options
from evalflow.plan.plan import Plan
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
    """With the run's repeats, and the gate and judge of its flags, unless others are given."""
    manifest = folder.manifest
    repeats = {} if manifest.repeats is None else {"repeats": manifest.repeats}
    options = replace(options, overrides={**repeats, **manifest.gate, **options.overrides})
    if options.judge is None and options.judge_model is None:
        options = replace(options, judge=manifest.judge, judge_model=manifest.judge_model)
    return options


def check_covers(folder: RunFolder, selection: Sequence[str], repeats: int) -> None:
    """The new report replaces the old, so it must not be of fewer cases or attempts."""
    if repeats < (folder.manifest.repeats or 1):
        raise ConfigError(
            f"Run {folder.manifest.run_id} has {folder.manifest.repeats} repeats, so it cannot be "
            f"resumed with {repeats}. Leave out --resume to start another."
        )
    began = folder.manifest.selection
    if selection and list(selection) != began:
        ran = shlex.join(began) or "every case"
        raise ConfigError(
            f"Run {folder.manifest.run_id} is of {ran}, so it cannot be resumed with "
            f"{shlex.join(selection)}. Leave out --resume to start another."
        )


def carry_on(plan: Plan, folder: RunFolder) -> RunFolder:
    """Note this try's flags in the run's folder, so that the next one cannot fall behind them."""
    before = folder.manifest
    kept = {"run_id", "started", "flow_run_id", "subject"}
    now = plan.manifest(before.started, before.flow_run_id)
    same_baseline = before.baseline and now.gate.get("compare") == before.gate.get("compare")
    if same_baseline and not plan.last_green:
        kept.add("baseline")
    folder = replace(folder, manifest=now.model_copy(update=before.model_dump(include=kept)))
    return folder.write(None if "baseline" in kept else plan.baseline)
