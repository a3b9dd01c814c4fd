"""The exit code is the command's own, whatever the user's code did to the process."""

import subprocess

import pytest

from tests.support.shell import Shell

pytestmark = pytest.mark.slow

SCRIPT = """
    import atexit, io, os, sys, threading, time
    from cyclopts import App
    from evalflow import ConfigError
    from evalflow.cli.exits import dispatch
    from evalflow.cli.flags import Out

    app = App()

    @app.default
    def command(*, json: bool = False, out: Out):
        print("noise")
        {mischief}
        print("verdict", file=out)
        return 7

    sys.exit(dispatch(app, sys.argv[1:]))
"""


@pytest.fixture
def start(tmp_path):
    with Shell(tmp_path, PYTHONUNBUFFERED="") as shell:

        def started(mischief, *flags):
            shell.write("e.py", SCRIPT.format(mischief=mischief))
            return shell.start("python", "e.py", *flags)

        yield started


def ended(process: subprocess.Popen):
    stdout, stderr = process.communicate(timeout=60)
    assert "Traceback" not in stderr
    return process.returncode, stdout


@pytest.mark.parametrize(
    ("mischief", "printed"),
    [
        ("threading.Thread(target=time.sleep, args=[1e6]).start()", "noise\nverdict\n"),
        ("sys.stdout.close()", "noise\nverdict\n"),
        ("os.close(1)", "verdict\n"),
        ("sys.stdout.flush(); sys.stdout = None; sys.stderr.close()", "noise\nverdict\n"),
    ],
)
def test_the_result_is_printed_and_the_code_kept(start, mischief, printed):
    assert ended(start(mischief)) == (7, printed)


def test_json_is_alone_on_stdout_though_it_was_closed(start):
    assert ended(start("sys.stdout.close()", "--json")) == (7, "verdict\n")


def test_a_mistake_exits_2_though_stderr_was_closed(start):
    assert ended(start("sys.stderr.close(); raise ConfigError('no')"))[0] == 2


def test_a_reader_that_leaves_does_not_change_the_code(start):
    process = start("pass")
    process.stdout.close()
    assert process.wait(60) == 7
    process.stdout = None


def test_a_thread_that_soon_ends_is_waited_for_and_exit_hooks_run(start):
    mischief = "threading.Timer(0.5, print, ['sent']).start(); atexit.register(print, 'hook')"
    assert ended(start(mischief)) == (7, "noise\nverdict\nsent\nhook\n")
