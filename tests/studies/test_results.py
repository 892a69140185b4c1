"""The studies' tables, computed from runs with known results."""

import numpy as np
import polars as pl

from vgp.studies import es_improvements, es_strength, evaluators, generators, variability


def compute_tables(study, runs):
    return list(study.summarize_runs(pl.DataFrame(runs)).tables.values())


def test_mean_with_capped_run_is_a_lower_bound():
    condition = {"equation": "x", "es_cycles": 1, "evaluations": 5, "cpu_seconds": 1.0}
    runs = [(10, 4, True), (10, 100, False), (40, 4, True), (40, 6, True)]
    (rows,) = compute_tables(
        es_strength,
        [condition | {"es_size": size, "cycles": cycles, "solved": is_solved} for size, cycles, is_solved in runs],
    )
    assert [(row["capped"], row["GP cycles"]) for row in rows] == [("1 of 2", "> 52"), ("0 of 2", "5")]


def test_improvements_are_averaged_over_runs_that_reach_each_cycle():
    (rows,) = compute_tables(es_improvements, {"improvements": [[[2, 2, 2, 2], [8, 6, 4, 2]], [[4, 4, 4, 4]]]})
    assert [list(row.values()) for row in rows] == [[0, 3, 3, 3, 3], [1, 8, 6, 4, 2]]


def test_generator_effect_is_attributed_to_the_right_component():
    names, rng = ("good", "fair", "bad"), np.random.default_rng(0)
    runs = [
        {"gp_generator": gp, "es_generator": es, "seed": seed, "solved": True}
        | {"cycles": int(rng.integers(10)) + 50 * (es == "bad")}
        for gp in names
        for es in names
        for seed in range(10)
    ]
    means, (gp, es) = compute_tables(generators, runs)
    assert [row["generator"] for row in means if row["in the ES"] > 50] == ["bad"]
    assert es["p"] < 0.01 < gp["p"]


def test_variance_is_computed_within_seeds():
    condition = {"es_generator": "rand", "es_cycles": 5, "equation": "x", "sse": 0.0, "formula": "x", "solved": True}
    cycles = {"rand": [(0, 3), (0, 3), (1, 9), (1, 9)], "device": [(0, 3), (0, 5)]}
    runs = [
        condition | {"gp_generator": name, "seed": seed, "cycles": count, "evaluations": count}
        for name, counts in cycles.items()
        for seed, count in counts
    ]
    assert [(row["x"], row["identical"]) for row in compute_tables(variability, runs)[0]] == [(0, "yes"), (2, "no")]


def test_evaluators_are_compared_on_shared_seeds_and_generations():
    def make_run(evaluator, seed, seconds):
        times = {"cpu_seconds_by_generation": seconds, "cpu_seconds": seconds[-1], "generations": len(seconds) - 1}
        return {"problem": "slump", "rows": 103, "evaluator": evaluator, "seed": seed, "peak_megabytes": 1.0, **times}

    slow = [make_run("standard", seed, [1.0, 10.0 * (seed + 1)]) for seed in range(6)]
    fast = [make_run("vectorized", seed, [0.5, seed + 1.0, 100.0]) for seed in range(30)]
    _, (times,), _, (ratios,) = compute_tables(evaluators, slow + fast)
    assert (times["standard (to generation 1)"], times["vectorized"]) == (35, 100)
    assert ratios == {"problem": "F3 slump", "standard / vectorized": "10 (p 0.03)"}
