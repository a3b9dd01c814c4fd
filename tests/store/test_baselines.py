import json

import pytest

from evalflow import ConfigError, Experiment
from evalflow.core.experiment import Approval, watched_pairs
from evalflow.gate.experiments import merge_part
from evalflow.store.baselines import (
    dump_experiment,
    parse_experiment,
    read_experiment,
    save_approved,
)
from evalflow.store.location import Location
from tests.support.gating import past


def experiment(cases):
    return Experiment(name="x", cases=past(cases).cases)


def test_the_file_has_a_stable_order_three_decimals_and_no_skips():
    text = dump_experiment(experiment({"y": "PS", "x": "PP FP FP", "z": "SS"}))
    assert text == dump_experiment(experiment({"x": "FP PP FP", "y": "PS"}))
    assert json.loads(text) == {
        "format": 2,
        "name": "x",
        "cases": {
            "x": {
                "a": {"pass": False, "value": 0.333, "attempts": 3, "passes": 1},
                "b": {"pass": True, "value": 1, "attempts": 3, "passes": 3},
            },
            "y": {"a": {"pass": True, "value": 1}},
        },
    }


def test_unknown_keys_and_a_byte_order_mark_are_passed_over():
    text = '\ufeff{"format":2,"name":"x","new":1,"cases":{"c":{"a":{"pass":true,"value":1,"z":0}}}}'
    assert parse_experiment(text.encode(), "f").cases["c"]["a"].passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ("[]", "no format"),
        ('{"format": 3}', "format 3"),
        ('{"format": 2, "name": "x", "cases": {"c": {"a": {"pass": "no", "value": 1}}}}', "c > a"),
    ],
)
def test_a_bad_baseline_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_experiment(text.encode(), "f")


def test_a_partial_run_erases_nothing():
    both = merge_part(experiment({"x": "PP", "y": "PP"}), experiment({"x": "FS"}))
    assert both.cases == experiment({"x": "FP", "y": "PP"}).cases


def test_about_is_written_as_an_object_and_read_back_as_it_was():
    text = dump_experiment(Experiment(name="x", about="qwen", cases={}))
    assert json.loads(text)["about"] == {"about": "qwen"}
    assert parse_experiment(text.encode(), "f").about == "qwen"


def test_an_approval_accepts_misses_but_not_what_went_unscored(tmp_path):
    file = Location.of(tmp_path / "baseline.json")
    file.write(dump_experiment(experiment(dict.fromkeys(["miss", "error", "skip", "gone"], "PP"))))
    run = past({"miss": "FF", "error": "EF", "skip": "SF"})
    save_approved(file, run, Approval(by="me", at=run.run.started))
    assert set(watched_pairs(read_experiment(file, "x"))) == {("error", "a"), ("skip", "a")}
