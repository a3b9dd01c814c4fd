"""A judge that runs an entailment model on this machine."""

import threading
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from evalflow.judges.entailment import Entailment, EntailmentModel
from evalflow.judges.judge import Judge
from evalflow.judges.keyless import Finding, KeylessJudge
from evalflow.judges.matching import Match
from evalflow.judges.thresholds import Thresholds
from evalflow.model.duration import Duration
from evalflow.model.errors import ConfigError
from evalflow.model.values import preview

_SETTLED = 0.8
_QUESTION = 300
"""Characters of the input that frame two answers. A long input ends in its question."""


class LocalJudge(KeylessJudge):
    """Judges faithfulness and correctness by entailment, tempered by the share of words found.

    `model` is a natural language inference model on Hugging Face, or a folder that holds one.
    """

    name = "local"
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

    def weigh(self, matches: Sequence[Match], asked: str = "") -> list[Finding]:
        # "1968" and "late 1968" are statements only as answers to their question.
        lead = asked.strip()[-_QUESTION:]
        if lead:
            lead += " " if lead.endswith(("?", ".", "？", "。")) else "? "

        def read(premises: Iterable[tuple[str, Match]]) -> list[Entailment]:
            pairs = [(lead + premise, lead + match.wanted.text) for premise, match in premises]
            return self._load().classify(pairs)

        # Sentences on other matters can make the model deny even a quotation. So it reads the
        # fewest that might do, and what stands around them only if those do not settle it.
        best = read((match.excerpt, match) for match in matches)
        again = {
            place: (match.passage, match)
            for place, match in enumerate(matches)
            if best[place].entailed < _SETTLED and match.passage != match.excerpt
        }
        for place, wider in zip(again, read(again.values()), strict=True):
            best[place] = max(best[place], wider)
        return list(map(_finding, matches, best))


def _finding(match: Match, model: Entailment) -> Finding:
    # The model is nearly always sure, right or wrong, and the words grade what it says. They
    # have a third of the weight: too little to pass a statement by themselves.
    words = match.share * match.negation_factor * (1 - model.contradicted)
    return Finding(
        backed=(2 * model.entailed + words) / 3 * match.figure_factor,
        opposed=1.0 if match.altered else model.contradicted,
        reason=f"entailment {model.entailed:.2f}; {match.reason}; "
        f"best passage: {preview(match.excerpt, 200)}",
    )
