import json
import os
import signal
from collections import Counter

from tests.support.replay_server import ShoutingModel
from tests.support.shell import eventually

EVALUATION = """
    import os, time
    from pathlib import Path
    import distributed  # before Prefect, so that Dask sets up its own logging
    from evalflow import Evaluation, OverlapJudge, Reply, faithfulness, matches

    def note(*words):
        with open("calls", "a") as calls:
            print(*words, os.getpid(), file=calls)

    def subject(number):
        note("start", number)
        while number >= 20 and Path("hold").exists():
            time.sleep(0.05)
        note("end", number)
        return Reply(f"The shop sells {number} hats.", context=["The shop sells 7 hats."])

    evaluation = Evaluation(
        Path.cwd().name,
        [{"input": n, "expected_output": f"The shop sells {n - n % 2} hats."} for n in range(30)],
        subject=subject,
        scorers={"matches": matches(), "grounded": faithfulness()},
        judge=OverlapJudge(),
        concurrency=3,
    )
"""


def test_shards_give_the_local_experiment_though_a_worker_is_killed(shell, api):
    shell.write("e.py", EVALUATION)
    calls = shell.folder / "calls"
    local = shell.json("evalflow", "run", "e.py", "--results-dir", "local")
    calls.write_text("")
    (shell.folder / "hold").touch()
    process = shell.start("evalflow", "run", "e.py", "--dask", "2", "--json-out", "r.json")

    def held():
        assert process.poll() is None, process.communicate()
        lines = [line.split() for line in calls.read_text().splitlines()]
        waiting = [int(pid) for event, n, pid in lines if event == "start" and int(n) >= 20]
        return len(lines) >= 2 * 20 + 3 and waiting

    waiting = eventually(held, 240)
    assert sorted(Counter(waiting).values()) == [1, 2]  # 3 in flight, over two processes
    os.kill(waiting[0], signal.SIGKILL)
    (shell.folder / "hold").unlink()
    done = shell.finish(process)
    assert (done.returncode, done.stderr) == (1, "")
    report = json.loads((shell.folder / "r.json").read_text())
    assert report["experiment"] == local["experiment"]
    ended = Counter(line.split()[1] for line in calls.read_text().splitlines() if "end" in line)
    assert ended == Counter(map(str, range(30)))
    (shards,) = api.subflows(report["flow_run_id"])
    runs = api.subflows(shards["id"])
    assert Counter(each["state_type"] for each in runs) == {"COMPLETED": 2, "CRASHED": 1}
    for each in runs:
        (judge,) = api.subflows(each["id"])
        assert (judge["name"][-8:], judge["state_type"]) == ("grounded", each["state_type"])


CRASHING = """
    from pathlib import Path
    from evalflow import Evaluation

    def subject(number):
        with open("calls", "a") as calls:
            print(number, file=calls)
        if number == 0 or (number < 4 and Path("down").exists()):
            raise KeyError(number)
        return number

    data = [{"input": n, "expected_output": n} for n in range(8)]
    evaluation = Evaluation(Path.cwd().name, data, subject=subject)
"""


def test_a_crash_in_one_shard_keeps_those_of_the_others_counted(shell):
    shell.write("e.py", CRASHING)
    (shell.folder / "down").touch()
    shell.json("evalflow", "run", "e.py")
    (shell.folder / "down").unlink()
    report = shell.json("evalflow", "run", "e.py", "--resume", "--dask", "2")
    assert report["scorers"]["matches"]["error"] == 4

    shell.write("e.py", CRASHING.replace("number == 0 or ", ""))
    assert "has been edited" in shell.json("evalflow", "run", "e.py", "--resume")["error"]
    report = shell.json("evalflow", "run", "e.py", "--resume", "--same-subject")
    assert report["scorers"]["matches"]["error"] == 4
    assert Counter((shell.folder / "calls").read_text().split()) == Counter("012301234567")


def test_shards_run_the_failures_and_replay_what_the_driver_recorded(shell):
    code = """
        import os, httpx
        from evalflow import Evaluation

        def subject(word):
            body = {"model": "small", "messages": [{"content": word}]}
            return httpx.post(os.environ["MODEL"], json=body).json()["content"][0]["text"]

        cases = [{"name": word, "input": word, "expected_output": "A"} for word in "abcd"]
        evaluation = Evaluation(os.path.basename(os.getcwd()), cases, subject=subject)
    """
    shell.write("e.py", code)
    with ShoutingModel() as model:
        shell.env["MODEL"] = f"{model.url}/v1/messages"
        shell.json("evalflow", "run", "e.py", "--replay")
        flags = "--failed", "--limit", "2", "--replay", "only", "--dask", "1"
        report = shell.json("evalflow", "run", "e.py", *flags)
    assert (report["replay"]["reused"], model.take()) == (2, list("abcd"))
    assert (report["rerun"]["failing"], report["rerun"]["left"]) == (["b", "c"], ["d"])
