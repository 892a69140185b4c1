"""Count the structurally distinct formulas that the seeds of one configuration found."""

from collections.abc import Sequence

from vgp.cli.sweep.jobs import SweepJob
from vgp.cli.terminal import truncate_to_terminal_width
from vgp.expressions import Expression
from vgp.expressions.postfix import fold_tree
from vgp.formatting import format_count
from vgp.operators import Operator, builtin

_MAX_LISTED_FORMULAS = 5
_ASSOCIATIVE_SYMBOLS = {builtin.add: "+", builtin.sub: "+", builtin.mul: "*"}

type StructureKey = tuple[str, tuple[StructureKey, ...]]  # label and operands; a constant's label is empty


def format_formula_frequencies(jobs: Sequence[SweepJob]) -> list[str]:
    """Return one line per formula structure, most frequent first, or no lines if fewer than two jobs have a formula."""
    results = [job.flat_result for job in jobs if job.flat_result.get("task") in ("regression", "forecast")]
    if len(results) < 2:
        return []
    formulas_by_structure: dict[StructureKey, list[Expression]] = {}
    for result in results:
        varying_constants = [key.removeprefix("groups.stds.") for key in result if key.startswith("groups.stds.")]
        formula = Expression.parse(result["formula"], [*result["features"], *varying_constants])
        formulas_by_structure.setdefault(get_structure_key(formula), []).append(formula)
    groups = sorted(formulas_by_structure.values(), key=lambda group: (-len(group), group[0].size))
    lines = [f"{len(group):4} of {len(results)}  {group[0]}" for group in groups[:_MAX_LISTED_FORMULAS]]
    if omitted := groups[_MAX_LISTED_FORMULAS:]:
        lines.append(f"   and {format_count(len(omitted), 'other')}")
    return list(map(truncate_to_terminal_width, lines))


def get_structure_key(formula: Expression) -> StructureKey:
    """Return a key that is invariant to the constants of `formula` and to the order of its terms and factors."""
    variable_keys = [(f"`{name}`", ()) for name in formula.names]
    return fold_tree(formula.nodes, variable_keys.__getitem__, lambda _: ("", ()), _combine_keys)


def _combine_keys(operator: Operator, *operands: StructureKey) -> StructureKey:
    if (symbol := _ASSOCIATIVE_SYMBOLS.get(operator)) is None:
        return operator.name, operands
    if operator is builtin.sub and not _has_constant_factor(operands[1]):  # a constant factor absorbs the sign
        operands = (operands[0], (builtin.neg.name, operands[1:]))
    flattened = [key for operand in operands for key in (operand[1] if operand[0] == symbol else [operand])]
    return symbol, tuple(sorted(flattened))


def _has_constant_factor(term: StructureKey) -> bool:
    label, operands = term
    return _has_constant_factor(operands[0]) if label in ("*", builtin.div.name) else not label
