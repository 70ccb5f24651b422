import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from study.builders import answer, canon, passing, read, setup_rows, store_run, study_of, write

from kerneljudge.errors import InputError
from kerneljudge.study.compare import Options, compare
from kerneljudge.study.efficacy import Measure, SpeedupOver, effects
from kerneljudge.study.pairs import treatment_pairs


def series(name, times, row=answer, **more):
    return [row(name, f"k{n}", ms, **more) for n, ms in enumerate(times)]


def compared(folder, rows, pair="a:b", **options):
    table = write(folder / "o.csv", rows)
    return compare(Options(pair=(pair,), observations=(table,), **options))[0]


def test_wins_ties_losses_regret_and_failures(tmp_path):
    rows = series("a", [2, 1, 1, None, 1]) + series("b", [1, 1.005, 4, 1, None])
    found = compared(tmp_path, rows, out=tmp_path / "c")
    assert (found.wins, found.ties, found.losses) == (1, 1, 1)
    assert (found.a_failed, found.b_failed) == (["k3"], ["k4"])
    assert found.ratio.value == pytest.approx(2.01 ** (1 / 3)) and found.ratio.low is None
    assert (found.regret.median, found.regret.max, found.regret.hit_rate) == (1.005, 4, 2 / 3)
    (row,) = read(tmp_path / "c.csv")
    assert list(row.values())[:4] == ["a:b", "1", "1", "1"] and row["low"] == ""
    outcomes = [row["outcome"] for row in read(tmp_path / "c-kernels.csv")]
    assert outcomes == ["win", "tie", "loss", "a failed", "b failed"]


def test_the_band_is_the_wider_range_unless_given(tmp_path):
    rows = [canon("a", "k", ms, slot=n) for n, ms in enumerate((0.9, 1, 1.1))] + [
        canon("b", "k", 1.15)
    ]
    assert compared(tmp_path, rows).ties == 1
    assert compared(tmp_path, rows, band="5%").losses == 1
    assert compared(tmp_path, rows, band="0.15").ties == 1


def test_best_is_the_fastest_on_each_kernel(tmp_path):
    rows = series("a", [1, 8]) + series("c", [4, 2], canon) + series("b", [2, 4])
    assert compared(tmp_path, rows, "best:b", best_of=("a,c",)).ratio.value == pytest.approx(2)


def test_a_mix_of_own_baselines_is_said(command, tmp_path):
    write(tmp_path / "o.csv", [answer("a", "k0", 1), answer("a", "k1", 1, baseline="compiled")])
    shown = command("compare --observations o.csv --pair a:baseline").out
    assert "10.0x" in shown and "mix of compiled and torch" in shown


def test_a_tag_fixes_the_kernels(tmp_path):
    (tmp_path / "tag").write_text("k1\nk9\n")
    found = compared(tmp_path, series("a", [1, 1]) + series("b", [9, 2]), tag_file=tmp_path / "tag")
    assert (found.ratio.value, found.kernels, found.unmeasured) == (2, 2, ["k9"])


@pytest.mark.parametrize(
    ("b", "message"),
    [
        ([answer("b", "k0", 1, machine="B200")], "different machines"),
        ([answer("b", "k0", 1, preset="large")], "different presets"),
        ([answer("b", "k0", 1, slot=n) for n in (0, 1)], "unequal slot counts"),
        ([answer("b", "elsewhere", 1)], "no timed kernel in common"),
        ([answer("bb", "k0", 1)], "Did you mean bb"),
    ],
)
def test_what_is_not_a_pair_is_refused(tmp_path, b, message):
    with pytest.raises(InputError, match=message):
        compared(tmp_path, series("a", [1], machine="H100", preset="small") + b)


def test_canon_columns_from_a_store_and_pairs_files(command, tmp_path):
    store_run(tmp_path / "s.db", [passing("k0", 4, baseline=4e-3)], candidate="compile")
    write(tmp_path / "o.csv", series("a", [3]) + series("b", [3]))
    flags = "--canon-db s.db --canon-run inductor=1 --pair inductor:a"
    assert "3.00x" in command(f"compare --observations o.csv {flags}").out
    command("compare --observations o.csv --pair a:b --write-pairs p.csv")
    assert read(tmp_path / "p.csv") == [{"control": "a", "treated": "b"}]
    assert "overwritten" in command("compare --observations o.csv --pair a:b --out o").err


def effect_of(folder, rows, over=SpeedupOver.SOLVED):
    study = study_of(folder, rows)
    pairs = treatment_pairs(list(study.series.values()), "hints")
    return effects(study, pairs, study.kernels(None, pairs[0]), over)[0]


def test_speedup_is_over_kernels_both_solved_and_cost_over_all(tmp_path):
    rows = setup_rows("m", [10, 1, None], [10, 20, 30])
    rows += setup_rows("m", [5, None, None], [20, 20, 80], "hints")
    found = effect_of(tmp_path, rows)
    speed, solved, cost = (found.changes[measure].estimate for measure in Measure)
    assert (found.control.speedup.value, speed.value) == pytest.approx((1, 2))
    assert (found.treated.cost.value, cost.value) == (40, 2)
    assert solved.value == pytest.approx(-1 / 3)
    served = effect_of(tmp_path, rows, SpeedupOver.SERVED)
    assert served.changes[Measure.SPEEDUP].estimate.value == pytest.approx(0.2 ** (1 / 3))


def test_a_panels_tests_are_corrected_together(tmp_path):
    rows = setup_rows("m", [10] * 6, [5] * 6) + setup_rows("m", range(1, 7), [4, 6] * 3, "hints")
    speed = effect_of(tmp_path, rows).changes[Measure.SPEEDUP]
    assert (speed.p, speed.q, speed.significant) == (2 / 64, 4 / 64, False)


_TIMES = st.lists(st.none() | st.floats(0.01, 100), min_size=7, max_size=7)


@pytest.mark.slow
@settings(max_examples=8)
@given(_TIMES, _TIMES, st.randoms(use_true_random=True))
def test_row_order_changes_no_number(first, second, rng):
    rows = []
    for slot, times in enumerate(([1, *first], [2, *second], [3, *first[::-1]])):
        tokens = [rng.randrange(1, 999) for _ in times]
        rows += setup_rows("m", times, tokens, slot=slot)
        rows += setup_rows("m", [1, *times[:-1]], tokens[::-1], "hints", slot=slot)
    rows += [row | {"attempt": 2, "candidate_ms": 7, "status": "solved"} for row in rows[:3]]

    def numbers(rows):
        with tempfile.TemporaryDirectory() as name:
            effect = effect_of(Path(name), rows)
            levels = [(one.speedup, one.cost) for one in (effect.control, effect.treated)]
            return (
                compared(Path(name), rows, "x-m-cuda:x-m-cuda-hints"),
                effect.changes,
                levels,
            )

    assert numbers(rng.sample(rows, len(rows))) == numbers(rows)


@pytest.mark.parametrize(("level", "known"), [(1, 1.1714), (2, 1.3639), (3, 1.2564)])
def test_known_answer_of_kernelbench_timings(command, real_data, level, known):
    stem = shlex.quote(str(real_data / "kernelbench-timings/H100_Modal/baseline_time_torch"))
    files = f"--kernelbench eager={stem}.json --kernelbench c={stem}_compile_inductor_default.json"
    command(f"extract {files} --level {level} --out o.csv")
    command("compare --observations o.csv --pair c:eager --out c")
    assert round(float(read(Path("c.csv"))[0]["geomean"]), 4) == known


def test_known_answer_of_llm_results(command, real_data):
    maps = "setup={model}-{gpu} kernel={level}/{problem} status=correct attempt=run_dir"
    maps += " baseline_ms=ref_ms candidate_ms=sol_ms tokens_total=total_tokens machine=gpu"
    source = shlex.quote(str(real_data / "llm-results/results.csv"))
    command(f"extract --csv {source} --out o.db --map {' --map '.join(maps.split())}")
    command("compare --observations o.db --pair GPT-5.4-H100:baseline --out c")
    (row,) = read(Path("c.csv"))
    assert (row["n"], row["kernels"], round(float(row["geomean"]), 4)) == ("42", "54", 0.6536)
    # That figure mixes two baselines, which shows once their column is mapped.
    maps += " baseline=baseline_type"
    command(f"extract --csv {source} --out o.db --map {' --map '.join(maps.split())}")
    command("compare --observations o.db --pair GPT-5.4-H100:baseline --out c")
    found = [(row["n"], round(float(row["geomean"]), 4)) for row in read(Path("c.csv"))]
    assert found == [("18", 0.7340), ("24", 0.5991)]
