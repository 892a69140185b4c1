"""The stable tag and keys under which each record class is stored.

In each entry, a keyword is the Python name of a field and its string is the stored key. Renaming a class or a field
changes only the Python name: files depend on the strings. docs/guide/saved-files.md has the rules for other changes.
"""

from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any, get_type_hints

from vgp.optimization.mixed_effects import MixedFit
from vgp.optimization.noise_model import NoiseModel
from vgp.search.dimensional_search import DimensionalSearchState, SubsearchState
from vgp.search.driver import DiscardedState, SearchRun
from vgp.search.form_search import FormSearchState
from vgp.search.gp import GPState
from vgp.search.gpa_es import GPAESState
from vgp.search.groups.algorithm import GroupSearchState
from vgp.search.groups.context import ScoredFit
from vgp.search.groups.noise import GroupWeighting
from vgp.search.noise_search import NoiseSearchState
from vgp.search.pareto import ParetoFront
from vgp.search.row_weighting import RowWeighting
from vgp.search.subsearch import Subsearch
from vgp.search.terms.additive_model import AdditiveModel
from vgp.search.terms.algorithm import TermsState
from vgp.search.terms.archive import Archive
from vgp.search.terms.local_search import Island, LocalSearchState
from vgp.search.terms.work_units import LocalSearchUnit, StageUnit
from vgp.search.verified_search import VerifiedSearchState
from vgp.storage.trees import SerializedStore
from vgp.tasks.alternative import Alternative
from vgp.tasks.classification import ClassificationModel
from vgp.tasks.dynamics.model import DynamicsModel
from vgp.tasks.dynamics.uncertainty import SystemUncertainty
from vgp.tasks.features import FeatureModel
from vgp.tasks.forecasting.calendar import Calendar
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.model import ForecastModel
from vgp.tasks.forecasting.stability import StabilityBounds
from vgp.tasks.formula_set import FormulaSet
from vgp.tasks.group_model import GroupedFormula, GroupModel
from vgp.tasks.regression import RegressionModel
from vgp.tasks.uncertainty import ConstantEstimate, Uncertainty


class OptionalKey(str):
    """A key that older files lack. The field then takes its default value."""


class RecordType:
    """The stored form of a dataclass or NamedTuple.

    Parameters
    ----------
    tag : str
        The value of the ``"$"`` key in the stored object.
    record_class : type
        The class that the object is decoded to.
    **keys : str
        The stored key of each field, by the field's Python name.
    """

    def __init__(self, tag: str, record_class: type, /, **keys: str) -> None:
        self.tag, self.record_class, self.keys = tag, record_class, keys

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """The type of each field, which decoded values are checked against."""
        return get_type_hints(self.record_class)


def get_field_names(record_class: type) -> list[str] | None:
    """Return the constructor fields of a dataclass or NamedTuple, or None for any other class."""
    if is_dataclass(record_class):
        return [field.name for field in fields(record_class) if field.init]
    return list(record_class._fields) if hasattr(record_class, "_fields") else None


MODEL_RECORDS = (
    RecordType(
        "regression_model",
        RegressionModel,
        front="front",
        loss="loss",
        losses="losses",
        description_lengths="description_lengths",
        chosen="chosen",
        weighted_sizes="costs",
        uncertainties="uncertainties",
        noise_model="noise_model",
        outliers="outliers",
        groups=OptionalKey("groups"),
        alternatives=OptionalKey("alternatives"),
    ),
    RecordType(
        "alternative",
        Alternative,
        expression="expression",
        weight="weight",
        score="score",
        name="name",
        form="form",
        is_guess="is_guess",
        constant_names="constant_names",
        estimates="constants",
    ),
    RecordType("group_model", GroupModel, labels="labels", front="front", column="column"),
    RecordType(
        "grouped_formula",
        GroupedFormula,
        form="form",
        values="values",
        covariances="covariances",
        stds="stds",
        degrees_of_freedom="degrees_of_freedom",
    ),
    RecordType(
        "noise_model",
        NoiseModel,
        constant_std="constant_std",
        relative_std="relative_std",
        outlier_fraction="outlier_fraction",
    ),
    RecordType(
        "uncertainty",
        Uncertainty,
        names="names",
        constants="constants",
        covariance_factor="covariance_factor",
        noise_std="noise",
        noise_power="noise_power",
        bias="bias",
        degrees_of_freedom="degrees_of_freedom",
        reduced_chi_squared="reduced_chi_squared",
        noise_crossover="noise_crossover",
    ),
    RecordType("constant", ConstantEstimate, value="value", error="error", unit="unit"),
    RecordType(
        "classification_model", ClassificationModel, classes="classes", fits="regressions", prior_log_odds="base_rates"
    ),
    RecordType("transform_model", FeatureModel, formula_set="formula_set", fits="regressions", classes="classes"),
    RecordType("formula_set", FormulaSet, formulas="formulas", fallbacks="fallbacks"),
    RecordType(
        "forecast_model",
        ForecastModel,
        lags="lags",
        regression="regression",
        horizon="horizon",
        season="season",
        history="recent_values",
        stability_bounds="stability_bounds",
        calendar="calendar",
        calibration_series=OptionalKey("calibration_series"),
    ),
    RecordType("lags", LagSet, columns="columns", target_lags="target_lags", input_lags="input_lags"),
    RecordType("stability_bounds", StabilityBounds, low="low", high="high", length="length", growth="growth"),
    RecordType(
        "calendar",
        Calendar,
        are_dates="are_dates",
        last_time="last_time",
        step="step",
        months_per_step="months",
        is_month_end="is_month_end",
        cycle_length="cycle",
        cycle_offsets="slots",
        origin="origin",
        is_exact="is_exact",
        max_gap="longest_gap",
    ),
    RecordType(
        "dynamics_model",
        DynamicsModel,
        equations="equations",
        method="method",
        held_control_indices="held_controls",
        uncertainty="uncertainty",
    ),
    RecordType(
        "system_uncertainty",
        SystemUncertainty,
        names="names",
        constants="constants",
        covariance_factor="covariance_factor",
        degrees_of_freedom="degrees_of_freedom",
    ),
)

CHECKPOINT_RECORDS = (
    RecordType(
        "store",
        SerializedStore,
        variable_count="variable_count",
        constants="constants",
        operators="operators",
        levels="levels",
        roots="roots",
        trainable=OptionalKey("trainable"),
    ),
    RecordType(
        "search",
        SearchRun,
        front="front",
        state="state",
        generation="generation",
        history="history",
        seconds="seconds",
        ended="stop_reason",
        solved="solved",
        pilot="pilot",
        settled="converged",
        inherited_formulas="inherited_formulas",
    ),
    RecordType("pareto_front", ParetoFront, formulas="formulas", losses="losses"),
    RecordType("discarded_state", DiscardedState, populations="populations"),
)

# An entry here may be deleted or given a new tag. A search whose state holds the old tag restarts from its formulas.
STATE_RECORDS = (
    RecordType("gp_state", GPState, trees="trees", fitness="fitness"),
    RecordType(
        "gpa_es_state",
        GPAESState,
        trees="trees",
        losses="losses",
        cycles="cycles",
        evaluations="evaluations",
        improvements="improvements",
        total_improvements="total_improvements",
        sse="sse",
    ),
    RecordType("form_state", FormSearchState, constants="constants", loss="loss", stagnation_count="stagnation_count"),
    RecordType(
        "subsearch",
        Subsearch,
        state="state",
        front="front",
        solved="solved",
        settled="converged",
        step_count="step_count",
    ),
    RecordType("verified_state", VerifiedSearchState, subsearch="subsearch", pilots="pilots", generation="generation"),
    RecordType(
        "noise_state",
        NoiseSearchState,
        plain="plain",
        weighted="weighted",
        weighting="weighting",
        is_weighted_active="is_weighted_active",
        is_weighted_leading="is_weighted_leading",
        seed_nats="seed_nats",
        generation="generation",
        best_formula=OptionalKey("best_formula"),
    ),
    RecordType(
        "row_weighting",
        RowWeighting,
        outliers="outliers",
        crossover="crossover",
        formula="formula",
        is_reciprocal=OptionalKey("is_reciprocal"),
    ),
    RecordType(
        "group_state",
        GroupSearchState,
        front="front",
        queue="queue",
        visited="visited",
        weighting="weighting",
        pooled_data="pooled_data",
        subsearch="subsearch",
        epoch="epoch",
        max_varying_count="max_varying_count",
        stagnation_count="stagnation_count",
    ),
    RecordType("group_weighting", GroupWeighting, weights="weights", crossover="crossover"),
    RecordType("scored_fit", ScoredFit, fit="fit", length="length", size="size"),
    RecordType("mixed_fit", MixedFit, formula="form", values="values", variances="variances", nats="nats"),
    RecordType("dimensional_state", DimensionalSearchState, subsearches="subsearches", step_count="step_count"),
    RecordType(
        "dimensional_subsearch",
        SubsearchState,
        state="state",
        front="front",
        solved="solved",
        description_length="description_length",
        is_exact="is_exact",
        step_count="step_count",
    ),
    RecordType(
        "terms_state",
        TermsState,
        archive="archive",
        local_search="local_search",
        terms="terms",
        row_count="row_count",
        generation="generation",
        stage_index="stage_index",
        stage_budget="stage_budget",
        last_improvement_generation="last_improvement_generation",
        last_gain_generation="last_gain_generation",
        units=OptionalKey("queued_units"),
        merged_generation_count=OptionalKey("merged_generation_count"),
        migrants=OptionalKey("pending_offers"),
    ),
    RecordType(
        "terms_local_search_unit",
        LocalSearchUnit,
        seed="seed",
        row_count="row_count",
        is_resampled="is_resampled",
        archive="archive",
        local_search="local_search",
        terms="terms",
        migrants="offers",
        generation_count="generation_count",
    ),
    RecordType(
        "terms_stage_unit",
        StageUnit,
        seed="seed",
        row_count="row_count",
        is_resampled="is_resampled",
        archive="archive",
        stage_index="stage_index",
    ),
    RecordType("terms_archive", Archive, formulas="formulas", losses="losses", scores="scores"),
    RecordType(
        "terms_local_search",
        LocalSearchState,
        islands="islands",
        elite="candidate_terms",
        constant_model="constant_model",
    ),
    RecordType(
        "terms_island",
        Island,
        best_model="best_model",
        current_model="current_model",
        max_size="max_size",
        size_penalty="size_penalty",
        rejection_count="rejection_count",
        stagnation_count="stagnation_count",
    ),
    RecordType(
        "terms_model",
        AdditiveModel,
        terms="terms",
        coefficients="coefficients",
        offset="offset",
        loss="loss",
        score="score",
        unsimplified_index="unsimplified_index",
    ),
)

RECORDS = (*MODEL_RECORDS, *CHECKPOINT_RECORDS, *STATE_RECORDS)

# The class of the `model` key for each value of the `kind` key.
MODEL_CLASSES: dict[str, type] = {
    "regression": RegressionModel,
    "classification": ClassificationModel,
    "transform": FeatureModel,
    "forecast": ForecastModel,
    "dynamics": DynamicsModel,
}
