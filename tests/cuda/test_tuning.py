"""Triton's real autotuner, around a stand-in for what it launches."""

from types import SimpleNamespace

import pytest

from kerneljudge.worker.tuning import Tuning

triton = pytest.importorskip("triton")


@pytest.mark.parametrize(
    ("brief", "to_disk", "milliseconds"), [(True, False, 2), (False, False, 125), (True, True, 125)]
)
def test_each_trial_is_reported_once_and_may_be_brief(monkeypatch, brief, to_disk, milliseconds):
    spent, reports = [], []

    def do_bench(call, warmup=25, rep=100, quantiles=None):
        call()
        spent.append(warmup + rep)
        return [1.0] * 3

    def launch(*args, **kwargs):
        triton.JITFunction._do_compile(None)

    monkeypatch.setattr(triton.testing, "do_bench", do_bench)
    monkeypatch.setattr(triton.JITFunction, "_do_compile", lambda self: None)
    configs = [triton.Config({"BLOCK": n}) for n in (16, 32, 64)]
    kernel = SimpleNamespace(fn=launch, arg_names=["n", "BLOCK"], run=launch)
    tuner = triton.autotune(configs, key=["n"], do_bench=do_bench)(kernel)
    tuner.cache_results = to_disk
    tuner.check_disk_cache = lambda key, configs, benchmark: benchmark()
    tuning = Tuning(reports.append)
    tuning.brief = brief
    with tuning.install():
        tuner.run(100)
    assert spent == [milliseconds] * 3
    assert len(reports) == 4  # and the chosen one's launch, which compiles here
    assert tuner.do_bench is do_bench
