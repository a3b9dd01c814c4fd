"""A mistake in a script's own lines, such as a bad case file, comes before `main()` is called."""

import sys
import traceback
from types import TracebackType

from evalflow.model.errors import ConfigError


def exit_2_on_config_errors() -> None:
    """Python's exit code for an uncaught exception, 1, would claim a failed gate."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not isinstance(error, ConfigError) or hasattr(sys, "ps1") or sys.flags.inspect:
            usual(kind, error, trace)
            return
        from evalflow.cli.ending import refuse

        line = traceback.extract_tb(trace)[0]
        sys.exit(refuse(f"{error} ({line.filename}, line {line.lineno})", sys.argv[1:]))

    sys.excepthook = hook
