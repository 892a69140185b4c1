"""Measure what each regression stage, table of basis functions and penalty contributes to the `terms` algorithm.

A variant is `Terms` with one part disabled. The variant `full` disables nothing and must be recorded first: its
records attribute each recovery to a stage or to the local search. A variant of the regression stages is then run only
on the exact problems that are attributed to the stages it changes. The method is in docs/benchmarks/ablation.md.

    python scripts/ablate_terms.py exact noisy real small --variants full --data DIRECTORY --output trials.jsonl
    python scripts/ablate_terms.py exact --variants stages --data DIRECTORY --output trials.jsonl
    python scripts/ablate_terms.py noisy real small --variants penalties --data DIRECTORY --output trials.jsonl
"""

import math
from collections import Counter
from dataclasses import replace

from benchmark_search import build_parser, print_summary, read_records, record_trials

from vgp import Terms
from vgp.search.terms.regression_stage import RegressionStage

DECISIVE_GAIN = 8.0  # in log loss; the last step that gains this much is credited with a recovery


def clear_basis_fields(*names):
    """Return the table of basis functions with the fields `names` empty in every entry."""
    return tuple(replace(basis, **dict.fromkeys(names, ())) for basis in Terms.params.basis_functions)


PENALTY_VARIANTS = {
    "leave_one_out": {"uses_leave_one_out": False},
    "interpolation": {"interpolation_factor": 0.0},
    "singularity": {"singularity_penalty": 0.0},
    "extrapolation": {"extrapolation_penalty": 0.0, "divergence_threshold": math.inf},
    "spike": {"spike_penalty": 0.0},
    "complexity": dict.fromkeys(["function_penalty", "nesting_penalty", "exponent_penalty", "frequency_penalty"], 0.0),
    "aliasing": {"aliasing_penalty": 0.0},
    "product_size": {"product_penalty": 0.0},
    "linear_discount": {"linear_discount": 0.0},
    "column_count": {"free_column_count": 10**9},
}
CANDIDATE_VARIANTS = {
    "periodogram": {"min_peak_power": math.inf},
    "function_samplers": {"basis_functions": Terms.params.basis_functions[:3] + clear_basis_fields("samplers")[3:]},
}
# For each variant, a predicate of the stages that it affects, and its hyperparameters. Without any, it removes them.
STAGE_VARIANTS = {
    **{stage.name: (lambda each, name=stage.name: each.name == name, {}) for stage in Terms.stages},
    "function_factors": (lambda stage: isinstance(stage, RegressionStage) and stage.size.function_count > 0, {}),
    "factor_rates": (
        lambda stage: stage.name == "product",
        {"basis_functions": clear_basis_fields("exact_rates", "factor_rates")},
    ),
    "term_rates": (
        lambda stage: stage.name in ("nonlinear", "quadratic_base"),
        {"basis_functions": clear_basis_fields("term_rates")},
    ),
}
GROUPS = {"stages": STAGE_VARIANTS, "penalties": PENALTY_VARIANTS, "candidates": CANDIDATE_VARIANTS}


def build_variant(name, steps):
    """Return a subclass of `Terms` without the part `name`. It appends (gain, stage index or None) to `steps`."""
    is_affected, overrides = STAGE_VARIANTS.get(name, (None, (PENALTY_VARIANTS | CANDIDATE_VARIANTS).get(name, {})))

    class Variant(Terms):
        params = replace(Terms.params, **overrides)
        stages = tuple(stage for stage in Terms.stages if overrides or not (is_affected and is_affected(stage)))

        def _merge_result(self, context, state, result):
            merged = super()._merge_result(context, state, result)
            gain = state.archive.find_best(context)[1] - merged.archive.find_best(context)[1]
            steps.append((gain, getattr(state.units[0], "stage_index", None)))
            return merged

    return Variant


def pop_decisive_stage(steps):
    """Return the record field with the index of the credited stage, or None for the local search, and clear `steps`."""
    decisive = [step for step in steps if step[0] > DECISIVE_GAIN] or sorted(steps, key=lambda step: step[0])
    steps.clear()
    return {"stage": decisive[-1][1] if decisive else None}


def read_attribution(path):
    """Return the credited stage, or None, of each exact problem that `full` recovered, by (name, seed)."""
    return {
        (record["name"], record["seed"]): None if record["stage"] is None else Terms.stages[record["stage"]]
        for record in read_records(path)
        if (record["label"], record["suite"]) == ("full", "exact") and record["recovered"]
    }


def record_variant(arguments, name):
    steps, options = [], {}
    if name in STAGE_VARIANTS:
        attribution = read_attribution(arguments.output)
        trials = [trial for trial, stage in attribution.items() if stage and STAGE_VARIANTS[name][0](stage)]
        selected = trials[:: max(1, math.ceil(len(trials) / arguments.max_reruns))]
        options["is_selected"] = lambda *trial: trial in selected
    record_trials(arguments, name, build_variant(name, steps), get_details=lambda: pop_decisive_stage(steps), **options)


def main():
    parser = build_parser(__doc__)
    names = ["full", *GROUPS, *(name for group in GROUPS.values() for name in group)]
    parser.add_argument("--variants", nargs="+", choices=names, default=[], help="variants, or groups of them")
    parser.add_argument(
        "--max-reruns", type=int, default=8, help="evenly spaced problems for each variant of the stages"
    )
    arguments = parser.parse_args()
    for group in arguments.variants:
        for name in GROUPS.get(group, [group]):
            record_variant(arguments, name)
    stages = read_attribution(arguments.output).values()
    counts = Counter(stage.name if stage else "local search" for stage in stages)
    counts.update(
        name
        for name, (is_affected, _) in STAGE_VARIANTS.items()
        for stage in stages
        if stage and name != stage.name and is_affected(stage)
    )
    print("Attributed recoveries:", ", ".join(f"{name} {count}" for name, count in counts.items()))
    print_summary(read_records(arguments.output))


if __name__ == "__main__":
    main()
