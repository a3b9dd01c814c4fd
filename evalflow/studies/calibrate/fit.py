"""How far scores agree with their labels, and which thresholds would agree best."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import digest
from evalflow.core.score import Score, Status
from evalflow.core.values import count
from evalflow.gate.statistics import binomial_at_most, sign_flip_p
from evalflow.judges.base import Judge, Question, Thresholds, is_probability
from evalflow.judges.scorer import Judged, chance, decide, is_choice, sureness
from evalflow.studies.calibrate.result import (
    RISK,
    Agreement,
    Calibration,
    Disagreement,
    ScorerCalibration,
    SinceLabelling,
)

_TRIED = (0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99)
_FOLDS = 5
_MOST_STARTS = 4


@dataclass(frozen=True, kw_only=True)
class Labelled:
    """A score that was given without escalating, and the right verdict."""

    case: str
    name: str
    """The scorer's."""
    scorer: Judged | None
    """`None` if it has no thresholds to fit."""
    judge: Judge | None
    score: Score
    label: bool
    input: Any = None
    output: Any = None
    reason: str = ""
    """For the label."""
    earlier: Status | None = None
    """The scorer's verdict when the label was given, if that is known."""
    is_example: bool = False
    """Whether the judge was shown this label."""
    group: str | None = None

    @property
    def unit(self) -> str:
        """Rows that share it are not independent: a case's repeats, and the cases of a group."""
        return self.group or self.case

    def status(self, thresholds: Thresholds | None) -> Status:
        """The status that the score would have at these thresholds."""
        if self.scorer is None or self.score.probabilities is None:  # it took no judge
            return self.score.status
        return decide(self.scorer.question, self.score.probabilities, thresholds)

    def disagrees(self, thresholds: Thresholds | None) -> bool:
        """Whether the score would be a pass or a fail against its label."""
        return self.status(thresholds) == ("fail" if self.label else "pass")


def calibration(
    name: str, rows: Iterable[Labelled], *, max_error: float | None = None
) -> Calibration:
    """Compare scores with their labels, and suggest thresholds for each scorer."""
    check_max_error(max_error)
    by_scorer = defaultdict(list)
    for row in rows:
        by_scorer[row.name].append(row)
    scorers = {scorer: _calibrate(own, max_error) for scorer, own in by_scorer.items()}
    return Calibration(name=name, max_error=max_error, scorers=scorers)


def check_max_error(max_error: float | None) -> None:
    if max_error is not None and not (is_probability(max_error) and 0 < max_error < 1):
        raise ConfigError(f"max_error must be between 0 and 1, such as 0.1, not {max_error!r}.")


def _calibrate(labelled: Sequence[Labelled], max_error: float | None) -> ScorerCalibration:
    scorer, judge = labelled[0].scorer, labelled[0].judge
    fair = [row for row in labelled if not row.is_example]
    errors = [row.score.explanation for row in fair if row.score.status == "error"]
    rows = [row for row in fair if row.score.status not in ("error", "skip")]
    now = scorer.bars(judge) if scorer and judge else None
    wrong = [row for row in rows if row.disagrees(now)]
    measured = ScorerCalibration(
        judge=judge.name if judge else None,
        model=judge.model if judge else None,
        by=None,
        labelled=len(labelled),
        errors=len(errors),
        first_error=errors[0] if errors else None,
        skipped=len(fair) - len(rows) - len(errors),
        examples=len(labelled) - len(fair),
        table=[],
        current=_agreement(rows, now),
        disagreeing=list(dict.fromkeys(row.case for row in wrong)),
        disagreements=[
            Disagreement(
                case=row.case,
                label=row.label,
                input=row.input,
                output=row.output,
                reason=row.score.explanation,
                label_reason=row.reason,
            )
            for row in wrong
        ],
        since_labelling=_since_labelling(rows, now),
        suggested=None,
        override=None,
        members={name: _agreement_of(name, fair) for name in (judge.members if judge else ())},
        note="A panel counts votes, so it has no thresholds to fit. Each member has its own."
        if judge
        else "This scorer asks no judge, so it has no thresholds to fit.",
    )
    if scorer is None or now is None:
        return measured
    fit = partial(_fit, question=scorer.question, now=now, max_error=max_error)
    thresholds, note = fit(rows)
    held_out = thresholds and _counted(
        _held_out(rows, lambda rest: fit(rest)[0] or now), thresholds
    )
    return measured.model_copy(
        update={
            "by": "sure" if is_choice(scorer.question) else "yes",
            "table": _table(rows, scorer.question, now),
            "suggested": thresholds and _agreement(rows, thresholds),
            "held_out": held_out,
            "override": thresholds and scorer.override(thresholds),
            "note": note,
        }
    )


def _since_labelling(rows: Sequence[Labelled], now: Thresholds | None) -> SinceLabelling | None:
    agreed: Counter[tuple[bool, bool]] = Counter()
    nets: Counter[str] = Counter()
    for row in rows:
        if row.earlier not in (None, "error", "skip"):
            right = "pass" if row.label else "fail"
            before, after = row.earlier == right, row.status(now) == right
            agreed[before, after] += 1
            nets[row.unit] += after - before
    if not agreed:
        return None
    better, worse = (sign_flip_p(sign * net for net in nets.values()) for sign in (1, -1))
    return SinceLabelling(
        outputs=agreed.total(),
        agreed=agreed[True, True] + agreed[True, False],
        better=agreed[False, True],
        worse=agreed[True, False],
        p_value=min(1.0, 2 * better, 2 * worse),
    )


def _table(rows: Sequence[Labelled], question: Question, now: Thresholds) -> list[Agreement]:
    if is_choice(question):
        tried = [replace(now, sure=bar) for bar in (0.4, 0.5, *_TRIED)]
    else:
        tried = [replace(now, yes=bar, no=round(1 - bar, 2)) for bar in _TRIED]
    return [_agreement(rows, thresholds) for thresholds in tried]


def _fit(
    rows: Sequence[Labelled], question: Question, now: Thresholds, max_error: float | None
) -> tuple[Thresholds | None, str]:
    """The thresholds to suggest, if any, and a note on them."""
    judged = [row for row in rows if row.score.probabilities is not None]
    if len({row.label for row in judged}) < 2:
        return None, "No thresholds can be fitted: that takes verdicts on both kinds of label."
    if max_error is None:
        return _least_disagreement(_table(rows, question, now), _agreement(rows, now), now)
    # The bound needs independent rows, so it takes one from each case or group.
    firsts = list({row.unit: row for row in reversed(judged)}.values())
    return (_fit_sure if is_choice(question) else _fit_apart)(firsts, question, now, max_error)


def _held_out(
    rows: Sequence[Labelled], fit: Callable[[Sequence[Labelled]], Thresholds]
) -> list[tuple[Status, bool]]:
    """Cross-validation by group: each row's status at thresholds fitted on the other folds."""
    units = sorted({row.unit for row in rows}, key=digest)
    fold_of = {unit: number % _FOLDS for number, unit in enumerate(units)}
    thresholds = [fit([row for row in rows if fold_of[row.unit] != fold]) for fold in range(_FOLDS)]
    return [(row.status(thresholds[fold_of[row.unit]]), row.label) for row in rows]


def _agreement(rows: Sequence[Labelled], thresholds: Thresholds | None) -> Agreement:
    return _counted([(row.status(thresholds), row.label) for row in rows], thresholds)


def _agreement_of(member: str, rows: Sequence[Labelled]) -> Agreement:
    """One member of a panel, by itself. A score that took no judge is everyone's."""
    votes = [((row.score.votes or {}).get(member, row.score.status), row.label) for row in rows]
    return _counted([vote for vote in votes if vote[0] not in ("error", "skip")], None)


def _counted(verdicts: Sequence[tuple[Status, bool]], thresholds: Thresholds | None) -> Agreement:
    seen = Counter(verdicts)
    pairs = [(status == "pass", label) for status, label in verdicts]
    return Agreement(
        thresholds=thresholds,
        agree=seen["pass", True] + seen["fail", False],
        unsure=seen["unsure", True] + seen["unsure", False],
        disagree=seen["pass", False] + seen["fail", True],
        false_passes=seen["pass", False],
        balanced_accuracy=balanced_accuracy(pairs),
        kappa=kappa(pairs),
    )


def _least_disagreement(
    table: Sequence[Agreement], current: Agreement, now: Thresholds
) -> tuple[Thresholds | None, str]:
    def rank(line: Agreement) -> tuple[float, ...]:
        thresholds = line.thresholds or now
        return (
            line.disagree,
            -line.agree,
            abs(thresholds.yes - now.yes) + abs(thresholds.sure - now.sure),
        )

    # Stricter ones always disagree less, but each verdict that they give up is a miss at the gate.
    useful = [line for line in [current, *table] if line.agree >= max(current.agree, 1)]
    best = min(useful, key=rank, default=None)
    if best is None:
        return None, "No thresholds give a verdict that agrees with a label."
    if best is current:
        return None, "Keep the present thresholds: no others agree as often and disagree less."
    if best.disagree:
        return (
            best.thresholds,
            f"Of the thresholds that agree as often as now, these disagree least: {best.disagree}.",
        )
    return best.thresholds, "These thresholds decide the most with no confident disagreement."


def _fit_sure(
    rows: Sequence[Labelled], question: Question, now: Thresholds, max_error: float
) -> tuple[Thresholds | None, str]:
    decided = [row for row in rows if row.status(None) != "unsure"]
    verdicts = [
        (sureness(question, row.score.probabilities or {}), row.disagrees(None)) for row in decided
    ]
    if safe := safe_thresholds(verdicts, max_error, RISK):
        return replace(now, sure=safe[0]), _kept("verdicts", max_error)
    return None, _too_few("verdicts", max_error, RISK)


def _fit_apart(
    rows: Sequence[Labelled], question: Question, now: Thresholds, max_error: float
) -> tuple[Thresholds | None, str]:
    risk = RISK / 2
    chances = [(chance(question, row.score.probabilities or {}), row.label) for row in rows]
    passing = safe_thresholds([(p, not label) for p, label in chances], max_error, risk)
    passing = [bar for bar in passing if bar > 0]
    failing = [
        -bar for bar in safe_thresholds([(-p, label) for p, label in chances], max_error, risk)
    ]
    if not passing and not failing:
        return None, _too_few("passes or of fails", max_error, risk)
    if passing and failing:
        note = _kept("passes, and of fails,", max_error)
    else:
        fitted, other, edge = ("passes", "fails", 0) if passing else ("fails", "passes", 1)
        note = _too_few(other, max_error, risk)
        if any(p == edge for p, _ in chances):  # no threshold can leave these unsure
            return None, note
        note = f"{_kept(fitted, max_error)} {note} So all the rest are left unsure."
    # Both lists start with the loosest. Where they overlap, a wrong pass is the worse fault.
    for no in failing or [0.0]:
        if (passing or [1.0])[-1] > no:
            yes = next(bar for bar in passing or [1.0] if bar > no)
            return replace(now, yes=yes, no=no), note
    return None, "The judge does not tell the labels apart: choose a lower max_error."


def _kept(verdicts: str, max_error: float) -> str:
    return (
        f"With 95% confidence, under {max_error * 100:g}% of {verdicts} disagree at these "
        "thresholds, on cases like these."
    )


def _too_few(verdicts: str, max_error: float, risk: float) -> str:
    return (
        f"The labels are too few, or the judge too often wrong, to show that under "
        f"{max_error * 100:g}% of {verdicts} disagree: that takes at least "
        f"{count(fewest_rows(max_error, risk), 'case')} of that kind with no disagreement. "
        "The cases of a group count as one."
    )


def balanced_accuracy(pairs: Iterable[tuple[bool, bool]]) -> float | None:
    """Of `(passed, label)` pairs: the mean share of good outputs that pass and bad that do not."""
    seen = Counter(pairs)
    good, bad = (seen[True, label] + seen[False, label] for label in (True, False))
    return (seen[True, True] / good + seen[False, False] / bad) / 2 if good and bad else None


def kappa(pairs: Sequence[tuple[bool, bool]]) -> float | None:
    """Cohen's kappa of `(passed, label)` pairs: agreement beyond chance."""
    rows = len(pairs)
    passes, good = sum(passed for passed, _ in pairs), sum(label for _, label in pairs)
    by_chance = passes * good + (rows - passes) * (rows - good)
    agreed = rows * sum(passed == label for passed, label in pairs)
    return (agreed - by_chance) / (rows**2 - by_chance) if by_chance < rows**2 else None


def fewest_rows(max_error: float, risk: float) -> int:
    """How many verdicts, none of them wrong, show an error rate under `max_error`."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def safe_thresholds(
    rows: Iterable[tuple[float, bool]], max_error: float, risk: float
) -> list[float]:
    """Find the confidence thresholds above which the error rate is under `max_error`.

    `rows` are `(confidence, wrong)`. The result has the loosest threshold first, and the chance
    that any of them is unsafe is at most `risk`.

    Testing many thresholds needs a correction, here the fallback procedure. They get exact binomial
    tests from strict to loose. One that passes hands its share of `risk` to the next, and one that
    fails loses it. New shares are added at a few positions that do not depend on the labels, so
    that one early error does not end the search.
    """
    ranked = sorted(rows, reverse=True)
    steps, wrong = {}, 0
    for taken, (confidence, is_wrong) in enumerate(ranked, 1):
        wrong += is_wrong
        steps[confidence] = (taken, wrong)
    starts = _starts(len(ranked), max_error, risk)
    safe, entered, held = [], 0, 0
    for bar, (taken, wrong) in steps.items():
        reached = bisect_right(starts, taken)
        held, entered = held + reached - entered, reached
        if held and binomial_at_most(wrong, taken, max_error) <= risk * held / len(starts):
            safe.append(bar)
        else:
            held = 0
    return safe[::-1]


def _starts(rows: int, max_error: float, risk: float) -> list[int]:
    """Where shares of the risk are added: at the fewest rows that can pass, then doubling."""
    for shares in range(_MOST_STARTS, 1, -1):
        starts = [fewest_rows(max_error, risk / shares) * 2**step for step in range(shares)]
        if starts[-1] <= rows / 2:
            return starts
    return [fewest_rows(max_error, risk)]
