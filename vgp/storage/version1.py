"""The reader of format version 1, which upgrades a JSON document to version 2.

Version 1 tagged each record with the name of its Python class and keyed it by field names. Both sides of these tables
are file contents, so they never follow a change to the code.
"""

from collections.abc import Mapping
from typing import Any

from vgp.storage.validation import check_value

# For each version 1 tag: the version 2 tag, and the keys that differ. The records of the `terms` state have no
# version 2 form, so they keep their tags and such a search restarts from its formulas.
_RECORDS: dict[str, tuple[str, dict[str, str]]] = {
    "Regression": ("regression_model", {}),
    "Uncertainty": (
        "uncertainty",
        {"modes": "covariance_factor", "freedom": "degrees_of_freedom", "misfit": "reduced_chi_squared"},
    ),
    "Constant": ("constant", {}),
    "Classification": ("classification_model", {"fits": "regressions"}),
    "Features": ("transform_model", {"bundle": "formula_set", "fits": "regressions"}),
    "Bundle": ("formula_set", {}),
    "Forecast": ("forecast_model", {"recent": "recent_values", "envelope": "stability_bounds"}),
    "Lags": ("lags", {"own": "target_lags", "outside": "input_lags"}),
    "Envelope": ("stability_bounds", {}),
    "Calendar": ("calendar", {"last": "last_time", "ends_months": "is_month_end", "longest_skip": "longest_gap"}),
    "Dynamics": ("dynamics_model", {"held": "held_controls"}),
    "vgp.storage.trees.Trees": ("store", {"variables": "variable_count"}),
    "vgp.search.driver.Run": ("search", {"ended": "stop_reason", "settled": "converged"}),
    "vgp.search.front.Front": ("pareto_front", {}),
    "vgp.search.gp.GPState": ("gp_state", {}),
    "vgp.search.gpa_es.GPAESState": ("gpa_es_state", {}),
    "vgp.search.prior.form_search.Optimum": ("form_state", {"confirmations": "stagnation_count"}),
    "vgp.search.prior.dimensional_search.Sides": ("dimensional_state", {"sides": "subsearches", "turn": "step_count"}),
    "vgp.search.prior.dimensional_search.Side": (
        "dimensional_subsearch",
        {"length": "description_length", "steps": "step_count"},
    ),
}

# Version 2 keys that some or all version 1 files lack, by version 2 tag.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "regression_model": {"costs": [], "uncertainties": [], "noise_model": None, "outliers": []},
    "uncertainty": {"noise_crossover": 0.0},
    "dynamics_model": {"uncertainty": None},
    "search": {"pilot": None, "converged": False, "inherited_formulas": None},
}


def upgrade_model(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the version 2 form of a version 1 model document."""
    return {key: _upgrade_records(value) if key == "model" else value for key, value in document.items()}


def upgrade_checkpoint(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the version 2 form of a version 1 checkpoint document."""
    upgraded: dict[str, Any] = _upgrade_records(document)
    contents: dict[str, Any] = upgraded.pop("value")
    check_value(contents.pop("$") == "vgp.storage.checkpoints.Checkpoint", "value", "must hold a checkpoint")
    _record_transform_mode(contents)
    if "test_size" in dict(contents["config"]["items"]):  # a command-line run, whose model excluded the test rows
        contents["config"]["items"].append(["refit", False])
    return contents | upgraded


def _record_transform_mode(contents: dict[str, Any]) -> None:
    """Set task.classify to False in place if a transform run regressed its target, which may be a boolean column."""
    if "features" in dict(contents["runs"]["items"]):  # the label of the regression search
        task = dict(contents["config"]["items"])["task"]
        if ["name", "transform"] in task["items"]:
            task["items"] = [[key, False if key == "classify" else value] for key, value in task["items"]]


def _upgrade_records(data: Any) -> Any:
    if isinstance(data, list):
        return [_upgrade_records(item) for item in data]
    if not isinstance(data, dict):
        return data
    items = {key: _upgrade_records(value) for key, value in data.items()}
    if not isinstance(old_tag := items.get("$"), str) or old_tag not in _RECORDS:
        return items
    tag, new_keys = _RECORDS[old_tag]
    return _DEFAULTS.get(tag, {}) | {new_keys.get(key, key): value for key, value in items.items()} | {"$": tag}
