"""Resuming: which run, with which settings, and whether its subject has changed since."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from evalflow.core.errors import ConfigError
from evalflow.core.fingerprint import description, differs, digest
from evalflow.core.names import side_branch
from evalflow.core.secrets import Redactor
from evalflow.settings import Given, Settings, to_restore
from evalflow.store.runs import Manifest, Results, RunFolder

_SELECTION = {"cases", "filter", "limit"}
_JUDGE = {"judge", "judge_model"}

_QUOTED = re.compile(r"""['"]([\w./ -]{1,200})['"]""")
_READS_A_VARIABLE = re.compile(r"\b(environ|getenv)\b")
_READS_A_FILE = re.compile(r"\b(read(_\w+|lines?)?|(safe_)?load|get_template)\(")
_LONGEST_NAME = 200
_LARGEST_FILE = 10_000_000


def to_resume(results: Results, settings: Settings) -> RunFolder | None:
    """The run that `resume` names. There may be no latest one, as after a kill at the start."""
    name, branch, run = settings.name, settings.branch, settings.run_to_resume
    if run is None:
        return None
    if run == "latest":

        def fits(folder: RunFolder) -> bool:
            on_branch = not branch or folder.manifest.branch == side_branch(branch)
            return on_branch and not folder.manifest.stored_outputs

        return results.latest(name, fits)
    folder = results.find(run, name)
    if folder.manifest.stored_outputs:
        raise ConfigError(f"Run {run} is a rescore, which cannot be resumed. Rescore again.")
    return folder


def check_subject(earlier: Manifest, fingerprint: str | None, settings: Settings) -> None:
    """Refuse to give an edited subject the results of the one that a run began with."""
    added_or_removed = (earlier.subject is None) != (fingerprint is None)
    if (added_or_removed or differs(earlier.subject, fingerprint)) and not settings.same_subject:
        raise ConfigError(
            f"The subject of {earlier.name!r} has been edited since run {earlier.run_id}, so that "
            "run cannot be resumed. Start a new run or, if the edit changes no result, add "
            "--same-subject (same_subject=True)."
        )


def restore_settings(given: Given, earlier: Given) -> Given:
    """The settings of a resume: those given now, and otherwise those that its run began with."""
    stored, left_out = to_restore(earlier), set()
    # A resume runs the cases that a filter left out, unless the filter chose what was sampled.
    if "sample" not in stored or given.keys() & _SELECTION:
        left_out |= _SELECTION
    if given.keys() & _JUDGE:  # the old model and address may not suit the new judge
        left_out |= {*_JUDGE, "judge_url"}
    if stored.get("judge") == "none":  # the skipped scores are left to do
        left_out.add("judge")
    if given.get("failed") is True and "failed" in stored:  # by now the latest run is this one
        given = {**given, "failed": stored["failed"]}
    return {name: value for name, value in stored.items() if name not in left_out} | dict(given)


def surroundings(code: object, redact: Redactor) -> dict[str, str]:
    """Digests of the variables and files that the code names, such as "$MODEL" or "prompt.txt".

    A fingerprint leaves these out. Like one, they can show that something changed, and never that
    nothing did. Secrets are left out.
    """
    texts = set(_texts(description(code)))
    names = {name for text in texts for name in (text, *_QUOTED.findall(text))}
    names = {name for name in names if len(name) <= _LONGEST_NAME and redact(name) == name}
    found: dict[str, str] = {}
    if any(map(_READS_A_VARIABLE.search, texts)):
        values = {name: os.environ[name] for name in names & os.environ.keys()}
        found |= {f"${name}": digest(text) for name, text in values.items() if redact(text) == text}
    if any(map(_READS_A_FILE.search, texts)):
        found |= _files(sorted(names))
    return {name: found[name][:12] for name in sorted(found)}


def _texts(described: object) -> Iterator[str]:
    if isinstance(described, str):
        yield described
    elif isinstance(described, Mapping | list):
        for part in described.values() if isinstance(described, Mapping) else described:
            yield from _texts(part)


def _files(names: list[str]) -> dict[str, str]:
    """A name may be relative to a module or a folder that the code also names."""
    modules = [name for name in names if name.endswith(".py")]
    folders = [Path(), *(Path(name).parent for name in modules)]
    folders += [base / name for base in folders for name in names if _is_folder(base / name)]
    found: dict[str, str] = {}
    for file in (folder / name for folder in dict.fromkeys(folders) for name in names):
        with suppress(OSError):
            if file.is_file() and file.suffix != ".py" and file.stat().st_size < _LARGEST_FILE:
                content = hashlib.sha256(file.read_bytes()).hexdigest()
                found[file.name] = digest([found.get(file.name), content])
    return found


def _is_folder(path: Path) -> bool:
    with suppress(OSError):  # any text may be tried as a name
        return path.is_dir()
    return False
