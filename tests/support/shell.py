"""Running evalflow in processes of its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

BIN = Path(sys.executable).parent


def eventually(check, seconds=90):
    """The first true value that `check` returns."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Shell:
    def __init__(self, folder, **variables):
        self.folder = folder
        self.env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def start(self, *words, cwd=None, output=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [str(word) for word in words],
            cwd=cwd or self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
            # A test run in the background has SIGINT ignored, which its children would inherit.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._started.append(process)
        return process

    def finish(self, process, seconds=150):
        stdout, stderr = process.communicate(timeout=seconds)
        self._started.remove(process)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run(self, *words, **options):
        return self.finish(self.start(*words, **options))

    def json(self, *words, **options):
        """The report of a command run with --json, which must agree with its exit code."""
        done = self.run(*words, "--json", **options)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        assert report["exit_code"] == done.returncode, done.stderr
        return report
