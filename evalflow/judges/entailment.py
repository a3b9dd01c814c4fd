"""A natural language inference model, through transformers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from evalflow.judges.errors import JudgeError
from evalflow.model.errors import ConfigError
from evalflow.model.faults import describe
from evalflow.model.values import preview, shorten
from evalflow.subjects import cancelled

_BATCH = 8
_MOST_TOKENS = 512
_LEAST_PREMISE = 100
"""Tokens that a hypothesis has to leave for its evidence."""


class Entailment(NamedTuple):
    entailed: float
    contradicted: float


class EntailmentModel:
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        try:
            with _quiet():
                # Many are stored in half precision, which most CPUs run slowly.
                self._model = AutoModelForSequenceClassification.from_pretrained(name).float()
                self._tokenizer = AutoTokenizer.from_pretrained(name)
        except Exception as error:
            raise ConfigError(
                f"LocalJudge could not load {name!r}: {shorten(describe(error), 300)} "
                "Give model= the name of an entailment model on Hugging Face, or its folder."
            ) from error
        labels = {label.lower(): index for index, label in self._model.config.id2label.items()}
        self._entailed = [labels[label] for label in labels if label.startswith("entail")]
        self._contradicted = [labels[label] for label in labels if label.startswith("contradict")]
        if not self._entailed:
            raise ConfigError(
                f"{name!r} is not an entailment model: its labels are {preview(list(labels))}. "
                "Give model= one that has an 'entailment' label."
            )
        self._most_tokens = min(_MOST_TOKENS, self._tokenizer.model_max_length)
        # A tokenizer cannot be shared by threads, and torch uses every core as it is.
        self._busy = threading.Lock()

    def classify(self, pairs: Sequence[tuple[str, str]]) -> list[Entailment]:
        """For each premise and hypothesis. A long premise is read in parts, and the best counts."""
        import torch

        with self._busy, torch.inference_mode():
            parts = [[*self._fitting(*pair)] for pair in pairs]
            # Texts of one length need the least padding.
            queue = sorted(chain(*parts), key=lambda pair: len("".join(pair)))
            found: dict[tuple[str, str], Entailment] = {}
            for start in range(0, len(queue), _BATCH):
                if cancelled():
                    raise JudgeError("the request was cancelled")
                batch = queue[start : start + _BATCH]
                found.update(zip(batch, self._run(batch), strict=True))
        return [max(found[part] for part in each) for each in parts]

    def _fitting(self, premise: str, hypothesis: str) -> Iterator[tuple[str, str]]:
        if self._tokens("", hypothesis) > self._most_tokens - _LEAST_PREMISE:
            raise JudgeError(
                f"{preview(hypothesis)} is too long for the model to read as one statement"
            )
        if self._tokens(premise, hypothesis) <= self._most_tokens:
            yield premise, hypothesis
        else:
            most = len(premise) * 2 // 3
            yield from self._fitting(premise[:most], hypothesis)
            yield from self._fitting(premise[-most:], hypothesis)

    def _tokens(self, premise: str, hypothesis: str) -> int:
        return len(self._tokenizer(premise, hypothesis, verbose=False).input_ids)

    def _run(self, batch: Sequence[tuple[str, str]]) -> list[Entailment]:
        premises, hypotheses = map(list, zip(*batch, strict=True))
        inputs = self._tokenizer(premises, hypotheses, padding=True, return_tensors="pt")
        return [
            Entailment(row[self._entailed].sum().item(), row[self._contradicted].sum().item())
            for row in self._model(**inputs).logits.softmax(-1)
        ]


@contextmanager
def _quiet() -> Iterator[None]:
    """Without progress bars and notices, which would land in the middle of the run's output."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
