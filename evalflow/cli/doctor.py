"""`evalflow doctor`, which checks that a judge works."""

import asyncio
import json as json_module
import os
from collections.abc import Sequence
from typing import Any

from evalflow.cli.flags import JUDGE_FLAGS, Out, setting_flags
from evalflow.core.errors import ConfigError
from evalflow.core.secrets import Redactor, secrets_in
from evalflow.core.usage import Usage, total
from evalflow.core.values import to_jsonable
from evalflow.judges import Judge, Judged
from evalflow.judges.prefer import Preference
from evalflow.judges.probes import ProbeResult, probe_judge
from evalflow.reports.text import visible
from evalflow.run.loader import load_evaluation, load_module
from evalflow.run.scorers import chosen_judge
from evalflow.settings import Given

_TIMEOUT = 60.0


@setting_flags(JUDGE_FLAGS, "a check of a judge")
def doctor(target: str | None = None, /, *, json: bool = False, out: Out, **given: Any) -> int:
    """Send a judge two small real requests, and say what works and what it cost.

    Exits 0 if everything works, 1 if something does not, and 2 if nothing could be sent.

    Parameters
    ----------
    target
        FILE_OR_MODULE[:NAME], to check the judges of that evaluation. With no evaluation and no
        --judge, Claude is checked.
    json
        Print the findings as JSON.
    """
    judges = _judges(target, given)
    for each in judges:
        each.prepare()
    checked = [(each, asyncio.run(probe_judge(each, _TIMEOUT))) for each in judges]
    code = 0 if all(finding.works for _, findings in checked for finding in findings) else 1
    redact = Redactor([*secrets_in(os.environ), *(key for each in judges for key in each.secrets)])
    if json:
        results = [{"judge": j.name, "model": j.model, "checks": found} for j, found in checked]
        facts = {"passed": code == 0, "exit_code": code, "judges": results}
        print(json_module.dumps(to_jsonable(facts, redact), indent=2), file=out)
    else:
        print(visible(redact("\n\n".join(_describe(*each) for each in checked))), file=out)
    return code


def _judges(target: str | None, given: Given) -> list[Judge]:
    """Each judge that a run would use, once."""
    evaluation = load_evaluation(target) if target and "judge" not in given else None
    judge = evaluation.judge if evaluation else given.get("judge", "claude")
    first = [chosen_judge(judge, given.get("judge_model"), given.get("judge_url"))]
    if evaluation and isinstance(evaluation.scorers, dict):
        first += [each.judge for each in evaluation.scorers.values() if isinstance(each, Judged)]
    if evaluation and target:  # the preferences that a comparison in that file can go by
        held = vars(load_module(target)[0]).values()
        first += [each.judge for each in held if isinstance(each, Preference)]
    judges = list(dict.fromkeys(link for each in first if each for link in each.asked()))
    if not judges:
        raise ConfigError("There is no judge to check. Choose one with --judge.")
    for each in judges:
        if not {"yes_no", "correctness", "faithfulness"} & set(each.kinds):
            raise ConfigError(f"There is no check for a judge of only {' and '.join(each.kinds)}.")
    return judges


def _describe(judge: Judge, findings: Sequence[ProbeResult]) -> str:
    lines = [repr(judge)]
    for finding in findings:
        took = ", ".join([f"{finding.seconds:.1f} s", *_used(finding.usage)])
        mark = "ok    " if finding.works else "FAILED"
        lines.append(f"  {mark}  {finding.name} ({took}): {finding.detail}")
    verdict = "It works." if all(finding.works for finding in findings) else "It is not ready."
    used = _used(total(finding.usage for finding in findings))
    lines.append(f"{verdict} In all: {', '.join(used)}." if used else verdict)
    return "\n".join(lines)


def _used(usage: Usage | None) -> list[str]:
    if usage is None:
        return []
    tokens = usage.input_tokens + usage.output_tokens
    cost = "price unknown" if usage.cost is None else f"${usage.cost:.4f}" if usage.cost else "free"
    return [f"{tokens:,} tokens", cost] if tokens else [cost]
