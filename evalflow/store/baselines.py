"""Reads and writes experiment files."""

import json
from collections.abc import Callable, Sequence

from pydantic import ValidationError

from evalflow.core.errors import ConfigError
from evalflow.core.experiment import Approval, Experiment, PastRun
from evalflow.gate.experiments import as_approved, merge_baseline, merge_part
from evalflow.store.location import Location


def read_experiment(file: Location, name: str) -> Experiment | None:
    """The experiment of the evaluation `name`; `None` if there is no such file."""
    try:
        content = file.read()
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror or error}.") from None
    if content is None:
        return None
    experiment = parse_experiment(content, str(file))
    if experiment.name != name:
        raise ConfigError(f"{file} is an experiment of {experiment.name!r}, not of {name!r}.")
    return experiment


def save_experiment(
    file: Location,
    experiment: Experiment,
    ran: Sequence[str],
    adopt: Callable[[Experiment], Experiment],
    *,
    complete: bool,
) -> None:
    """Replace a baseline, but keep watching what passed in it.

    `ran` names the run's cases, and `adopt` gives the file's cases their present names.
    A run that is not complete leaves the file's other outcomes as they are.
    """
    if old := read_experiment(file, experiment.name):
        old = adopt(old)
        experiment = (
            merge_baseline(old, experiment, ran) if complete else merge_part(old, experiment)
        )
        as_before = experiment.model_copy(update={"commit": old.commit})
        # The same outcomes leave a committed file as it is, and a part does not speak for it all.
        if not complete or (old.commit and dump_experiment(as_before) == dump_experiment(old)):
            experiment = as_before
    file.write(dump_experiment(experiment))


def save_approved(file: Location, past: PastRun, approval: Approval) -> None:
    """Replace a baseline with an approved run. What that run did not score stays watched."""
    old = read_experiment(file, past.name)
    past = as_approved(merge_baseline(old, past, [*past.cases, *past.skipped]), approval)
    file.write(dump_experiment(without_run(past, approval=approval)))


def without_run(experiment: Experiment, **changes: object) -> Experiment:
    """The plain experiment, also of a run from history."""
    fields = {name: getattr(experiment, name) for name in Experiment.model_fields}
    return Experiment.model_validate(fields | changes)


def dump_experiment(experiment: Experiment) -> str:
    """The same text for the same outcomes, whatever the order of cases or scorers."""
    document = experiment.model_dump(mode="json")
    if not isinstance(document.get("about", {}), dict):  # @corbits/evals reads only an object
        document["about"] = {"about": document["about"]}
    document["cases"] = {
        case: dict(sorted(outcomes.items())) for case, outcomes in sorted(document["cases"].items())
    }
    for part in document.keys() & {"skipped", "missing"}:
        document[part] = {case: sorted(names) for case, names in sorted(document[part].items())}
    if "recent" in document:
        document["recent"] = dict(sorted(document["recent"].items()))
    for part, known in document.get("fingerprints", {}).items():
        document["fingerprints"][part] = dict(sorted(known.items()))
    return json.dumps(document, ensure_ascii=False, indent=2) + "\n"


def parse_experiment(content: bytes, source: str) -> Experiment:
    """`source` names the file in errors."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{source} is not an experiment: it is not JSON ({error}).") from None
    if isinstance(document, dict) and isinstance(document.get("experiment"), dict):
        if document.get("quick"):
            raise ConfigError(f"{source} is the report of a quick run, which cannot be a baseline.")
        document = document["experiment"]  # a run's report.json
    found = document.get("format") if isinstance(document, dict) else None
    if found != 2:
        has = "no format" if found is None else f"format {found!r}"
        raise ConfigError(f"{source} has {has}; evalflow reads experiments of format 2.")
    match document.get("about"):
        case {"about": about, **others} if not others and not isinstance(about, dict):
            document["about"] = about
    try:
        return Experiment.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        where = " > ".join(map(str, first["loc"]))
        raise ConfigError(f"{source} is not a valid experiment: {where}: {first['msg']}.") from None
