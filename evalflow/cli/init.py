"""The commands that give a new user cases: `evalflow init` and `evalflow generate`."""

import os
import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TextIO

from cyclopts import Parameter

from evalflow.cli.flags import USUAL, Out, Printing, refuse_flags, setting_flags
from evalflow.cli.run import finish, print_dry_run
from evalflow.core.encoder import Encoder
from evalflow.core.errors import ConfigError
from evalflow.core.origin import program
from evalflow.core.secrets import Redactor
from evalflow.datasets.documents import read_documents
from evalflow.judges.providers.claude import ClaudeJudge
from evalflow.reports.text import visible
from evalflow.settings import Given
from evalflow.studies.generate.blanks import fill_in_the_blanks
from evalflow.studies.generate.result import review_command
from evalflow.studies.generate.study import (
    SETTINGS,
    UNANSWERABLE_SHARE,
    Generating,
    as_lines,
    write_new,
)

_TEMPLATES = files("evalflow.cli") / "starter_files"
_BLANKS = 50


@setting_flags(SETTINGS, "init")
def init(
    folder: Path = Path("evals"),
    /,
    *,
    docs: Annotated[Path | None, Parameter(name="--from")] = None,
    out: Out,
    **given: Any,
) -> int:
    """Write a starter evaluation and its cases, which run at once.

    Parameters
    ----------
    folder
        Where to put them; evals by default.
    docs
        A folder of documents, for a RAG evaluation over them. A model writes its cases if there
        is a --judge or a key for Claude. Otherwise they are fill-in-the-blank.
    """
    if docs is None:
        refuse_flags(given, (), "init without --from")
    script = folder / ("starter.py" if docs is None else "rag.py")
    cases = script.with_suffix(".jsonl")
    for path in (cases, script):
        if path.exists():
            raise ConfigError(f"{path} is there already. Name another folder: evalflow init FOLDER")
    source = (_TEMPLATES / f"{script.name}.txt").read_text("utf-8")
    code = 0
    if docs is None:
        _write(cases, (_TEMPLATES / cases.name).read_text("utf-8"), out)
    else:
        code = _write_rag_cases(docs, cases, given, out)
        if not cases.exists():
            return code
        path_to_docs = Path(os.path.relpath(docs.expanduser().resolve(), folder.resolve()))
        source = source.replace('"DOCS"', repr(path_to_docs.as_posix()))
    _write(script, source, out)
    command = shlex.join([program("evalflow"), "run", str(script)])
    print(f"\nRun it with:\n  {command}", file=out)
    return code


def _write(path: Path, text: str, out: TextIO) -> None:
    write_new(path, text)
    print(f"Wrote {path}", file=out)


def _write_rag_cases(docs: Path, file: Path, given: Given, out: TextIO) -> int:
    if given.get("judge") != "none" and (given or ClaudeJudge().endpoint.key):
        study = Generating(docs, file, None, UNANSWERABLE_SHARE, given)
        print(visible(study.dry_run().lines[0]), file=out)
        return _generate(study, USUAL, out)
    passages, not_read = read_documents(docs)
    if not_read:
        print(visible(not_read), file=out)
    if not (drafts := fill_in_the_blanks(passages, _BLANKS)):
        raise ConfigError(f"{docs} has no whole sentence to make a case from.")
    encode = Encoder(Redactor()).value
    _write(file, as_lines(encode(draft.row("rule")) for draft in drafts), out)
    print(f"Keep, edit or drop each case with:\n  {visible(review_command(str(file)))}", file=out)
    better = shlex.join([program("evalflow"), "generate", str(docs), "--out", str(file)])
    print(
        "With no model to write questions, each case is a sentence with a "
        "blank to fill in, which is easy to retrieve. For real questions, set ANTHROPIC_API_KEY "
        f"(or add --judge), delete that file, and run:\n  {visible(better)}",
        file=out,
    )
    return 0


@setting_flags(SETTINGS, "generate")
def generate(
    docs: str,
    /,
    *,
    file: Annotated[str, Parameter(name="--out")] = "cases.jsonl",
    number: Annotated[int | None, Parameter(name="--cases")] = None,
    unanswerable: float = UNANSWERABLE_SHARE,
    flags: Printing = USUAL,
    out: Out,
    **given: Any,
) -> int:
    """Have a model write cases on a folder of documents. Exits 3 if it wrote too few.

    The model is that of --judge: claude, which is the default, or openai.

    Parameters
    ----------
    docs
        A folder of Markdown, text, HTML or PDF files, or one such file.
    file
        A new file for the cases; cases.jsonl by default.
    number
        How many cases to write. By default two for each passage, and at most 50.
    unanswerable
        The share of them that the documents do not answer; 0.1 by default.
    """
    study = Generating(docs, file, number, unanswerable, given)
    if flags.dry_run:
        return print_dry_run(study.dry_run(), flags.output, out)
    return _generate(study, flags, out)


def _generate(study: Generating, flags: Printing, out: TextIO) -> int:
    result = study.execute(quiet=flags.quiet)
    flags.show(result, out)
    if flags.quiet and result.exit_code:
        print(visible(result.conclusion), file=sys.stderr)
    return finish(study.members, result.exit_code, out)
