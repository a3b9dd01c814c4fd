"""What the migrations fill in. tests/compatibility resumes and gates the same data."""

import json

import pytest

from evalflow import Report
from evalflow.core.experiment import ConfigDigests, PastRun
from evalflow.gate.policy import changed_config
from evalflow.store import upgrade
from evalflow.store.location import Location
from evalflow.store.runs import Results
from tests.compatibility.running import FIXTURES

RELEASES = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


def runs(release, program):
    found = list(Results(Location.of(FIXTURES / release / program / "results")).runs())
    assert found
    return found


def test_a_gate_that_was_not_stored_is_neither_the_same_nor_changed():
    today = ConfigDigests(**dict.fromkeys(ConfigDigests.model_fields, "abc"))
    assert changed_config(runs("0.1.0", "stopped")[0].manifest.terms, today) is None


@RELEASES
def test_a_report_gets_the_counts_of_its_cases(release):
    for run in runs(release, "nightly"):
        report = run.report(Report)
        counts = report.experiment.counts
        assert (counts.passed, counts.scored) == (sum(each.passed for each in report.cases), 3)


@RELEASES
def test_a_past_run_and_its_last_green_run_get_counts(release):
    server = json.loads((FIXTURES / release / "nightly" / "server.json").read_bytes())
    night = upgrade.past_run(PastRun.model_validate(server["artifacts"][-1]["data"]))
    assert (night.counts.passed, night.counts.checked["exact"]) == (2, (3, 3))
    if release == "0.1.0":
        assert upgrade.hides_last_green(night)
    else:
        assert night.last_green.counts.passed == 3


def test_a_rescore_and_a_calibration_are_known_by_their_properties():
    rescore, calibration = (upgrade.manifest({kind: True}) for kind in ("rescore", "calibration"))
    assert (rescore["stored_outputs"], rescore["gated"]) == (True, True)
    assert (calibration["stored_outputs"], calibration["gated"]) == (False, False)
