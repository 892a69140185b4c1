"""Convert a table to features and a target, for regression, classification and transform, and for their predictions."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.cli.config import Config
from vgp.errors import InputError, require
from vgp.expressions import Expression
from vgp.expressions.postfix import find_used_columns
from vgp.formatting import format_line_numbers
from vgp.storage import SavedModel
from vgp.tables import Encoding, Table, prepare
from vgp.tables.encoding import Feature
from vgp.tasks.dataset import Dataset
from vgp.tasks.missing_codes import add_missing_codes
from vgp.tasks.prediction_checks import TrainingRanges, describe_nonfinite_rows
from vgp.tasks.sentinels import select_missing_codes

_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


def read_dataset(config: Config, table: Table, classify: bool | None = False) -> Dataset:
    """Return the columns of `table` in the roles that `config` gives them.

    `classify` says whether the target is read as labels. With None it is read by its type: numbers as numbers, and
    booleans and text as labels.
    """
    if classify is None:
        with suppress(InputError):  # any error but a non-numeric target is raised again below
            dataset = read_dataset(config, table)
            target = table[dataset.target_names[0]]
            cells = target.text.filter(~np.isnan(target.numbers()))
            if not cells.str.to_lowercase().is_in(["true", "false"]).all():
                return dataset
        classify = True
    weight = config.weight or config.sigma
    roles = config.target, config.features, config.exclude or (), weight
    data = prepare(table, *roles, classify, keep_incomplete=not config.drop_incomplete)
    sentinels = [float(sentinel) for name in data.encoding.columns for sentinel in table[name].sentinels]
    dataset = Dataset(
        data.X,
        data.y,
        tuple(data.names),
        (data.target,),
        data.weights,
        classes=_parse_labels(data.classes),
        line_numbers=table.lines[data.rows],
        encoding=add_missing_codes(data.encoding.to_json(), select_missing_codes(sentinels, data.X)),
        notes=tuple(data.notes),
    )
    if count := int(np.isnan(data.X).any(axis=1).sum()):
        dataset = dataset.add_notes(f"Of these rows, {count:,} lack an input, and may be imputed or dropped.")
    return dataset if config.sigma is None else dataset.weight_by_sigma(data.weights, config.settings.resolved_loss)


def apply_to_table(
    saved: SavedModel, table: Table, formulas: Sequence[Expression], function: Callable[[Floats], Floats]
) -> Floats:
    """Return `function` of the features of `table`, with shape (rows, outputs).

    Only the columns that `formulas` use are required. A row that lacks one of them gives NaN, even if a protected
    operator or a fallback value would hide that.
    """
    X = encode_features(saved, table, formulas)
    is_usable = ~np.isnan(X).any(axis=1)
    values = function(X[is_usable])
    padded = np.full((len(X), values.shape[1]), np.nan)
    padded[is_usable] = values
    report_unreliable_rows(saved, table, formulas, X, padded)
    return padded


def encode_features(saved: SavedModel, table: Table, formulas: Sequence[Expression]) -> Floats:
    """Return the model's features. A row has NaN if it lacks one that `formulas` use and that is not imputed."""
    used_columns = find_used_columns(*(formula.nodes for formula in formulas))
    if not (imputation := saved.imputation):
        return _get_encoding(saved, saved.features, table).apply(table, set(used_columns), print)
    input_names = saved.features[: len(saved.features) - len(imputation.indicator_indices)]
    input_indices = imputation.find_input_indices(used_columns, len(saved.features))
    return imputation.apply(
        _get_encoding(saved, input_names, table).apply(table, input_indices, print, imputation.indices)
    )


def report_unreliable_rows(
    saved: SavedModel, table: Table, formulas: Sequence[Expression], X: Floats, predictions: Floats
) -> None:
    """Print the lines whose `predictions` are not finite, and those that are far outside the training data."""

    def format_rows(rows: Ints) -> str:
        return format_line_numbers(table.lines[rows])

    sentences = describe_nonfinite_rows(predictions, format_rows, is_usable=~np.isnan(X).any(axis=1))
    if sentences := sentences + TrainingRanges(formulas, saved.ranges).describe_extrapolation(X, format_rows):
        print(*sentences)


def _get_encoding(saved: SavedModel, names: Sequence[str], table: Table) -> Encoding:
    """A model that was fitted to an array without column names matches columns by position."""
    if saved.encoding is not None and saved.named:
        return Encoding.from_json(saved.encoding)
    matches_names = saved.named or set(names) <= set(table.names)
    expected_count, count = len(names), len(table.names)
    message = f"The model's {expected_count} unnamed columns are matched by position, but the data has {count}."
    require(matches_names or count == expected_count, message)
    options = (saved.encoding or {}).get("options", {})
    return Encoding(tuple(map(Feature, names if matches_names else table.names)), options=options)


def _parse_labels(labels: Sequence[str]) -> tuple[Any, ...]:
    """Return `labels` as integers or booleans, as in a data frame, if those print as the same text."""
    if all(map(_INTEGER.fullmatch, labels)):
        return tuple(map(int, labels))
    return tuple(label == "True" for label in labels) if set(labels) <= {"True", "False"} else tuple(labels)
