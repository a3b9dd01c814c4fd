"""The plan of a comparison: a plan for each variant, all on the same cases. And its folder."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal, Self

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError
from evalflow.core.names import safe_name
from evalflow.core.origin import program
from evalflow.core.record import Record, optional
from evalflow.core.report import RunRecord
from evalflow.core.score import Score
from evalflow.core.secrets import Redactor, path_secrets
from evalflow.core.values import count, encodable, preview, shorten
from evalflow.judges.prefer import PREFERENCE, Preference
from evalflow.reports.text import dollars
from evalflow.run.build import make_plan
from evalflow.run.cases import read_rows
from evalflow.run.estimate import DryRun, Workload, estimate
from evalflow.run.loader import load_evaluation, load_module, users_code
from evalflow.run.plan import Plan
from evalflow.run.resume import restore_settings
from evalflow.scorers.base import Check
from evalflow.scorers.matches import matches
from evalflow.settings import LONGEST_NAME, EvaluationArguments, Given, Settings, changed
from evalflow.store.labels import DEFAULT_LABELS, LabelFile, PairLabel, read_pair_labels
from evalflow.store.location import Location
from evalflow.store.runs import Results, read_record
from evalflow.studies.compare.criteria import ByPreference, Criterion, for_plan
from evalflow.studies.rescore import rescoring
from evalflow.subjects import adapt

MOST_VARIANTS = 64
_LONGEST_VARIANT = 120
_LONGEST_VALUE = 40


class ComparisonManifest(Record):
    """lineup.json, which is written before the first call, so that a resume finds every run."""

    format: Literal[1] = 1
    name: str
    id: str
    runs: dict[str, str]
    """By variant, the id of its run."""
    stop_early: bool
    seed: int
    by: str | None = optional()
    """As it was written, or a preference's question."""
    by_preference: bool = optional(False)


@dataclass(frozen=True)
class Comparisons:
    results: Results

    def folder(self, id: str) -> Location:
        return self._location / id

    def write(self, manifest: ComparisonManifest) -> None:
        (self.folder(manifest.id) / "lineup.json").write(manifest.model_dump_json(indent=2))

    def find(self, name: str, which: str) -> ComparisonManifest | None:
        """`which` is `latest`, or the id of a comparison or of one of its runs.

        `None` if the latest is meant and there is none.
        """
        for manifest in self._manifests(name):
            if which in ("latest", manifest.id, *manifest.runs.values()):
                return manifest
        if which == "latest":
            return None
        raise ConfigError(f"There is no comparison {which!r} of {name!r} in {self._location}.")

    @property
    def _location(self) -> Location:
        return self.results.location / "comparisons"

    def _manifests(self, name: str) -> Iterator[ComparisonManifest]:
        """Newest first."""
        for found in Results(self._location).ids():
            manifest = read_record(self.folder(found[0]) / "lineup.json", ComparisonManifest)
            if manifest and manifest.name == name:
                yield manifest


@dataclass(frozen=True, kw_only=True, repr=False)
class ComparisonPlan:
    name: str
    variants: Mapping[str, Plan]
    by: str | Preference | None
    criterion: Criterion
    labels: Sequence[PairLabel]
    labels_file: str
    stop_early: bool
    seed: int
    copies: Mapping[str, Location]
    """Where else to write the comparison, by format."""
    redact: Redactor
    warnings: list[str]

    @property
    def first(self) -> Plan:
        """The variants' plans are alike in all but their subject."""
        return next(iter(self.variants.values()))

    def dry_run(self) -> DryRun:
        work = {name: estimate(each) for name, each in self.variants.items()}
        preferences = self._preferences()
        calls = count(sum(each.subject_calls for each in work.values()), "subject call")
        judging = [*work.values(), *preferences]
        requests = sum(each.judge_requests for each in judging)
        costs = [each.judge_cost for each in judging if each.judge_cost is not None]
        lines = [
            f"{self.name} is ready: {len(work)} variants, {count(len(self.first.cases), 'case')}.",
            f"A comparison would make up to {calls} and {count(requests, 'judge request')}.",
        ]
        if requests and len(costs) == len(judging):
            lines.append(f"Judging would cost about {dollars(sum(costs))}.")
        lines += dict.fromkeys(w.omissions_in_words() for w in work.values() if w.not_estimated)
        facts = {"variants": {name: each.model_dump() for name, each in work.items()}}
        totals = {"preference_requests": sum(each.judge_requests for each in preferences)}
        return DryRun(self.name, facts | totals, [*lines, *self.warnings, *self.first.warnings])

    def _preferences(self) -> list[Workload]:
        """The judge's work for each pair of variants in each order."""
        if not isinstance(self.criterion, ByPreference):
            return []
        one_order = estimate(replace(self.first, scorers=[self.criterion.scorer], resume=None))
        return [one_order] * math.perm(len(self.variants), 2)


@dataclass(frozen=True)
class VariantsOrigin:
    """Where a comparison is written, so that a worker process or a person can find it again."""

    target: str
    """The evaluation, as `FILE_OR_MODULE[:NAME]`."""
    variable: str
    """The variants' name in the same module."""

    @classmethod
    def of(cls, evaluation: EvaluationArguments, variants: object) -> Self | None:
        origin = evaluation.origin
        target, variable = origin.target(evaluation), origin.variable(variants)
        return cls(target.removesuffix(":evaluation"), variable) if target and variable else None

    @property
    def command(self) -> list[str]:
        named = [] if self.variable == "variants" else ["--variants", self.variable]
        return [program("evalflow"), "compare", self.target, *named]

    def variants(self) -> Any:
        """Import them. The variable holds a dict, or a function that returns one."""
        (module, place, _), name = load_module(self.target), self.variable
        if not hasattr(module, name):
            raise ConfigError(
                f'{place} has no `{name}`. Define it, as in {name} = {{"short": a, "long": b}}, '
                "or name another with --variants."
            )
        found = getattr(module, name)
        return users_code(f"Calling {place}:{name}", found) if callable(found) else found

    def by(self, written: str | None) -> str | Preference | None:
        """What `--by` stands for: it may name a variable. By default, the variable `by`."""
        found = getattr(load_module(self.target)[0], written or "by", None)
        return found if isinstance(found, Preference if written else Preference | str) else written

    def load(self, position: int) -> EvaluationArguments:
        """The evaluation with one variant as its subject."""
        subjects = list(self.variants().values())
        return changed(load_evaluation(self.target), subject=subjects[position])


def grid(make: Callable[..., Any], /, **settings: Iterable[Any]) -> dict[str, Any]:
    """Make a variant for each combination of some settings.

    Args:
        make: Returns a subject. It is given one value of each setting, by keyword.
        **settings: Each setting's values, as a list, or as a dict that gives each value a name.
            In a list, a value that is no short text, number or function is named by its position.

    Returns:
        The subjects by name, such as "prompt=short, model=haiku", for `compare_variants`.

    Example:
        `grid(make_agent, prompt={"short": SHORT, "cot": COT}, model=["haiku", "sonnet"])`
    """
    if not settings:
        raise ConfigError('grid needs a setting, as in grid(make, model=["small", "large"]).')
    axes = {setting: _named(setting, values) for setting, values in settings.items()}
    if (size := math.prod(map(len, axes.values()))) > MOST_VARIANTS:
        raise ConfigError(f"This grid has {size:,} variants; the most is {MOST_VARIANTS}.")
    variants = {}
    for labels in product(*axes.values()):
        chosen = dict(zip(axes, labels, strict=True))
        name = ", ".join(f"{setting}={label}" for setting, label in chosen.items())
        variants[name] = make(**{setting: axes[setting][at] for setting, at in chosen.items()})
    return variants


def _named(setting: str, values: object) -> dict[str, Any]:
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise ConfigError(f"grid's {setting} must be a list of values, not {preview(values)}.")
    if isinstance(values, Mapping):
        pairs = [(str(label), value) for label, value in values.items()]
    else:
        pairs = [(_label(value) or f"#{at}", value) for at, value in enumerate(values, 1)]
    if not pairs:
        raise ConfigError(f"grid's {setting} has no values.")
    if len(named := dict(pairs)) < len(pairs):
        raise ConfigError(f"Two values of grid's {setting} have one name. Name them in a dict.")
    return named


def _label(value: object) -> str | None:
    plain = isinstance(value, str | int | float | None)
    label = str(value) if plain else getattr(value, "__name__", "")
    fits = len(label) <= _LONGEST_VALUE and label.isprintable() and label != "<lambda>"
    return label if fits else None


def plan_comparison(
    evaluation: EvaluationArguments,
    variants: object,
    given: Given,
    stop_early: bool | None,
    origin: VariantsOrigin | None = None,
    *,
    by: object = None,
    labels: object = None,
) -> ComparisonPlan:
    """Check and plan a run for each variant. `stop_early` is `None` if it was not given."""
    if not isinstance(evaluation, EvaluationArguments):
        raise ConfigError(f"Variants are compared on an Evaluation, not on {preview(evaluation)}.")
    if not isinstance(by, str | Preference | None):
        raise ConfigError(
            f"by must be the name of a scorer or a metric, or prefer(...), not {preview(by)}."
        )
    subjects, redact = _subjects(variants)
    settings = Settings.of(evaluation, given)
    name, results = settings.name, Results(Location.of(settings.results_dir))
    earlier = Comparisons(results).find(name, which) if (which := settings.run_to_resume) else None
    # On the command line, a file's own `by` is the default. A resume keeps what it began with.
    if origin and not isinstance(by, Preference) and (by or not earlier or earlier.by_preference):
        by = origin.by(by)
    by = _restored_by(by, earlier, stop_early) if earlier else by
    origin = origin or VariantsOrigin.of(evaluation, variants)
    # Data may come from a function, and every variant has to get the same cases from it.
    base = changed(evaluation, subject=_subject(next(iter(subjects.values()))))
    base.data = rows = read_rows(Settings.of(base, given))
    if by is not None and base.scorers is None:
        base.scorers = _default_scorers(rows)
    shared: Given = {**given, "resume": None}
    labels_file = DEFAULT_LABELS if labels is None else str(LabelFile.at(labels).location)
    command = _command(origin, evaluation, by, labels_file)
    loaders = [partial(origin.load, at) if origin else None for at in range(len(subjects))]
    plan_first = partial(make_plan, _with_preference(base, by), history=False, load=loaders[0])
    checked = plan_first(shared, command=command)

    warnings = []
    if earlier:
        shared, stop_early = _restored(shared, stop_early, earlier, results)
    elif settings.resume:
        warnings.append("There was no comparison to resume, so this one started afresh.")
    # The same judge objects for all, so that the variants share each judge's limits.
    common = plan_first(shared) if earlier else checked
    scorers = [each for each in common.scorers if each.scorer is not by]
    # The variants' own plans may hold no judge, but the comparison's results and commands do.
    secrets = [secret for judge in common.judges for secret in judge.secrets]
    secrets += path_secrets(common.settings.judge_url or "")
    redact.learn(secrets)
    plans: dict[str, Plan] = {}
    for (variant, subject), load in zip(subjects.items(), loaders, strict=True):
        full_name = f"{shorten(name, LONGEST_NAME - len(variant) - 3)} · {variant}"
        resume = earlier.runs.get(variant) if earlier else None
        own = {**shared, "resume": resume, "html_out": None, "json_out": None}
        named = changed(base, subject=_subject(subject), name=full_name)
        plan = make_plan(named, own, history=False, load=load)
        plan.redact.learn(secrets)
        plan = replace(plan, scorers=scorers, command=checked.command)
        plans[variant] = _from_stored(plan, subject) if isinstance(subject, RunRecord) else plan
    if len({tuple(each.case.name for each in plan.cases) for plan in plans.values()}) > 1:
        raise ConfigError("A case's name holds a secret of one variant. Give it another name.")
    criterion = _criterion(by, common)
    if stop_early and not criterion.can_stop_early:
        raise ConfigError(f"The metric {by!r} needs every case, so it cannot go with stop_early.")
    if stop_early and any(judge.uses_batches for judge in common.judges):
        raise ConfigError("stop_early needs each score as it comes, so it cannot go with a batch.")
    return ComparisonPlan(
        name=name,
        variants=plans,
        by=by,
        criterion=criterion,
        labels=read_pair_labels(labels_file, name) if common.judges else [],
        labels_file=labels_file,
        stop_early=bool(stop_early),
        seed=shared.get("seed") or 0,
        copies=checked.copies,
        redact=redact,
        warnings=warnings,
    )


def _subject(variant: object) -> object:
    return partial(_never_called, variant.run_id) if isinstance(variant, RunRecord) else variant


def _never_called(run_id: str, input: object) -> None:
    """Stands for a stored run's subject. By the id, a resume sees if it is given another run."""


def _from_stored(plan: Plan, run: RunRecord) -> Plan:
    """The plan with a stored run's outputs, which today's scorers score again."""
    source = rescoring(plan, run).source
    if missing := {job.case.name: job for job in plan.jobs if not source.has(job)}:
        raise ConfigError(
            f"Run {run.run_id} has no outputs for {count(len(missing), 'case')} with today's input "
            f"and repeats, such as {preview(next(iter(missing)))}. Select the cases that it has."
        )
    return replace(plan, source=source, commit=run.commit)


def _default_scorers(cases: Sequence[Case]) -> dict[str, Any] | None:
    """With no expected output for `matches()`, a case passes if the variant answers."""
    answered = Check("answered", (), lambda _: Score(passed=True))
    return None if any(each.has("expected_output") for each in cases) else {"answered": answered}


def _with_preference(evaluation: EvaluationArguments, by: object) -> EvaluationArguments:
    """A preference as the last scorer, so that it gets its judge and its checks as they do."""
    scorers = evaluation.scorers or {"matches": matches()}
    if not isinstance(by, Preference):
        return evaluation
    return changed(evaluation, scorers={**scorers, PREFERENCE: by})


def _criterion(by: str | Preference | None, plan: Plan) -> Criterion:
    if not isinstance(by, Preference):
        return Criterion() if by is None else for_plan(by, plan)
    if plan.scorers[-1].judge is None:
        raise ConfigError("prefer needs a judge, so it cannot go with --judge none.")
    return ByPreference(plan.scorers[-1])


def _command(
    origin: VariantsOrigin | None, evaluation: EvaluationArguments, by: object, labels: str
) -> list[str] | None:
    """`None` if the shell cannot name the variants, or the preference."""
    written = evaluation.origin.variable(by) if isinstance(by, Preference) else by
    if origin is None or (by is not None and written is None):
        return None
    flags = [f"--by={written}"] if written else []
    return [*origin.command, *flags, *(["--labels", labels] if labels != DEFAULT_LABELS else [])]


def _restored_by(
    by: str | Preference | None, earlier: ComparisonManifest, stop_early: bool | None
) -> str | Preference | None:
    if by is None and earlier.by_preference:
        raise ConfigError(f"This comparison began with by=prefer({earlier.by!r}). Give it again.")
    written = by.text if isinstance(by, Preference) else by
    if earlier.stop_early and stop_early is not False and written not in (None, earlier.by):
        raise ConfigError(
            f"This comparison stopped variants by {earlier.by or 'pass rate'!r}. To decide it by "
            "something else, add --no-stop-early."
        )
    return earlier.by if by is None else by


def _subjects(variants: object) -> tuple[dict[str, Any], Redactor]:
    """Check the variants. Returns them under names without secrets, and a redactor for all."""
    if not isinstance(variants, Mapping):
        raise ConfigError(
            'variants must be a dict of subjects by name, such as {"short": a, "long": b}, '
            f"not a {type(variants).__name__}."
        )
    if not 2 <= len(variants) <= MOST_VARIANTS:
        raise ConfigError(
            f"A comparison takes 2 to {MOST_VARIANTS} variants, not {len(variants):,}."
        )
    secrets: list[str] = []
    for name, subject in variants.items():
        if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST_VARIANT:
            raise ConfigError(
                f"A variant's name must be text of 1 to {_LONGEST_VARIANT} characters, "
                f"not {preview(name)}."
            )
        if subject is None or isinstance(subject, EvaluationArguments):
            raise ConfigError(f"The variant {name!r} must be a subject, not {subject!r}.")
        try:
            secrets += adapt(_subject(subject)).secrets
        except ConfigError as error:
            raise ConfigError(f"The variant {name!r}: {error}") from None
    redact = Redactor(secrets)
    return {safe_name(encodable(name), redact): each for name, each in variants.items()}, redact


def _restored(
    given: Given, stop_early: bool | None, earlier: ComparisonManifest, results: Results
) -> tuple[Given, bool]:
    """Restore a resumed comparison's settings, for all variants, including any that is new."""
    if earlier.stop_early and given.get("seed") not in (None, earlier.seed):
        raise ConfigError(
            f"This comparison began with the seed {earlier.seed}. Another order of the same "
            "results would be a second chance of a false claim."
        )
    first = results.find(next(iter(earlier.runs.values()))).manifest
    given = restore_settings({"seed": earlier.seed, **given}, first.settings)
    return given, earlier.stop_early if stop_early is None else stop_early
