"""Draws a random sample of two variants' outputs, takes blind labels, and lets them decide."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from evalflow.core.attempt import AttemptResult
from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.report import CaseResult, CorrectedRate, RunRecord
from evalflow.core.step import Step
from evalflow.gate.pairwise import ALPHA, Pair
from evalflow.store.labels import LabelFile, PairDraw, PairLabel, references_of, seen_of
from evalflow.store.location import Location, locked
from evalflow.store.runs import RunFolder, read_record
from evalflow.studies.compare.ranking import beaten_by, best_of
from evalflow.studies.compare.report import Comparison, corrected_in_words, ranked
from evalflow.studies.label.sample import Sample
from evalflow.studies.label.win_rate import corrected_lead, judged_pair, labels_p, to_label

Choice = Literal["first", "second", "tie"]


class BlindPair(NamedTuple):
    """Two outputs for one case, in the order to show them. Show none of their scores."""

    case: CaseResult
    first: AttemptResult
    second: AttemptResult


class PairLabelling(Sample[PairLabel]):
    """A sample of two variants' outputs. By default, `variants` are the two leaders."""

    _draw: PairDraw

    def __init__(
        self,
        comparison: Comparison,
        variants: tuple[str, str] | None,
        file: LabelFile,
        *,
        size: int,
        seed: int,
    ) -> None:
        super().__init__(comparison.folder or ".", file, size)
        # The judge's leaders, so that labels do not change which pair a restart opens.
        pair = judged_pair(comparison, *(variants or list(ranked(_decided(comparison, [])))[:2]))
        self.comparison, self.question = comparison, comparison.by.question
        above = self.folder.path.rpartition("comparisons/")[0]
        self.results = replace(self.folder, path=above or ".")
        self._runs = _stored_runs(comparison, self.results)
        self._outputs = _Outputs(comparison, pair, self._runs)
        self._draw = self._outputs.draw(seed, size)
        self.sample = [
            self._outputs.blind(x, self._draw) for x in self._outputs.order(self._draw)[:size]
        ]
        if not self.sample:
            raise ConfigError(f"{pair.a} and {pair.b} have no different outputs to label.")
        self._keys = [self._outputs.key(each.case.name) for each in self.sample]
        self.reload()

    @property
    def choices(self) -> list[Choice | None]:
        """What each label says, by the order in which this sample shows the outputs."""
        labelled = zip(self.labels, self.sample, strict=True)
        return [_as_shown(label, shown.first) if label else None for label, shown in labelled]

    @property
    def rate(self) -> CorrectedRate | None:
        """The corrected win rate of `pair.a`."""
        return self.pair.corrected

    @property
    def summary(self) -> str | None:
        """The judge's win rate and the corrected one, as a sentence that names the variants."""
        return corrected_in_words(self.pair) if self.rate else None

    def publish(self) -> None:
        """Put what the labels decide into comparison.json and comparison.html."""
        with locked(self.folder):
            others = with_labels(
                self.comparison, self._runs, self.file.read_pairs(self.comparison.name)
            )
            labelled = _decided(others, [x for x in (*others.pairs, self.pair) if x.corrected])
            (self.folder / "comparison.html").write(labelled.html())
            (self.folder / "comparison.json").write(labelled.to_json())

    @staticmethod
    def anonymous(attempt: AttemptResult) -> AttemptResult:
        """Without its timings and its model calls, whose names and prompts tell variants apart."""

        def calls(steps: list[Step] | None) -> dict[str, object]:
            tools = (each for each in steps or () if each.kind == "tool")
            return {"steps": [each.model_copy(update={"seconds": None}) for each in tools]}

        turns = [turn.model_copy(update=calls(turn.steps)) for turn in attempt.turns or ()]
        return attempt.model_copy(update=calls(attempt.steps) | {"turns": turns})

    def _label_for(self, position: int, label: Choice, reason: str) -> PairLabel:
        return self._outputs.as_label(self.sample[position], self._draw, label, reason)

    def reload(self) -> None:
        self._labels = {each.key: each for each in self.file.read_pairs(self.comparison.name)}
        self.pair = self._outputs.decide(self._labels, self._draw)
        """The pair, as the labels so far decide it."""


def find_comparison(which: str, results_dir: str) -> Comparison | None:
    """The comparison with this id or folder, if there is one."""
    folder = Location.of(which.removesuffix("comparison.json") or ".")
    for place in (Location.of(results_dir) / "comparisons" / which, folder):
        if found := read_record(place / "comparison.json", Comparison):
            return found.model_copy(update={"folder": str(place)})
    return None


def with_labels(
    comparison: Comparison, runs: Mapping[str, RunRecord], labels: Sequence[PairLabel]
) -> Comparison:
    """The comparison, with each pair that has a labelled sample decided by that."""
    if not (labels and comparison.by.judges):
        return _decided(comparison, [])
    by_key = {label.key: label for label in labels}
    pairs = (_Outputs(comparison, pair, runs).decide(by_key) for pair in comparison.pairs)
    return _decided(comparison, [pair for pair in pairs if pair.corrected])


def _decided(comparison: Comparison, labelled: Sequence[Pair]) -> Comparison:
    """The comparison with these pairs in place of the judge's, and no other labels."""
    new = {(pair.a, pair.b): pair for pair in labelled}
    overruled = any(x.before_labels and x.winner != x.before_labels.winner for x in labelled)
    pairs = []
    for pair in (each.before_labels or each for each in comparison.pairs):
        if pair.inferred and overruled:  # it may rest on the claim that the labels took back
            opened = {"decided": False, "winner": None, "inferred": False, "before_labels": pair}
            pair = pair.model_copy(update=opened)
        pairs.append(new.get((pair.a, pair.b), pair))
    variants = {
        name: each.model_copy(update={"beaten_by": beaten_by(name, pairs)})
        for name, each in comparison.variants.items()
    }
    return comparison.model_copy(
        update={"pairs": pairs, "variants": variants, "best": best_of(variants, pairs)}
    )


class _Outputs:
    """The outputs of one pair of variants that a person can label."""

    def __init__(self, comparison: Comparison, pair: Pair, runs: Mapping[str, RunRecord]) -> None:
        self._comparison, self._pair = comparison, pair.before_labels or pair
        self._a, self._b = ({x.name: x for x in runs[name].cases} for name in (pair.a, pair.b))
        self._cases = to_label(comparison, pair)
        if not all(case in self._a and case in self._b for case in self._cases):
            raise ConfigError("The variants' runs have changed since. Label the newest comparison.")
        self._own = self.draw(0, 0)

    def draw(self, seed: int, size: int) -> PairDraw:
        """Another for each run, so that nothing is checked on the cases that it was tuned on."""
        comparison, pair = self._comparison, self._pair
        runs = sorted(comparison.variants[name].run_id for name in (pair.a, pair.b))
        judges = comparison.by.judges or ""
        return PairDraw(run=digest(runs)[:12], seed=seed, size=size, judges=judges)

    def order(self, draw: PairDraw) -> list[str]:
        return sorted(self._cases, key=lambda case: digest([draw.id, case]))

    def blind(self, case: str, draw: PairDraw) -> BlindPair:
        both = (self._a[case].attempts[0], self._b[case].attempts[0])
        return BlindPair(
            self._a[case], *sorted(both, key=lambda x: digest([draw.id, case, seen_of(x)]))
        )

    def key(self, case: str) -> str:
        return self.as_label(self.blind(case, self._own), self._own).key

    def as_label(
        self, shown: BlindPair, draw: PairDraw, label: Choice = "tie", reason: str = ""
    ) -> PairLabel:
        by = self._comparison.by
        return PairLabel(
            evaluation=self._comparison.name,
            case=shown.case.name,
            question=by.question or "",
            rubric=by.rubric or "",
            label=label,
            reason=reason,
            sample=draw,
            input=shown.case.input,
            expected_output=shown.case.expected_output,
            references=references_of(shown.case),
            first=seen_of(shown.first),
            second=seen_of(shown.second),
        )

    def decide(self, labels: Mapping[str, PairLabel], now: PairDraw | None = None) -> Pair:
        """The pair as its labels decide it, however often they were looked at on the way."""
        comparison, pair = self._comparison, self._pair
        samples = list(self._samples(labels, now))
        if not samples:
            return pair
        # Random samples of the same outputs are still a random sample when taken together.
        leads = {case: lead for _, sample in samples for case, lead in sample.items()}
        groups, outcomes = comparison.case_groups, pair.outcomes or ""
        lead, at_planned = corrected_lead(groups, outcomes, leads), None
        planned, first = min(samples[0][0].size, len(self._cases)), samples[0][1]
        # With `stop_early`, the judge's lead chose where the cases end, so no look was planned.
        if len(first) >= planned and not comparison.stop_early:
            at_planned = corrected_lead(groups, outcomes, dict(list(first.items())[:planned]))
        p = labels_p(lead, at_planned)
        is_whole = comparison.stop_early or not comparison.stopped
        decided = is_whole and p <= ALPHA / len(comparison.pairs)
        return pair.model_copy(
            update={
                "p": p,
                "decided": decided,
                "winner": (pair.a if lead.z > 0 else pair.b) if decided else None,
                "more_cases": None,
                "inferred": False,
                "corrected": lead.win_rate(decided=decided),
                "before_labels": pair,
            }
        )

    def _samples(
        self, labels: Mapping[str, PairLabel], now: PairDraw | None
    ) -> Iterator[tuple[PairDraw, dict[str, int]]]:
        """Each draw's cases up to the first one with no label. Only those are a random sample."""
        given = Counter(label.sample.id for label in labels.values())
        draws: dict[object, PairDraw] = {}
        for draw in [*(label.sample for label in labels.values()), *filter(None, [now])]:
            draws.setdefault(draw.id, draw)
        for draw in (each for each in draws.values() if each.judges == self._own.judges):
            sample, own = {}, 0
            for case in self.order(draw):
                if (label := labels.get(self.key(case))) is None:
                    break
                choice = _as_shown(label, self._a[case].attempts[0])
                sample[case] = {"first": 1, "second": -1, "tie": 0}[choice]
                own += label.sample.id == draw.id
            # Another run's sample counts only if every output that was labelled in it is the same.
            counts = draw.run == self._own.run or own == given[draw.id]
            if sample and counts and (own or len(sample) >= min(draw.size, len(self._cases))):
                yield draw, sample


def _as_shown(label: PairLabel, first: AttemptResult) -> Choice:
    """A label's choice, if this output is the one that comes first."""
    if label.label == "tie" or label.first == seen_of(first):
        return label.label
    return "first" if label.label == "second" else "second"


def _stored_runs(comparison: Comparison, results: Location) -> dict[str, RunRecord]:
    """Beside the comparison if they are there, since a results folder may have been moved."""
    runs = {}
    for name, each in comparison.variants.items():
        if (run := RunFolder.open(results / each.run_id) or RunFolder.at(each.folder)) is None:
            raise ConfigError(f"The outputs of {name} are gone: there is no run {each.run_id}.")
        runs[name] = run.report(RunRecord)
    return runs
