"""The encoding and the imputation of a model's inputs, as part of its code exports."""

from dataclasses import replace
from typing import Any, NamedTuple

from vgp.expressions.exports.model import FILL_MISSING, IS_MISSING, MASK_CODE, ExportModel, InputColumn
from vgp.expressions.postfix import Node, Tree, Variable
from vgp.tasks.imputation import Imputation
from vgp.tasks.missing_codes import find_missing_codes


class Preprocessing(NamedTuple):
    """The `encoding` and the `imputation` of a `SavedModel`, which derive its variables from the user's columns."""

    encoding: dict[str, Any] | None = None
    imputation: Imputation | None = None

    def extend_export(self, model: ExportModel) -> ExportModel:
        """Return `model` with the inputs that `predict` takes."""
        if self.imputation:
            model = _inline_imputation(model, self.imputation)
        codes, indices = find_missing_codes(self.encoding, model.names)
        masks = [node for code in codes for node in (code, MASK_CODE)]
        model = _replace_variables(model, {index: (Variable(index), *masks) for index in indices})
        columns = tuple(
            InputColumn(
                each["column"], tuple(each["labels"]), each["origin"], each["unit"], each.get("passes_midnight", False)
            )
            for each in (self.encoding["features"] if self.encoding else ())
        )
        return replace(model, input_columns=columns) if any(column.is_encoded for column in columns) else model


def _inline_imputation(model: ExportModel, imputation: Imputation) -> ExportModel:
    """Return `model` over the variables before `Imputation.apply`."""
    input_count = len(model.names) - len(imputation.indicator_indices)
    subtrees: list[Tree] = [(Variable(index),) for index in range(input_count)]
    for index, value in zip(imputation.indices, imputation.values, strict=True):
        subtrees[index] += (float(value), FILL_MISSING)
    subtrees += [(Variable(index), IS_MISSING) for index in imputation.indicator_indices]
    subtrees += [(Variable(input_count + index),) for index in range(len(model.variable_names) - len(model.names))]
    model = _replace_variables(model, dict(enumerate(subtrees)))
    return replace(model, names=model.names[:input_count], imputed_columns=tuple(imputation.indices))


def _replace_variables(model: ExportModel, subtrees: dict[int, Tree]) -> ExportModel:
    """Return `model` with `subtrees` substituted for the variables that have their column indices."""

    def expand_node(node: Node) -> Tree:
        return subtrees.get(node.column, (node,)) if isinstance(node, Variable) else (node,)

    formulas = tuple(tuple(new for node in nodes for new in expand_node(node)) for nodes in model.formulas)
    return replace(model, formulas=formulas)
