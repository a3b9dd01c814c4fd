"""Draws a random sample of a run's outputs, takes labels, and corrects the run's report."""

import json
import shlex
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic

from evalflow.core.errors import ConfigError, choices
from evalflow.core.fingerprint import digest
from evalflow.core.origin import program
from evalflow.core.report import CaseResult, CorrectedRate
from evalflow.reports import Report
from evalflow.reports.view import ReportView
from evalflow.store.labels import Draw, Label, LabelFile, SomeLabel, with_references
from evalflow.store.location import Location, locked
from evalflow.store.runs import Results
from evalflow.studies.label.correction import Output, corrected_rate, outputs

SAMPLE = 50


class Sample(ABC, Generic[SomeLabel]):
    """A random sample that a person labels. Its items are named by their position."""

    _draw: Draw
    _keys: list[str]
    """The key that each item's label has."""
    _labels: dict[str, SomeLabel]
    """By key, those of the file that apply."""

    def __init__(self, folder: str, file: LabelFile, size: int) -> None:
        if size < 1:
            raise ConfigError(f"--sample must be 1 or more, not {size}.")
        file.location.check_writable("--labels")
        self.folder, self.file = Location.of(folder), file

    @abstractmethod
    def reload(self) -> None:
        """Read the labels from the file, and work out the corrected rate."""

    @abstractmethod
    def _label_for(self, position: int, label: Any, reason: str) -> SomeLabel: ...

    @property
    def labels(self) -> list[SomeLabel | None]:
        """Each item's label, if it has one. That of an earlier run counts if nothing changed."""
        return list(map(self._labels.get, self._keys))

    def last_labelled(self) -> int | None:
        """The position of the last label that was given in this sample."""
        draws = enumerate(label.sample if label else None for label in self.labels)
        return max((at for at, draw in draws if draw and draw.id == self._draw.id), default=None)

    def give(self, position: int, label: object, reason: str = "") -> None:
        """Save a label. A second one for the same item is ignored: the verdict has been seen."""
        self.reload()
        if self.labels[position] is None:
            self.file.add(self._label_for(position, label, reason.strip()))
            self.reload()

    def explain(self, position: int, reason: str) -> None:
        self.file.explain(self._labels[self._keys[position]], reason)
        self.reload()

    def undo(self, position: int) -> None:
        if label := self.labels[position]:
            self.file.remove(label)
        self.reload()


class Labelling(Sample[Label]):
    """One scorer's sample of a run's outputs."""

    def __init__(
        self, report: Report, scorer: str | None, file: LabelFile, *, size: int, seed: int
    ) -> None:
        super().__init__(report.folder, file, size)
        self.report = report
        self.results = replace(self.folder, path=self.folder.path.rpartition("/")[0] or ".")
        self.scorer = _only_scorer(self.report) if scorer is None else scorer
        self._outputs = outputs(self.report, self.scorer)
        if not self._outputs:
            raise ConfigError(
                f"Run {self.report.run_id} has no output that {self.scorer!r} scored."
            )
        known = report.experiment.fingerprints
        self._question = known and known.questions.get(self.scorer)
        self._draw = Draw(run=self.report.run_id, seed=seed)
        self._orders: dict[int, list[Output]] = {}
        self.sample = self._order(seed)[:size]
        self._keys = [self._as_label(output).key for output in self.sample]
        self._published = self.report.scorers[self.scorer].corrected
        self.reload()

    @property
    def summary(self) -> str | None:
        """The scorer's pass rate and the corrected one, as a sentence."""
        own = self.report.scorers[self.scorer].model_copy(update={"corrected": self.rate})
        run = self.report.model_copy(update={"scorers": {self.scorer: own}})
        return ReportView(run).corrected.get(self.scorer)

    def unfinished(self) -> tuple[str, str] | None:
        """If the last label is of another run's unfinished sample: a sentence, and its command."""
        own = (x.sample for x in self.file.read(self.report.name) if x.scorer == self.scorer)
        draw = [self._draw, *filter(None, own)][-1]
        if draw.run == self._draw.run:
            return None
        with suppress(ConfigError):  # that run is gone
            folder, size = Results(self.results).find(draw.run), len(self.sample)
            report = folder.report(Report).model_copy(update={"folder": str(folder.location)})
            labels = Labelling(report, self.scorer, self.file, size=size, seed=draw.seed).labels
            if left := labels.count(None):
                words = [program("evalflow"), "label", report.folder, f"--scorer={self.scorer}"]
                words += [
                    f"--sample={size}",
                    f"--seed={draw.seed}",
                    f"--labels={self.file.location}",
                ]
                said = f"Run {draw.run} has {len(labels) - left:,} of {len(labels):,} labelled."
                return f"{said} To finish that sample instead:", shlex.join(words)
        return None

    def publish(self) -> None:
        """Put the corrected rate into the run's report.json and report.html, and nothing else."""
        if (rate := self.rate) == self._published:
            return
        here = self.folder
        with locked(here):
            # Edited as JSON, so that what another release stored stays as it is.
            stored = json.loads((here / "report.json").read() or b"{}")
            if stored.get("seconds") != self.report.seconds:
                raise ConfigError("the run was resumed or deleted while it was being labelled")
            stored["scorers"][self.scorer].pop("corrected", None)
            if rate is not None:
                stored["scorers"][self.scorer]["corrected"] = rate.model_dump(mode="json")
            (here / "report.html").write(
                Report.model_validate(stored | {"folder": str(here)}).html()
            )
            (here / "report.json").write(json.dumps(stored, indent=2, ensure_ascii=False))
        self._published = rate

    def reload(self) -> None:
        own = [each for each in self.file.read(self.report.name) if each.scorer == self.scorer]
        cases = {case.name: case for case in self.report.cases}
        self._labels = {
            label.key: label
            for label in with_references(own, Results(self.results))
            if label.case in cases
            and label.changed_part(cases[label.case]) is None
            and label.question in (None, self._question)
            and label.criterion in (None, *self._criteria(cases[label.case]))
        }
        self.rate = self._rate()

    def _criteria(self, case: CaseResult) -> list[str | None]:
        return [x.scores[self.scorer].criterion for x in case.attempts if self.scorer in x.scores]

    def _rate(self) -> CorrectedRate | None:
        draws = (label.sample for label in self._labels.values() if label.sample)
        seeds = {draw.seed for draw in draws if draw.run == self._draw.run} | {self._draw.seed}
        # Random samples of one run are still a random sample when they are taken together.
        drawn = {
            (output.case.name, output.number): (output, label.label)
            for seed in seeds
            for output, label in self._labelled_start(Draw(run=self._draw.run, seed=seed))
        }
        return corrected_rate(self.report, self.scorer, drawn.values())

    def _labelled_start(self, draw: Draw) -> list[tuple[Output, Label]]:
        """A sample's outputs up to the first one with no label. Only those are a random sample."""
        start, reached = [], 0
        for output in self._order(draw.seed):
            if (label := self._labels.get(self._as_label(output).key)) is None:
                break
            start.append((output, label))
            if label.sample == draw or (draw == self._draw and len(start) == len(self.sample)):
                reached = len(start)
        return start[:reached]

    def _order(self, seed: int) -> list[Output]:
        """Shuffled anew for each run, so that a judge is not checked on what it was tuned on."""
        if seed not in self._orders:
            run = self.report.run_id
            self._orders[seed] = sorted(
                self._outputs, key=lambda each: digest([run, seed, each.case.name, each.number])
            )
        return self._orders[seed]

    def _label_for(self, position: int, label: bool, reason: str) -> Label:
        return self._as_label(self.sample[position], label, reason)

    def _as_label(self, output: Output, label: bool = False, reason: str = "") -> Label:
        score = output.attempt.scores[self.scorer]
        return Label.of(
            output.case,
            output.attempt,
            evaluation=self.report.name,
            scorer=self.scorer,
            label=label,
            reason=reason,
            verdict="unsure" if score.escalated else score.status,
            sample=self._draw,
            question=self._question,
            criterion=score.criterion,
        )


def _only_scorer(report: Report) -> str:
    if len(report.scorers) != 1:
        raise ConfigError(f"Say which scorer to label with --scorer. {choices('', report.scorers)}")
    return next(iter(report.scorers))
