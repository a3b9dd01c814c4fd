"""LocalJudge with its real model. What needs no torch is in test_overlap.py."""

import subprocess
import sys

import pytest

from evalflow import LocalJudge
from evalflow.core.errors import ConfigError
from tests.support import keyless
from tests.support.keyless import buried, correct, faithful

pytestmark = pytest.mark.local


@pytest.fixture(scope="module")
def judge():
    judge = LocalJudge()
    judge.prepare()
    return judge


def constant_model(folder, labels, favoured):
    """Saves a tiny model that gives the label at index `favoured` to everything."""
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=128_100,
        hidden_size=2,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=2,
        id2label=dict(enumerate(labels)),
    )
    model = transformers.BertForSequenceClassification(config)
    with torch.no_grad():
        model.classifier.bias[favoured] = 20
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(LocalJudge().model).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("output", [*keyless.SUPPORTED, "You have 30 days to send an item back."])
def test_a_restated_claim_is_supported(judge, output):
    score = faithful(judge, output)
    assert score.status == "pass", score.explanation


@pytest.mark.parametrize("output", [*keyless.UNSUPPORTED, "Returns are rejected within 30 days."])
def test_a_changed_or_invented_claim_does_not_pass(judge, output):
    score = faithful(judge, output)
    assert score.status in ("fail", "unsure"), score.explanation


@pytest.mark.parametrize(
    "row", [*keyless.CORRECT, ("Her job?", "A doctor", "A physician")], ids=str
)
def test_the_expected_answer_in_another_form_is_correct(judge, row):
    score = correct(judge, *row)
    assert score.status == "pass", score.explanation


@pytest.mark.parametrize("row", keyless.INCORRECT, ids=str)
def test_another_answer_does_not_pass(judge, row):
    score = correct(judge, *row)
    assert score.status in ("fail", "unsure"), score.explanation


@pytest.mark.parametrize(("context", "output", "passes"), keyless.OTHER_SCRIPTS)
def test_other_scripts(judge, context, output, passes):
    score = faithful(judge, output, [context])
    assert score.passed is passes, score.explanation


def test_evidence_deep_in_a_long_text_is_found_and_quoted(judge):
    text = buried("The night shift is run by Maria.")
    assert faithful(judge, "Maria runs the night shift.", [text]).passed
    score = faithful(judge, "Peter runs the night shift.", [text])
    assert score.status == "fail"
    assert "The night shift is run by Maria." in score.explanation
    assert correct(judge, "Who runs the night shift?", "Maria", text).passed


def test_a_passage_of_more_tokens_than_the_model_takes_is_read_to_its_end(judge):
    context = ["龘鱻" * 150 + ", and the night shift is run by Maria."]
    assert faithful(judge, "Maria runs the night shift.", context).passed


def test_a_claim_too_long_to_read_is_an_error(judge):
    score = faithful(judge, "returns are accepted and " * 200)
    assert score.status == "error"
    assert "too long" in score.explanation


@pytest.mark.parametrize(
    ("labels", "favoured", "status"),
    [
        (["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], 2, "pass"),
        (["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], 0, "fail"),
        (["not_entailment", "entailment"], 1, "pass"),
        (["not_entailment", "entailment"], 0, "fail"),
    ],
)
def test_labels_are_read_from_the_model(tmp_path, labels, favoured, status):
    judge = LocalJudge(constant_model(tmp_path, labels, favoured))
    assert faithful(judge, "Umbrellas come free.").status == status


def test_a_model_for_another_task_is_refused(tmp_path):
    judge = LocalJudge(constant_model(tmp_path, ["negative", "positive"], 0))
    with pytest.raises(ConfigError, match=r"not an entailment model.*positive"):
        judge.prepare()


def test_a_folder_with_no_model_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="could not load"):
        LocalJudge(str(tmp_path)).prepare()


def test_loading_and_judging_print_nothing():
    code = (
        "from evalflow import LocalJudge; from tests.support.keyless import faithful;"
        "assert faithful(LocalJudge(), 'The restocking fee is 15%.').passed"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
