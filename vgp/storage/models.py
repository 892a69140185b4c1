"""model.json: a fitted model of any kind, with what is needed to apply it to a new table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vgp.expressions import Expression
from vgp.expressions.postfix import get_constants
from vgp.search import ALGORITHMS, Constraints, Units
from vgp.storage.codec import Decoder, Encoder
from vgp.storage.files import write_json
from vgp.storage.formats import FileFormat
from vgp.storage.options import check_named_group, check_option_types, deserialize_algorithm, deserialize_options
from vgp.storage.registry import MODEL_CLASSES, MODEL_RECORDS, get_field_names
from vgp.storage.validation import check_keys, check_value, matches_type
from vgp.storage.version1 import upgrade_model
from vgp.tasks.dynamics.model import DynamicsModel
from vgp.tasks.features import FeatureOptions
from vgp.tasks.forecasting import ForecastModel, ForecastOptions
from vgp.tasks.group_model import GroupModel
from vgp.tasks.imputation import Imputation
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import Settings

MODEL_FORMAT = FileFormat("model", upgrades=(upgrade_model, dict))  # version 3 only adds keys

_KEYS = {
    "kind": str,
    "features": list[str],
    "targets": list[str],
    "model": dict | list,
    "settings": dict,
    "encoding": dict | None,
    "named": bool,
    "ranges": list[list[float]],
    "imputation": dict,
}
_ENCODING_KEYS = {"features": list, "widths": list[int], "options": dict}
_ENCODING_OPTION_KEYS = {"dates": str, "clock": str, "missing": list[str]}
_IMPUTATION_KEYS = {"indices": list[int], "values": list[float], "indicator_indices": list[int]}
_ENCODED_COLUMN_KEYS = {
    "column": str,
    "labels": list[str],
    "origin": float | None,
    "unit": float,
    "passes_midnight": bool,
}


@dataclass(frozen=True)
class SavedModel:
    """The contents of a model file.

    Attributes
    ----------
    kind : str
        The task that fitted the model, such as ``"regression"``.
    features : tuple of str
        The variables of the formulas.
    targets : tuple of str
        The names of the predicted quantities.
    model : object
        The fitted model. For a regression with several targets, a tuple of models.
    settings : dict
        The serialized options of the fit.
    encoding : dict or None
        The serialized mapping from a table's columns to `features`.
    named : bool
        False if the columns had no names, and are therefore matched by position.
    ranges : sequence of pairs
        The minimum and maximum of each feature in the training data; empty if unknown.
    imputation : Imputation or None
        The replacement of missing values, which follows `encoding`.
    """

    kind: str
    features: tuple[str, ...]
    targets: tuple[str, ...]
    model: Any
    settings: dict[str, Any]
    encoding: Any = None
    named: bool = True
    ranges: Sequence[Sequence[float]] = ()
    imputation: Imputation | None = None


def save_model(path: Path, saved: SavedModel) -> None:
    """Write `saved` to `path` atomically, in the current format version."""
    document = {
        "kind": saved.kind,
        "features": saved.features,
        "targets": saved.targets,
        "model": Encoder(MODEL_RECORDS, saved.features).encode(saved.model),
        "settings": saved.settings,
        "encoding": saved.encoding,
        "named": saved.named,
        "ranges": saved.ranges,
    }
    document |= {"imputation": saved.imputation._asdict()} if saved.imputation else {}
    write_json(path, MODEL_FORMAT.header | document)


def load_model(path: Path) -> SavedModel:
    """Read a model of any format version from a file or a run directory.

    Raises
    ------
    InputError
        If the file is unreadable, damaged or from a newer version of vgp.
    """
    path = path / "model.json" if path.is_dir() else path
    with MODEL_FORMAT.translate_errors(path):
        document = MODEL_FORMAT.upgrade_document(json.loads(path.read_bytes()))
        document.setdefault("ranges", [])
        check_keys(document, _KEYS, "", ["imputation"])
        if (imputation := document.get("imputation")) is not None:
            check_keys(imputation, _IMPUTATION_KEYS, "imputation")
        saved = SavedModel(
            document["kind"],
            tuple(document["features"]),
            tuple(document["targets"]),
            Decoder(MODEL_RECORDS, document["features"]).decode(document["model"], "model"),
            document["settings"],
            document["encoding"],
            document["named"],
            document["ranges"],
            imputation and Imputation(**imputation),
        )
        _check_model(saved)
        _check_columns(saved)
        _check_settings(saved.settings)
        return saved


def _check_model(saved: SavedModel) -> None:
    """Check the relations between fields, which the decoder's type checks do not cover."""
    check_value(saved.kind in MODEL_CLASSES, "kind", f"must be one of {', '.join(MODEL_CLASSES)}, not {saved.kind!r}")
    models = saved.model if saved.kind == "regression" and isinstance(saved.model, tuple) else (saved.model,)
    is_of_kind = models and all(isinstance(model, MODEL_CLASSES[saved.kind]) for model in models)
    check_value(is_of_kind, "model", f"must hold a {saved.kind} model")
    target_count = len(saved.model.equations if isinstance(saved.model, DynamicsModel) else models)
    check_value(len(saved.targets) == target_count, "targets", f"must have length {target_count}")
    labels = getattr(saved.model, "classes", ())
    check_value(matches_type(labels, tuple[str | float | bool, ...]), "model.classes", "must hold strings or numbers")
    for value in _iterate_values(models):
        match value:
            case Expression():
                check_value(value.names == saved.features, "features", "must name the variables of every formula")
            case RegressionModel():
                _check_front(value)
            case ForecastModel():
                check_value(value.lags.names == saved.features, "model.lags", "must match features")
                shape = value.lags.max_lag, len(value.lags.columns)
                check_value(value.history.shape == shape, "model.recent_values", f"must have shape {shape}")


def _check_front(model: RegressionModel) -> None:
    count = len(model.front)
    check_value(0 <= model.chosen < count, "chosen", f"must be an index into the front of {count} formulas")
    lengths = {len(model.losses), len(model.description_lengths), len(model.sizes), len(model.uncertainties) or count}
    check_value(lengths == {count}, "front", "must be as long as the lists of its losses and other properties")
    for formula, uncertainty in zip(model.front, model.uncertainties, strict=False):
        if uncertainty is not None:
            has_names = len(uncertainty.names) == len(uncertainty.constants)
            has_columns = all(len(row) == len(get_constants(formula.nodes)) for row in uncertainty.covariance_factor)
            check_value(has_names and has_columns, "uncertainties", f"must match the constants of {formula}")
    if model.groups:
        _check_groups(model, model.groups)


def _check_groups(model: RegressionModel, groups: GroupModel) -> None:
    has_lengths = len(groups.front) == len(model.front) == len(model.uncertainties)
    check_value(has_lengths, "groups.front", "must be as long as the front and its uncertainties")
    for formula, uncertainty in zip(groups.front, model.uncertainties, strict=True):
        has_names = uncertainty and formula.form.names == (*model.expression.names, *uncertainty.names)
        shape = len(groups.labels) + 1, len(formula.form.names) - len(model.expression.names)
        shapes = formula.values.shape, formula.covariances.shape, formula.stds.shape
        is_valid = has_names and shapes == (shape, (*shape, shape[1]), shape[1:])
        check_value(is_valid, "groups.front", f"must match the labels and the constants of {formula.form}")


def _iterate_values(value: Any) -> Iterator[Any]:
    """Yield `value` and everything that it holds in tuples and record fields."""
    yield value
    if not isinstance(value, Expression | GroupModel):
        field_values = (getattr(value, name) for name in get_field_names(type(value)) or ())
        for item in value if isinstance(value, tuple) else field_values:
            yield from _iterate_values(item)


def _check_columns(saved: SavedModel) -> None:
    has_ranges = [len(pair) for pair in saved.ranges] == [2] * len(saved.features)
    check_value(has_ranges or not saved.ranges, "ranges", "must hold a minimum and a maximum for each feature")
    indices, values, indicator_indices = saved.imputation or ((), (), ())
    input_count = len(saved.features) - len(indicator_indices)
    is_valid = len(indices) == len(values) and set(indicator_indices) <= set(indices) <= set(range(input_count))
    check_value(is_valid, "imputation", "must give one value for each index, and index the features")
    if saved.encoding is not None:
        check_keys(saved.encoding, _ENCODING_KEYS, "encoding", ["options"])
        check_keys(saved.encoding.get("options", {}), _ENCODING_OPTION_KEYS, "encoding.options", _ENCODING_OPTION_KEYS)
        for index, column in enumerate(saved.encoding["features"]):
            check_keys(column, _ENCODED_COLUMN_KEYS, f"encoding.features[{index}]", ["passes_midnight"])
        label_counts = [len(column["labels"]) for column in saved.encoding["features"]]
        feature_count = sum(count if count > 2 else 1 for count in label_counts)  # two labels share one indicator
        check_value(feature_count == input_count, "encoding", "must produce one column for each feature")


def _check_settings(settings: dict[str, Any]) -> None:
    """Only the algorithm is required: a missing option takes its default, since later versions add options."""
    check_named_group(settings, "algorithm", "settings")
    if settings["algorithm"]["name"] in ALGORITHMS:
        deserialize_algorithm(settings["algorithm"])
    for options_class in (Settings, ForecastOptions, FeatureOptions):
        check_option_types(options_class, settings | {"algorithm": settings["algorithm"]["name"]}, "settings.")
    for key, defaults in (("constraints", Constraints()), ("units", Units())):
        deserialize_options(defaults, settings.get(key) or {}, f"settings.{key}.")
    check_value(matches_type(settings.get("time"), str | None), "settings.time", "must be a column name or null")
