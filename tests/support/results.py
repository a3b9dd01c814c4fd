"""Results folders that are made from the sample reports, without running anything."""

from datetime import timedelta

from evalflow.core.experiment import ConfigDigests
from evalflow.core.names import new_run_id
from evalflow.store.baselines import dump_experiment
from evalflow.store.location import Location
from evalflow.store.runs import Manifest, Results
from tests.support.reports import START

TERMS = dict.fromkeys(ConfigDigests.model_fields, "")


def store(results, report, night, name="refund-agent", **changes):
    """Write `report` as the run of that night, and give its folder. `None` leaves it unfinished."""
    started = START + timedelta(days=night)
    facts = {"name": name, "run_id": new_run_id(name, started), "started": started}
    of_manifest = {key: changes[key] for key in changes.keys() & {"branch", "gated"}}
    manifest = Manifest(**facts, **of_manifest, flow_run_id=None, subject=None, terms=TERMS)
    folder = Results(Location.of(results)).folder(manifest).write().location
    if report is not None:
        (folder / "report.json").write(report.model_copy(update=facts | changes).to_json())
        (folder / "experiment.json").write(dump_experiment(report.experiment))
    return folder
