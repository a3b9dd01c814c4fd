"""Checking the scorers against the cases and the judges."""

import copy
import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from evalflow.core.case import Case
from evalflow.core.errors import ConfigError, choices
from evalflow.core.fingerprint import fingerprint, is_self_contained
from evalflow.core.values import preview
from evalflow.judges import Judge, Judged, ask
from evalflow.judges.prefer import PREFERENCE, Preference
from evalflow.judges.providers import named_judge
from evalflow.run.plan import PlannedScorer, judges_of
from evalflow.scorers import FunctionScorer, Scorer
from evalflow.scorers.matches import matches
from evalflow.settings import Settings
from evalflow.store.labels import LabelFile


def plan_scorers(
    settings: Settings, rows: Sequence[Case], journal_keys: Mapping[str, str] | None = None
) -> list[PlannedScorer]:
    given = settings.scorers or {"matches": matches()}
    chosen = chosen_judge(settings.judge, settings.judge_model, settings.judge_url)
    batched: dict[Judge, Judge] = {}
    scorers = []
    for name, written in given.items():
        scorer = _read(name, written)
        cases = [row for row in rows if name not in row.skip]
        _check_needs(name, scorer.needs, cases, settings)
        judge = None
        if isinstance(scorer, Judged):
            scorer = _with_examples(scorer, name, settings.name)
            judge = chosen if settings.given.get("judge") else scorer.judge or chosen
            if judge is not None and settings.batch:
                judge = _batching(judge, batched)
            judge = None if settings.judge == "none" else _judge_for(name, scorer, judge, cases)
        code = [scorer, settings.citations] if "citations" in scorer.needs else scorer
        own, judges = fingerprint(code), fingerprint(judge) if judge else None
        key = fingerprint([own, judges])
        journal_key = _journal_key(key, code, judge)
        scorers.append(
            PlannedScorer(
                name=name,
                scorer=scorer,
                judge=judge,
                fingerprint=own,
                judge_fingerprint=judges,
                key=key,
                journal_key=(journal_keys or {}).get(name, journal_key),
            )
        )
    _check_named_by_cases(rows, list(given))
    _check_batch(settings, judges_of(scorers))
    return scorers


def _journal_key(key: str, scorer: object, judge: Judge | None) -> str:
    """Return the key under which a scorer's results are journalled.

    It is random if users' code could change them unseen, so that a resume scores again.
    """
    judges = judge.asked() if judge else []
    codes = [each.code_digest for each in judges]
    if not (is_self_contained(scorer) and all(each.reusable for each in judges)):
        return uuid4().hex[:12]
    return fingerprint([key, codes]) if any(codes) else key


def _read(name: object, scorer: Any) -> Scorer:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"A scorer's name must be text, not {name!r}.")
    if isinstance(scorer, str):
        return ask(scorer)
    if isinstance(scorer, Preference) and name != PREFERENCE:
        raise ConfigError(f"Scorer {name!r}: prefer compares variants. Give it as by=prefer(...).")
    if isinstance(scorer, Scorer):
        return scorer
    if not callable(scorer):
        raise ConfigError(
            f"Scorer {name!r} must be a function or a question, not {preview(scorer)}."
        )
    if inspect.isfunction(scorer) and scorer.__module__.startswith("evalflow."):
        raise ConfigError(f"Scorer {name!r}: write {scorer.__name__}(), with the brackets.")
    try:
        inspect.signature(scorer).bind("attempt")
    except TypeError:
        raise ConfigError(
            f"Scorer {name!r} must take one argument, the Attempt, as in "
            "lambda a: a.output == a.expected_output."
        ) from None
    except ValueError:  # some built-in functions do not tell
        pass
    return FunctionScorer(scorer)


def _with_examples(scorer: Judged, name: str, evaluation: str) -> Judged:
    """The scorer with examples from the labels file that it names, if it names one."""
    if not isinstance(scorer.examples, str | os.PathLike):
        return scorer
    file = LabelFile.at(scorer.examples)
    labels = file.read(evaluation, required=True)
    scorer = scorer.with_examples_from(each.as_example() for each in labels if each.scorer == name)
    if not scorer.examples:
        raise ConfigError(
            f"{file.location} has no label for the scorer {name!r} of {evaluation!r} that can be "
            "an example. Long attempts and those with files cannot."
        )
    return scorer


def _check_needs(
    name: str, needs: Sequence[str], cases: Sequence[Case], settings: Settings
) -> None:
    for need in needs:
        if need == "citations":
            if settings.citations is None:
                raise ConfigError(
                    f"Scorer {name!r} counts citations: give the evaluation "
                    "citations=marker_citations(regex)."
                )
        elif need == "state":
            if settings.subject is not None and settings.state is None:
                raise ConfigError(
                    f"Scorer {name!r} compares the final state: give the evaluation environment= "
                    "and state=, a function that reads it."
                )
        elif need == "context" and settings.subject is not None:
            continue  # the subject may give one
        elif cases and not any(case.has(need) for case in cases):
            others = sorted({key for case in cases for key in case.metadata})
            hint = (
                f" If it is one of the columns {preview(others, 200)}, load the file with "
                f"load_cases(path, columns={{{need!r}: ...}})."
            )
            raise ConfigError(
                f"Scorer {name!r} needs `{need}`, which no case has.{hint if others else ''}"
            )


def chosen_judge(judge: Judge | str | None, model: str | None, url: str | None) -> Judge | None:
    """The judge that the settings `judge`, `judge_model` and `judge_url` describe."""
    if isinstance(judge, str):
        return None if judge == "none" else named_judge(judge, model, url)
    if url is not None:
        raise ConfigError("--judge-url needs --judge, as in --judge openai.")
    if model is None:
        return judge
    if judge is None or not judge.takes_model:
        raise ConfigError("--judge-model needs a judge that has a model; choose one with --judge.")
    judge = copy.copy(judge)
    judge.model = model
    return judge


def _batching(judge: Judge, copies: dict[Judge, Judge]) -> Judge:
    """A copy of a chain of judges that uses batches where it can. Shared judges stay shared."""
    following = None
    for link in reversed(judge.chain()):
        twin = copies.setdefault(link, copy.copy(link))
        twin.escalate, following = following, twin
        if link.members:
            twin.members = {name: _batching(each, copies) for name, each in link.members.items()}
        twin.use_batches()
    return copies[judge]


def _check_batch(settings: Settings, judges: Sequence[Judge]) -> None:
    batches = any(judge.uses_batches for judge in judges)
    if settings.batch and judges and not batches:
        raise ConfigError("--batch needs Claude as a judge: no other judge has batches.")
    if batches and settings.dask is not None and settings.budget is not None:
        raise ConfigError(
            "A budget cannot be kept when each Dask shard sends its own batch. Run without --dask."
        )


def _judge_for(
    name: str, scorer: Judged, judge: Judge | None, cases: Sequence[Case]
) -> Judge | None:
    if not any(map(scorer.needs_judge, cases)):
        return None
    if judge is None:
        raise ConfigError(
            f"Scorer {name!r} needs a judge. Give the evaluation one, such as "
            "judge=ClaudeJudge(), or run with --judge."
        )
    scorer.check_judge(judge)
    for case in filter(scorer.needs_judge, cases):
        scorer.for_case(case).check_files(judge, case)
    for link in judge.asked():
        link.check()
        link.read_code()
    return judge


def _check_named_by_cases(rows: Sequence[Case], names: Sequence[str]) -> None:
    for row in rows:
        for field, listed in (("must", row.must), ("skip", row.skip)):
            for name in listed:
                if name not in names:
                    raise ConfigError(
                        f"Case {preview(row.name)} has an unknown scorer {name!r} in `{field}`. "
                        + choices(name, names)
                    )
        if both := set(row.must) & set(row.skip):
            raise ConfigError(
                f"Case {preview(row.name)} has {min(both)!r} in both `must` and `skip`."
            )
