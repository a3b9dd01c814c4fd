"""`LocalJudge`, and the entailment model that it runs on this machine."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain
from typing import NamedTuple

from evalflow.core.calls import cancelled
from evalflow.core.errors import ConfigError, describe
from evalflow.core.values import Duration, preview, shorten
from evalflow.judges.base import Judge, JudgeError, Thresholds
from evalflow.judges.matching import Match
from evalflow.judges.providers.overlap import PassageJudge, Support

_BATCH = 8
_MOST_TOKENS = 512
_LEAST_PREMISE = 100
"""Tokens that a hypothesis has to leave for its evidence."""


class Entailment(NamedTuple):
    entailed: float
    contradicted: float


class EntailmentModel:
    """A classifier that tells whether a premise entails or contradicts a hypothesis."""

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
        """Classify (premise, hypothesis) pairs. Of a long premise, the best part counts."""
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
    """Hide progress bars and notices, which would land in the middle of the run's output."""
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


_SETTLED = 0.8
_QUESTION = 300
"""Characters of the input to put before an answer. They are its last, where the question is."""


class LocalJudge(PassageJudge):
    """Judges faithfulness and correctness with an entailment model that runs on this machine.

    It needs no key, but it needs the `local` extra, and downloads its model on first use.

    Args:
        model: A natural language inference model on Hugging Face, or a folder that holds one.
        thresholds: The probabilities at which it passes and fails. Between them it is unsure.
        timeout: The time allowed for one attempt's questions.
        concurrency: How many attempts it judges at once.
        escalate: A judge to ask when this one is unsure.
    """

    name = flag = "local"
    default_thresholds = Thresholds(yes=0.5, no=0.3)

    def __init__(
        self,
        model: str = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
        *,
        thresholds: Thresholds | None = None,
        timeout: Duration | None = "5m",
        concurrency: int = 1,
        escalate: Judge | None = None,
    ) -> None:
        super().__init__(
            model=model,
            thresholds=thresholds,
            timeout=timeout,
            concurrency=concurrency,
            escalate=escalate,
        )
        self._loaded: EntailmentModel | None = None
        self._loading = threading.Lock()

    def check(self) -> None:
        for package in ("torch", "transformers"):
            if find_spec(package) is None:
                raise ConfigError(
                    f"LocalJudge needs {package}, which is not installed. "
                    "Install the `local` extra: pip install 'evalflow[local]'."
                )

    def prepare(self) -> None:
        self._load()

    def _load(self) -> EntailmentModel:
        with self._loading:
            if self._loaded is None:
                self.check()
                self._loaded = EntailmentModel(str(self.model))
            return self._loaded

    def weigh(self, matches: Sequence[Match], asked: str = "") -> list[Support]:
        # "1968" and "late 1968" are statements only as answers to their question.
        lead = asked.strip()[-_QUESTION:]
        if lead:
            lead += " " if lead.endswith(("?", ".", "？", "。")) else "? "

        def read(premises: Iterable[tuple[str, Match]]) -> list[Entailment]:
            pairs = [(lead + premise, lead + match.wanted.text) for premise, match in premises]
            return self._load().classify(pairs)

        # Sentences on other matters can make the model deny even a quotation. So it reads the
        # fewest that might do, and what stands around them only if those do not settle it.
        best = read((" ".join(match.excerpt), match) for match in matches)
        again = {
            place: (match.passage, match)
            for place, match in enumerate(matches)
            if best[place].entailed < _SETTLED and match.passage != " ".join(match.excerpt)
        }
        for place, wider in zip(again, read(again.values()), strict=True):
            best[place] = max(best[place], wider)
        return list(map(_finding, matches, best))


def _finding(match: Match, model: Entailment) -> Support:
    # The model is nearly always sure, right or wrong, and the words grade what it says. They
    # have a third of the weight: too little to pass a statement by themselves.
    words = match.share * match.negation_factor * (1 - model.contradicted)
    return Support(
        backed=(2 * model.entailed + words) / 3 * match.figure_factor,
        opposed=1.0 if match.altered else model.contradicted,
        reason=f"entailment {model.entailed:.2f}; {match.reason}; "
        f"best passage: {preview(' '.join(match.excerpt), 200)}",
    )
