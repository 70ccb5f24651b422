import socket

import psutil
import pytest

from kerneljudge import Judge
from kerneljudge.errors import InputError
from kerneljudge.judge.executors import cluster

from .scenario import FLAGS, MARK, VERDICTS, left_behind, start, verdicts, write_kernels

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")


def test_a_cluster_gives_the_local_verdicts_though_a_worker_is_killed(tmp_path):
    """`VERDICTS` are those of a local run, as test_interruptions shows."""
    kernels = write_kernels(tmp_path / "kernels", "time.sleep(0.5)")
    local = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
        env={MARK: str(tmp_path)},
    )
    with (
        local,
        start(tmp_path, "run", kernels, *FLAGS, "--cluster", local.scheduler_address) as run,
    ):
        assert any(line.startswith("[2/") for line in run.stderr)
        victim = next(iter(local.workers.values()))
        assert local.scheduler.workers[victim.worker_address].processing
        psutil.Process(victim.pid).kill()
        output, _ = run.communicate()
        with Judge(cluster=local.scheduler_address, suite="opinfo") as judge:
            sources = [f"relu_kernel_impl = lambda x: x.clamp({end}=0)" for end in ("min", "max")]
            assert [grade.reward for grade in judge.grade_batch("relu", sources)] == [1, 0]
    assert verdicts(output) == VERDICTS
    assert left_behind(tmp_path) == []


def test_an_address_without_a_scheduler_is_bad_input(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and never listens
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(InputError, match="no scheduler answers"), cluster.connected(address):
            pass
