import subprocess
import sys
from zipfile import ZipFile

from tests.support.data import ROOT


def test_the_wheel_holds_the_package_alone_and_starts_a_user_off(shell):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", shell.folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with ZipFile(next(shell.folder.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(shell.folder / "site")
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"evalflow"}
    assert "evalflow/py.typed" in names

    shell.env["PYTHONPATH"] = str(shell.folder / "site")
    assert "/site/" in shell.run("python", "-c", "import evalflow; print(evalflow.__file__)").stdout
    printed = shell.run("evalflow", "init").stdout.splitlines()[-1]
    assert shell.run(*printed.split()).returncode == 0
    assert list(shell.folder.glob("evals/results/*/report.html"))
