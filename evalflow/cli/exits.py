"""Ends a command with one message and the right exit code, whatever went wrong."""

import io
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TextIO

from evalflow.core.errors import ConfigError, describe
from evalflow.core.origin import command_line
from evalflow.core.secrets import Redactor
from evalflow.engine import turn_off_telemetry
from evalflow.reports import EvalFailure
from evalflow.reports.text import visible

if TYPE_CHECKING:
    from cyclopts import App

NOTHING_RAN = 2
NO_VERDICT = 3

# Seconds that Python's exit may take after a timeout or Ctrl-C, and after any other command.
_EXIT_IN_HASTE = 0.8
_EXIT_PATIENCE = 3.0


def dispatch(app: "App", words: list[str]) -> int:
    """Run the command that the words name, and return its exit code."""
    for variable in ("EVAL_PASS_THRESHOLD", "EVAL_THROTTLE_MS"):
        if os.environ.get(variable) == "":  # CI passes a setting that was left out as ""
            del os.environ[variable]
    turn_off_telemetry()
    own_process = sys.stderr is sys.__stderr__  # not within a test or a notebook
    with _stdout_for(words) as out, _sigterm_as_interrupt():
        code = _run(app, words, out)
    if own_process:
        _replace_broken_streams()
        _exit_despite_leftover_threads(code)
    return code


def refuse(message: str, words: list[str]) -> int:
    """Report a mistake that was found before any command ran."""
    with _stdout_for(words) as out:
        return _fail(Redactor()(message), NOTHING_RAN, words, out)


def _run(app: "App", words: list[str], out: TextIO) -> int:
    from cyclopts import CycloptsError  # slow to import

    redact = Redactor()  # made first, since the user's code may unset a variable
    token = command_line.set(words)
    try:
        command, bound, ignored = app.parse_args(words, print_error=False, exit_on_error=False)
        result = command(*bound.args, **bound.kwargs, **dict.fromkeys(ignored, out))
        out.flush()
        return int(result or 0)
    except (ConfigError, CycloptsError) as error:
        message, code = str(error), NOTHING_RAN
    except EvalFailure as failure:
        message, code = str(failure), failure.report.exit_code
    except KeyboardInterrupt:
        message, code = "Interrupted, with no report.", NO_VERDICT
    except Exception as error:  # Python's own code for this, 1, would claim a failed gate
        _print_error(visible(redact(traceback.format_exc())))
        message, code = f"Unexpected {describe(error)}", NO_VERDICT
    finally:
        command_line.reset(token)
    return _fail(redact(message), code, words, out)


def _fail(message: str, code: int, words: list[str], out: TextIO) -> int:
    message = visible(message)
    _print_error(f"evalflow: {message}")
    if _format(words) == "json":
        print(json.dumps({"passed": False, "exit_code": code, "error": message}), file=out)
        out.flush()
    return code


def _print_error(text: str) -> None:
    with suppress(OSError, ValueError):  # stderr is closed
        print(text, file=sys.stderr)


def _format(words: list[str]) -> str:
    """The output format. It is read by hand, since it is needed even if the flags do not parse."""
    if "--help" in words or "-h" in words:
        return "text"
    if "--json" in words:
        return "json"
    for word, following in pairwise([*words, ""]):
        if word.partition("=")[0] == "--format":
            return word.partition("=")[2] or following
    return "text"


@contextmanager
def _stdout_for(words: list[str]) -> Iterator[TextIO]:
    """The stream for the result. With JSON or Markdown, all other output goes to stderr."""
    out, exclusive = sys.stdout, _format(words) in ("json", "markdown")
    if id(out) != id(sys.__stdout__):  # a test or a notebook has replaced it
        with redirect_stdout(sys.stderr if exclusive else out):
            yield out
        return
    private = io.BufferedWriter(_PrivateStdout(os.dup(out.fileno()), "w"))
    encoding = "utf-8" if exclusive else out.encoding
    with io.TextIOWrapper(private, encoding, out.errors, line_buffering=True) as result:
        if exclusive:
            # For good and at the descriptor, to catch child processes, abandoned threads, exit
            # hooks and what is still in the buffer from the import of the user's module.
            os.dup2(sys.stderr.fileno(), out.fileno())
        yield result


class _PrivateStdout(io.FileIO):
    """A copy of stdout, which stays open if the user's code closes the original."""

    def write(self, data: Any, /) -> int:
        _flush(sys.stdout)  # so that what the user's code printed comes first
        try:
            return super().write(data)
        except BrokenPipeError:  # the reader has left, as `head` does; the verdict stands
            return len(data)


def _flush(stream: TextIO) -> bool:
    """Flush it, and say whether that worked. The user's code may have closed or replaced it."""
    try:
        stream.flush()
    except (OSError, ValueError, AttributeError):
        return False
    return True


def _replace_broken_streams() -> None:
    """If Python cannot flush these at exit, it changes the exit code to 120."""
    if not _flush(sys.stdout):
        sys.stdout = io.StringIO()
    if not _flush(sys.stderr):
        sys.stderr = io.StringIO()


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def exit_despite_stuck_threads(code: int) -> None:
    """Cut Python's exit short. It would wait for a timed-out call in a thread pool for ever."""
    _force_exit(code, _EXIT_IN_HASTE, lambda: True)


def _exit_despite_leftover_threads(code: int) -> None:
    """Python would wait for every thread that the user's code left running."""
    ours = threading.main_thread(), threading.current_thread()
    if left := [each for each in threading.enumerate() if not each.daemon and each not in ours]:
        _force_exit(code, _EXIT_PATIENCE, lambda: any(each.is_alive() for each in left))


def _force_exit(code: int, seconds: float, stuck: Callable[[], bool]) -> None:
    """End the process if it is `stuck` so many seconds after Python has begun to exit."""

    def watch() -> None:
        while not _python_is_exiting():
            time.sleep(0.1)
        time.sleep(seconds)
        if stuck():
            _flush(sys.stdout)
            _flush(sys.stderr)
            os._exit(code)

    threading.Thread(target=watch, daemon=True).start()


def _python_is_exiting() -> bool:
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int)
    except RuntimeError:
        return True
    return False
