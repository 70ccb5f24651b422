"""Kill a run at random moments, resume it, and compare with an unbroken run.

    python benchmarks/guards_kills.py [KILLS]

Each kill lands at a random moment of a run or of a resumption. When the resumptions have
completed a run, its verdicts are compared and another run begins in a new store.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from judge.scenario import FLAGS, left_behind, query, start, verdicts, write_kernels


def finished(store):
    if not store.exists() or not query(store, "SELECT 1 FROM sqlite_master WHERE name = 'tasks'"):
        return set()
    assert query(store, "PRAGMA integrity_check") == [("ok",)]
    return set(query(store, "SELECT record FROM tasks"))


def main(folder, wanted):
    words = ("run", write_kernels(folder / "kernels", "time.sleep(1)"), *FLAGS, "--resume")
    began = time.monotonic()
    unbroken = verdicts(start(folder, *words, "--store", "unbroken.db").communicate()[0])
    seconds, kills, runs = time.monotonic() - began, 0, 0
    while kills < wanted:
        store, kept = folder / f"{runs}.db", set()
        while True:
            run = start(folder, *words, "--store", store, "--jobs", random.choice((1, 2)))
            moment = random.uniform(0, seconds) if kills < wanted else None
            try:
                output, _ = run.communicate(timeout=moment)
                break
            except subprocess.TimeoutExpired:
                random.choice((os.kill, os.killpg))(run.pid, signal.SIGKILL)
                run.communicate()
            kills += 1
            assert left_behind(folder) == []
            before, kept = kept, finished(store)
            assert before <= kept
            print(f"kill {kills} at {moment:.2f} s: {len(kept)} of {len(unbroken)} tasks kept")
        assert verdicts(output) == unbroken and kept <= finished(store)
        runs += 1
    print(f"{kills} kills in {runs} runs: same verdicts, stores intact, no process left behind")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 20)
