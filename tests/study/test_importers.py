import json
from pathlib import Path

import pytest
from study.builders import PROVENANCE, answer, episode, passing, read, store_run, write

from kerneljudge.core.records import GpuState
from kerneljudge.store import runs
from kerneljudge.store.bench import insert_results
from kerneljudge.store.bench_records import Before, Result
from kerneljudge.store.database import open_store

NAMES = {1: ["1_Mm", "2_Relu", "3_Sum", "4_Max"], 2: ["1_Conv", "2_Norm"]}


def save(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def baseline(path="base.json", names=NAMES, hardware="H100"):
    timing = {"mean": 6.0, "hardware": hardware}
    save(path, {f"level{n}": {f"{name}.py": timing for name in own} for n, own in names.items()})


def run_folder(folder, level, times):
    """`times` has, by problem, each sample's milliseconds, or None if it failed."""
    facts = {"hardware": "H100", "correctness_issue": "Output mismatch"}
    results = {
        problem: [
            {"sample_id": n, "correctness": bool(ms), "runtime": ms or -1, "metadata": facts}
            for n, ms in enumerate(samples)
        ]
        for problem, samples in times.items()
    }
    save(f"{folder}/eval_results.json", results)
    save(f"{folder}/level_{level}_problem_1_sample_0_kernel.py", "")


def extracted(command, flags, out="o.csv"):
    result = command(f"extract --json --out {out} {flags}")
    assert result.status == 0, result.err
    summary = json.loads(result.out)
    return {one["name"]: one for one in summary["series"]}, " ".join(summary["cautions"])


def refusal(command, flags):
    result = command(f"extract --out o.csv {flags}")
    assert result.status == 2 and not Path("o.csv").exists()
    return result.err


def scores(command, flags=""):
    return json.loads(command(f"score --observations o.csv --json {flags}").out)["scores"]


def test_a_folder_of_runs_gives_one_setup_over_its_levels(command):
    baseline()
    run_folder("runs/gpt_l1", 1, {1: [2], 2: [None], 3: [6]})
    run_folder("runs/gpt_l2", 2, {2: [12]})
    save("runs/gpt_l1/generation_config.yaml", "model_name: gpt-5\nsubset: !!python/tuple [1, 2]")
    save("runs/logs/log.txt", "")
    series, said = extracted(command, "--kernelbench runs --kernelbench base.json")
    assert [series["gpt"][key] for key in ("solved", "served", "kernels")] == [3, 4, 6]
    assert "without eval_results.json: logs" in said and "Not checked" in said
    rows = {row["kernel"]: row for row in read(Path("o.csv")) if row["setup"] == "gpt"}
    assert {row["model"] for row in rows.values()} == {"gpt-5"}
    assert rows["level1/4_Max"]["status"] == "missing"
    assert rows["level1/2_Relu"]["note"] == "Output mismatch"
    # 3x and exactly 1x, of four problems: faster is strict, and the missing one counts.
    found = scores(command, "--kernels level1/.* --p 0 --p 1")["kernelbench"]
    assert found["fast_p"] == {"0": 0.5, "1": 0.25}
    series, _ = extracted(command, "--kernelbench runs --kernelbench base.json --attempted-only")
    assert series["gpt"]["kernels"] == 4
    series, _ = extracted(command, "--kernelbench 'Mine=runs/gpt*' --level 2")
    assert list(series) == ["Mine"] and series["Mine"]["served"] == 1


def test_two_runs_of_one_level_stay_apart(command):
    run_folder("runs/a/gpt_l1", 1, {1: [2]})
    run_folder("runs/b/gpt-level1", 1, {1: [3]})
    assert set(extracted(command, "--kernelbench runs")[0]) == {"gpt_l1", "gpt-level1"}


def test_a_sample_without_a_result_did_not_pass(command):
    baseline(names={1: NAMES[1][:2]})
    run_folder("run", 1, {1: [2, None], 2: [2]})
    extracted(command, "--kernelbench run --kernelbench base.json")
    assert scores(command, "--k 1 --k 2")["kernelbench"]["pass_at_k"] == {"1": 0.5, "2": 1}


def test_wrong_joins_are_refused(command):
    run_folder("runs/r", 1, {1: [2]})
    baseline()
    assert "shows level 1" in refusal(command, "--kernelbench runs/r/eval_results.json --level 2")
    assert "no eval_results.json of level 2" in refusal(command, "--kernelbench runs --level 2")
    baseline("old.json", {1: ["1_Product"]})
    assert "another version" in refusal(command, "--kernelbench base.json --kernelbench old.json")
    save("KernelBench/level1/1_Mm.py", "")
    assert "1_Product" in refusal(command, "--kernelbench runs --kernelbench old.json")
    run_folder("runs/r", 1, {7: [2]})
    assert "no problem 7" in refusal(command, "--kernelbench runs")
    assert "applies to --kernelbench" in refusal(command, "--attempted-only")


def test_another_machines_baseline_needs_a_flag_and_is_labelled_everywhere(command):
    run_folder("run", 1, {1: [6 / 16_998]})
    baseline(hardware="A100")
    flags = "--kernelbench run --kernelbench base.json"
    assert "--allow-other-machine" in refusal(command, flags)
    said = extracted(command, f"{flags} --allow-other-machine")[1]
    assert "baseline on A100" in said and "16,998x by run on level1/1_Mm" in said
    for line in ("score", "report --format markdown", "compare --pair baseline:run"):
        shown = " ".join(command(f"{line} --observations o.csv").out.split())
        assert "baseline on A100" in shown and "16,998x" in shown


def test_a_problem_pairs_with_itself_with_or_without_its_name(command):
    baseline()
    run_folder("a", 1, {1: [2], 2: [4]})
    run_folder("b", 1, {1: [1], 2: [2]})
    extracted(command, "--kernelbench a --kernelbench base.json", "a.csv")
    extracted(command, "--kernelbench a --kernelbench b", "b.csv")
    save("tag", "level1/1\nlevel1/2_Relu\n")
    shown = command("compare --observations a.csv --observations b.csv --pair a:b --tag-file tag")
    assert "0.500x" in shown.out and "both timed 2" in shown.out
    assert "both timed 2" in command("compare --observations b.csv --pair a:b --tag-file tag").out
    write(Path("c.csv"), [answer("c", "level1/1_Product", 1)])
    assert "different versions" in refusal(command, "a.csv b.csv c.csv")
    assert "two names" in extracted(command, "a.csv c.csv")[1]


@pytest.mark.parametrize("flag", ["is_correct", "correctness_score"])
def test_backendbenchs_older_layouts(command, flag):
    tests = [
        {"op_name": "mm.default", flag: 1, "benchmark_time": "2.0", "speedup": "4.0"},
        {"op_name": "abs.default", flag: 1, "absolute_error": "nan"},
        {"op_name": "abs.default", flag: 0, "benchmark_time": "", "speedup": ""},
    ]
    save("s/full_results.json", tests)
    assert "--backendbench-device" in extracted(command, "--backendbench s")[1]
    assert read(Path("o.csv"))[1]["candidate_ms"] == "2"
    found = scores(command)["backendbench"]
    assert (found["correctness"], found["speed"]["value"]) == (0.75, pytest.approx(2))


@pytest.mark.parametrize(("time", "flags"), [(2e-5, ""), (0.02, "--backendbench-device cpu")])
def test_backendbenchs_cpu_times_are_seconds(command, time, flags):
    times = {"reference_time_ms": time, "benchmark_time_ms": time / 2}
    save("f.json", [{"op_name": "mm.default", "successfully_ran": True, **times}])
    extracted(command, f"--backendbench s=f.json {flags}")
    assert float(read(Path("o.csv"))[0]["baseline_ms"]) == pytest.approx(1e3 * time)


def trace(solution, uuid, ms, when="2026-03-01T10:00:00"):
    evaluation = {
        "status": "PASSED" if ms else "INCORRECT_NUMERICAL",
        "timestamp": when,
        "environment": {"hardware": "B200"},
        "performance": ms and {"latency_ms": ms, "reference_latency_ms": 4},
    }
    named = {"definition": "gemm", "solution": solution, "workload": {"uuid": uuid}}
    return json.dumps(named | {"evaluation": evaluation})


def test_flashinfer_traces(command):
    lines = [trace("x", "1", 1), trace("x", "2", 4, "2026-03-02T10:00:00"), trace("x", "2", None)]
    lines += ["", trace("y", "1", 1), trace("y", "2", None), trace("z", "1", 1)]
    save("set/traces/gemm.jsonl", "\n".join(lines))
    save("set/workloads/gemm.jsonl", '{"definition": "gemm", "workload": {"uuid": "1"}}')
    for name, author in (("x", "gpt"), ("y", "claude")):
        solution = {"name": name, "definition": "gemm", "author": author}
        save(f"set/solutions/{name}.json", solution | {"spec": {"language": "cuda"}})
    assert "Workloads alone" in refusal(command, "--flashinfer set/workloads/gemm.jsonl")
    series, said = extracted(command, "--flashinfer set")
    assert series["gpt-cuda"]["geomean"] == pytest.approx(2) and "z (1 of 2)" in said
    assert scores(command, "--setups claude.*")["backendbench"]["correctness"] == 0.5


def test_bench_runs_become_columns(command):
    def result(module, seconds, **more):
        labels = {"n": "8", "module": module}
        return Result("time_det", {}, labels, "wall_time", "ok", "s", seconds, **more)

    paired = [result("numpy", 2e-3), result("scipy", 1e-3, versus="module=numpy")]
    with open_store(Path("s.db"), create=True) as store:
        for results in (paired, [result("numpy", 1e-3, before=Before(3e-3, None, None))]):
            insert_results(store, runs.start_run(store, "bench", {}, PROVENANCE), results)
            store.commit()
    extracted(command, "s.db")
    assert [(row["setup"], row["kernel"], row["candidate_ms"]) for row in read(Path("o.csv"))] == [
        ("bench-1/numpy", "time_det(n=8)", "2"),
        ("bench-1/scipy", "time_det(n=8)", "1"),
        ("bench-2", "time_det(n=8, module=numpy)", "1"),
        ("bench-2/before", "time_det(n=8, module=numpy)", "3"),
    ]
    flags = "--canon-db s.db --canon-run la=1 --pair la/numpy:la/scipy"
    assert "0.500x" in command(f"compare {flags}").out


def test_a_cuda_runs_machine_is_never_its_cpu(command):
    gpu = [GpuState("H100", None, None, None, [])]
    store_run(Path("s.db"), [passing("k", 2, gpu=gpu)], candidate="a", device="cuda")
    store_run(Path("s.db"), [passing("k", 2)], candidate="b", device="cuda:1")
    extracted(command, "s.db")
    machines = [row["machine"] for row in read(Path("o.csv"))]
    assert machines == ["H100", "an unrecorded cuda device"]


def test_a_table_from_before_the_remarks_merges_with_its_store(command):
    store_run(Path("s.db"), [passing("k", 2)])
    extracted(command, "s.db")
    (row,) = read(Path("o.csv"))
    write(Path("old.csv"), [{key: row[key] for key in row if not key.startswith("tests_")}])
    extracted(command, "old.csv s.db")
    assert read(Path("o.csv")) == [row]


def test_what_cannot_be_seen_splits_no_model_and_zero_tokens_are_said(command):
    rows = "model,kernel,status,candidate_ms,tokens_total\n"
    rows += (
        "GPT 5,a,solved,1,0\nGPT\xa05,b,solved,1,7\n\u200bGPT 5,c,solved,1,7\ngpt 5,a,failed,,7\n"
    )
    Path("in.csv").write_text(rows, encoding="utf-8")
    series, said = extracted(command, "--csv in.csv")
    assert (series["GPT 5"]["solved"], series["gpt 5"]["kernels"]) == (3, 3)
    assert "0 tokens: 1, first row 2" in said and "differ only in case" in said
    write(Path("t.csv"), [answer("s", "k", 1), episode("s", "k", 0)])
    assert "record 0 tokens" in extracted(command, "t.csv")[1]
