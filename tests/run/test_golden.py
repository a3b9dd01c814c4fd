import asyncio
import json

import pytest

from evalflow import recall
from evalflow.core.attempt import Attempt
from evalflow.core.fingerprint import fingerprint
from evalflow.run.golden import golden_evaluation
from evalflow.subjects import Trace

REFS = list("abcdefghi")


@pytest.fixture
def golden(tmp_path, monkeypatch):
    """A golden set with nine relevant refs, and a subject that returns its input."""
    monkeypatch.syspath_prepend(tmp_path)
    item = {"id": "q", "category": "c", "question": "q", "relevant_refs": REFS}
    (tmp_path / "golden.json").write_text(json.dumps({"version": "1.0", "items": [item]}))
    (tmp_path / "echo_bot.py").write_text("def subject(question):\n    return question\n")
    paths = (str(tmp_path / "echo_bot.py"), str(tmp_path / "golden.json"))
    return lambda **options: golden_evaluation(*paths, "none", **options)


def reply(definition, returned):
    return asyncio.run(definition.subject.call(returned, Trace()))


def test_the_reply_of_an_eval_pack_subject_is_read(golden):
    got = reply(golden(), {"text": "Yes", "retrievedRefs": ["a"], "metadata": {"ms": 3}})
    assert (got.output, got.retrieved_refs) == ("Yes", ["a"])
    with pytest.raises(TypeError, match="a list of texts"):
        reply(golden(), {"text": "Yes", "retrievedRefs": "a"})


@pytest.mark.parametrize("output", ["text", {"text": "Yes", "footer": "pin"}, {"metadata": 1}])
def test_any_other_output_is_kept_whole(golden, output):
    assert reply(golden(), output).output == output


def test_recall_can_be_reported_without_being_gated(golden):
    gated, reported = (golden(gate_recall=gate).scorers["recall"] for gate in (True, False))
    [case] = golden().data
    top_five = Attempt(case=case, output="Yes", retrieved_refs=REFS[:5])
    assert gated(top_five).status == "fail"
    assert "--no-recall-gate" in gated(top_five).explanation
    assert (reported(top_five).status, reported(top_five).value) == ("pass", 5 / 9)
    assert reported(Attempt(case=case, output="Yes")).status == "error"
    bound = case.model_copy(update={"must": ["recall"]})
    assert reported(Attempt(case=bound, output="Yes", retrieved_refs=[])).status == "fail"
    assert fingerprint(gated) == fingerprint(recall()) != fingerprint(reported)
