"""Twelve evaluations as one suite, against twelve commands. Each command starts its own server.

    python -m benchmarks.suite

One of them is red, and one cannot be imported.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.rig import environment, timed

EVALUATION = """
from evalflow import Evaluation

cases = [{{"input": f"order {{n}}", "expected_output": f"ORDER {{n}}"}} for n in range(20)]
evaluation = Evaluation("{name}", cases, subject=lambda text: {answer})
"""


def write_evaluations(folder: Path) -> dict[Path, int]:
    """Returns each file's exit code."""
    folder.mkdir()
    codes = {folder / f"task_{number:02}.py": 0 for number in range(1, 13)}
    red, broken = list(codes)[-2:]
    for file in codes:
        answer = "text.upper().replace('7', '1')" if file == red else "text.upper()"
        file.write_text(EVALUATION.format(name=file.stem, answer=answer))
    broken.write_text("import no_such_module\n")
    return codes | {red: 1, broken: 2}


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        codes, env = write_evaluations(folder / "evals"), environment(folder / "home")
        run: list[object] = [sys.executable, "-m", "evalflow", "run"]
        timed([*run, next(iter(codes))], env, folder)  # makes Prefect's database
        suite = timed([*run, "evals/"], env, folder, exit_code=1)
        apart = [timed([*run, file], env, folder, code) for file, code in codes.items()]
    for measure in ("wall", "cpu"):
        one, twelve = getattr(suite, measure), sum(getattr(each, measure) for each in apart)
        print(f"{measure}: {one:.1f} s against {twelve:.1f} s, or {one / twelve:.2f} times")


if __name__ == "__main__":
    main()
