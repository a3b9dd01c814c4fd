"""Whole bisections with no server: of subjects, and of the commits of real repositories."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from evalflow import Bisection, ConfigError, Reply, Transient, Usage
from evalflow.core.git import current_commit, git
from evalflow.run.loader import load_evaluation
from evalflow.studies.bisect.candidates import commits_to_bisect, plan_probes, plan_subjects
from evalflow.studies.bisect.probes import Probes
from evalflow.studies.bisect.repository import Repository, Worktrees
from tests.support.data import ROOT

CASES = [{"name": word, "input": word, "expected_output": word} for word in "abcd"]


def right(word):
    return word


def wrong(word):
    return "no" if word == "b" else word


def crashes(word):
    raise KeyError(word)


def outage(word):
    raise Transient("the API is down")


def versions(*subjects):
    return {f"v{at}": subject for at, subject in enumerate(subjects)}


@pytest.fixture
def bisect(evaluate, runner):
    def run(*subjects, max_calls=None, scorers=None, **given):
        evaluation = evaluate(CASES, retries=0, scorers=scorers)
        candidates = plan_subjects(evaluation, versions(*subjects), given)
        return runner.execute_study(Probes(candidates, max_calls))

    return run


def test_the_culprit_is_named_with_a_case_before_and_after(bisect, runner, tmp_path):
    found = bisect(right, right, right, wrong, wrong)
    assert (found.culprit, found.suspects, found.exit_code) == ("v3", ["v3"], 0)
    assert found.calls == sum(name == "Answered" for _, name in runner.tasks.endings)
    [broke] = found.breaks
    assert (broke.cases, broke.example.before.output) == (["b"], "b")
    assert 'output "no"' in found.text()
    assert "output" not in found.markdown().replace(found.folder, "")
    assert Bisection.model_validate_json(Path(found.folder, "bisection.json").read_text()) == found
    assert runner.history.stored == []
    assert [each.name for each in (tmp_path / "results").iterdir()] == ["bisections"]


def test_a_crash_is_evidence(bisect):
    assert bisect(right, crashes, crashes).culprit == "v1"


def test_a_crash_that_the_bad_end_lacks_is_not_blamed(bisect):
    found = bisect(right, right, right, crashes, right, right, wrong)
    assert found.culprit == "v6"
    assert "KeyError" in found.candidates[3].passed_over


def test_a_candidate_with_only_transient_errors_stays_a_suspect(bisect):
    found = bisect(right, outage, wrong)
    assert (found.culprit, found.suspects, found.exit_code) == (None, ["v1", "v2"], 3)
    assert "the API is down" in found.candidates[1].passed_over


def test_a_scorers_errors_blame_nothing_and_clear_nothing(bisect):
    found = bisect(
        right, wrong, scorers={"s": lambda a: {"a": 1, "b": 1, "c": 1, "d": 1}[a.output]}
    )
    assert (found.culprit, found.suspects) == (None, [])
    assert "errors hid" in found.conclusion


def test_ends_that_do_not_differ_blame_nothing(bisect):
    found = bisect(right, wrong, right)
    assert (found.culprit, found.suspects, found.probability, found.exit_code) == (None, [], 0, 3)
    assert "do not differ" in found.conclusion


def test_the_budget_and_the_limit_on_calls_cover_the_whole_search(bisect):
    def paid(subject):
        return lambda word: Reply(subject(word), usage=Usage(cost=1))

    subjects = [right] * 20 + [wrong] * 20
    for budget in (4, 7):  # spent by the last call of a probe, and within one
        found = bisect(*map(paid, subjects), budget=budget, concurrency=1)
        assert (found.calls, found.cost, found.culprit) == (budget, budget, None)
        assert found.stopped == f"the budget of ${budget} is spent"
    found = bisect(*subjects, max_calls=31)
    assert (found.culprit, found.ends_differ, found.calls <= 31) == (None, True, True)
    assert "v20" in found.suspects
    assert "v39" not in found.suspects


@pytest.mark.parametrize("candidates", [[right, wrong], {"only": right}, {"a": right, "b": None}])
def test_bad_candidates_are_refused(evaluate, candidates):
    with pytest.raises(ConfigError, match="candidate"):
        plan_subjects(evaluate(CASES), candidates, {})


def test_a_stored_bisection_opens():
    stored = (ROOT / "tests/fixtures/bisection-1.json").read_text()
    found = Bisection.model_validate_json(stored)
    assert json.loads(found.to_json()) == json.loads(stored)
    assert found.breaks[0].commit.title in found.text()


EVALUATION = """
from evalflow import Evaluation
from shop_agent import answer

cases = [{"name": word, "input": word, "expected_output": word} for word in %r]
evaluation = Evaluation("shop", cases, subject=answer, allow="any", concurrency=1)
"""
AGENT = """
from pathlib import Path

def answer(word):
    from shop_agent.words import BROKEN
    Path("log").write_text(Path(".env").read_text())
    return "?" if word in BROKEN else word
"""


class Repo:
    def __init__(self, root):
        self.root = root
        self.git("init", "-b", "main")

    def git(self, *words):
        return git(self.root, "-c", "user.name=Ada", "-c", "user.email=a@example.com", *words)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files=None, title="A change"):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", title)
        return self.git("rev-parse", "HEAD").strip()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    (root := tmp_path / "repo").mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield Repo(root)
    for name in ("shop_agent", "shop_agent.words", "shop_eval"):
        sys.modules.pop(name, None)


def commits(good, bad=None, **given):
    target = "evals/shop_eval.py"
    plan = plan_probes(load_evaluation(target), given)
    return commits_to_bisect(plan, target, target, good, bad)


def shop(repo):
    """Its package is in src/, as an editable install would put it on the path."""
    sys.path.append(str(repo.root / "src"))
    files = {"src/shop_agent/__init__.py": AGENT, "src/shop_agent/words.py": "BROKEN = ''"}
    ignored = {".gitignore": ".env\nlog\n__pycache__\nevals/results\n", ".env": "key"}
    return repo.commit(files | ignored | {"evals/shop_eval.py": EVALUATION % "a"})


@pytest.mark.slow
def test_each_commit_runs_its_own_code_on_todays_cases(repo, runner):
    good = shop(repo)
    unusable = repo.commit({"src/shop_agent/__init__.py": "def answer(:"})
    repo.commit({"src/shop_agent/__init__.py": AGENT})
    broke = {"src/shop_agent/words.py": "BROKEN = 'bc'", "evals/shop_eval.py": EVALUATION % "abc"}
    culprit = repo.commit(broke, "Tidy the words")
    before = repo.git("status", "--porcelain", "--ignored", "log"), repo.git("worktree", "list")
    with closing(commits(good)[0]) as candidates:
        found = runner.execute_study(Probes(candidates, None))
    assert (found.culprit, found.breaks[0].cases) == (culprit, ["b", "c"])
    commit = found.breaks[0].commit
    assert (commit.title, commit.files) == ("Tidy the words", sorted(broke))
    [(name, why)] = [(x.name, x.passed_over) for x in found.candidates if x.passed_over]
    assert (name, "SyntaxError" in why) == (unusable, True)
    after = repo.git("status", "--porcelain", "--ignored", "log"), repo.git("worktree", "list")
    assert after == before
    assert not list(repo.root.parent.glob("evalflow-bisect-*"))


@pytest.mark.slow
def test_an_editable_finder_is_redirected_and_todays_code_is_no_fallback(tmp_path):
    for name, text in {
        "now/lib/agent/__init__.py": "",
        "now/lib/agent/part.py": "WHEN = 'now'",
        "now/lib/agent/added.py": "",
        "now/lib/extra/new.py": "",
        "then/lib/agent/__init__.py": "",
        "then/lib/agent/part.py": "WHEN = 'then'",
        "now/untracked.py": "from evalflow import Evaluation\nfrom renamed.part import WHEN\n"
        "evaluation = Evaluation('e', [], subject=lambda _: WHEN)",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    script = """if 1:
        import sys
        from importlib.util import spec_from_file_location
        from pathlib import Path
        from evalflow.studies.bisect.imports import Redirect

        now = Path.cwd()
        class Editable:
            def find_spec(name, *_):
                if name == "renamed":
                    return spec_from_file_location(name, now / "lib/agent/__init__.py")
        sys.meta_path.append(Editable)
        import renamed.part
        print(Redirect(now, now.with_name("then")).load("untracked.py")[0].source(0))
        sys.path.append(str(now / "lib/extra"))
        for name in ("renamed.added", "new"):
            try:
                __import__(name)
            except ModuleNotFoundError:
                print("no", name)
    """
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path / "now",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout == "then\nno renamed.added\nno new\n", done.stderr


def test_a_red_report_gives_the_range_and_the_command(repo, runner):
    good = shop(repo)
    evaluation = load_evaluation("evals/shop_eval.py")
    green = runner(evaluation, save="evals/results/base.json")
    assert (green.commit.id, green.commit.clean, green.bisect_command) == (good, True, None)
    assert runner.history.runs[0].commit == green.commit
    bad = repo.commit()
    sys.modules["shop_agent.words"].BROKEN = "a"
    red = runner(evaluation, compare="evals/results/base.json")
    assert f"{good[:10]}..{bad[:10]}" in red.markdown()
    assert red.bisect_command.endswith(
        f"bisect evals/shop_eval.py --good {good[:10]} --bad {bad[:10]}"
    )
    repo.commit()
    candidates, dropped = commits(good)
    assert (candidates.names, dropped) == ([good, bad], ["a"])
    repo.write({"src/shop_agent/words.py": ""})
    assert not runner(evaluation).commit.clean


def test_a_run_starts_no_monitor_and_waits_once_for_a_slow_git(repo, runner, monkeypatch):
    head, log = shop(repo), repo.root.parent / "log"
    repo.git("config", "core.fsmonitor", f"echo monitor >> {log}; false")
    assert (current_commit(None).clean, log.exists()) == (True, False)
    repo.git("config", "filter.slow.clean", f"echo filter >> {log}; sleep 5")
    repo.write({".git/info/attributes": ".gitignore filter=slow"})
    os.utime(".gitignore", (0, 0))
    monkeypatch.setattr("evalflow.core.git._PATIENCE", 1)
    assert current_commit(None).model_dump() == {"id": head, "clean": None}
    assert current_commit(None).clean is None
    assert log.read_text() == "filter\n"
    assert "git was too slow" in runner(load_evaluation("evals/shop_eval.py")).markdown()


def test_a_baseline_file_gets_a_new_commit_only_with_new_outcomes(repo, runner):
    first, file = shop(repo), Path("evals/results/base.json")
    evaluation = load_evaluation("evals/shop_eval.py")

    def saved():
        runner(evaluation, save=file)
        return json.loads(file.read_text())["commit"]["id"]

    assert saved() == first
    second = repo.commit()
    assert saved() == first
    evaluation.data = [*evaluation.data, {"input": "z", "expected_output": "z"}]
    assert saved() == second


def test_what_cannot_be_bisected_is_refused_before_any_call(repo, tmp_path, monkeypatch):
    first, second = shop(repo), repo.commit()
    for good, bad, message in [
        ("--output=x", None, "The good end, '--output=x', is no commit"),
        (first, "nowhere", "The bad end, 'nowhere', is no commit"),
        (second, first, "is no ancestor"),
        (second, second, "Both ends are commit"),
    ]:
        with pytest.raises(ConfigError, match=message):
            commits(good, bad)
    repo.git("clone", "--depth=1", repo.root.as_uri(), str(tmp_path / "shallow"))
    with pytest.raises(ConfigError, match="shallow clone"):
        Repository(tmp_path / "shallow").resolve(first, "good")
    repo.write({"src/shop_agent/words.py": ""})
    with pytest.raises(ConfigError, match=r"uncommitted changes to .*words\.py"):
        commits(first)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="needs a git repository"):
        Repository.around(None)


def test_a_merge_is_one_change(repo):
    base = repo.commit({"a": ""})
    repo.git("checkout", "-b", "side")
    side = repo.commit({"b": ""})
    repo.git("checkout", "main")
    main = repo.commit({"c": ""})
    repo.git("merge", "side", "-m", "Merge")
    repository = Repository(repo.root)
    merge = repository.resolve("HEAD", "bad")
    assert repository.between(base, merge) == [base, main, merge]
    assert repository.between(side, merge) == [side, merge]
    assert repository.details(merge, main).files == ["b"]


def test_a_copy_in_site_packages_is_named(repo, tmp_path):
    good = shop(repo)
    repo.commit({"src/shop_agent/words.py": "BROKEN = 'a'"})
    assert Repository(repo.root).installed_copies(good, "HEAD") == []
    shutil.copytree(repo.root / "src", tmp_path / "site-packages")
    sys.path[-1] = str(tmp_path / "site-packages")
    assert "the same installed copy of shop_agent" in commits(good)[0].if_alike


def test_only_the_worktrees_of_a_dead_search_are_cleared(repo, tmp_path):
    commit = repo.commit({"a": ""})
    repo.git("worktree", "add", "--detach", str(tmp_path / "own"))
    dead, alive, following = (Worktrees(repo.root, tmp_path) for _ in range(3))
    paths = [dead.add(commit), alive.add(commit), tmp_path / "own"]
    dead._lock.release()  # as the system does after kill -9
    following.add(commit)
    assert [path.exists() for path in paths] == [False, True, True]
    assert len(repo.git("worktree", "list").splitlines()) == 4
