"""The merging of candidates that are the same function, or of which one is a special case of the other."""

import math
from collections.abc import Sequence

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation.final_losses import compute_final_losses
from vgp.expressions.postfix import find_used_columns
from vgp.expressions.templates import FormulaTemplate
from vgp.search import Problem
from vgp.search.description_length import DescriptionLength
from vgp.tasks.alternatives.candidate import (
    EXACT_VARIANCE,
    Candidate,
    compute_family_length,
    count_constants,
)
from vgp.tasks.alternatives.catalogue import build_batch

_COMPARISON_ROWS, _MAX_NORMAL_FRACTION = 64, 0.1


def _draw_comparison_rows(problem: Problem) -> Floats:
    """Return points between random pairs of rows, on which formulas are compared as functions."""
    rng = np.random.default_rng(0)
    first, second = problem.X[rng.integers(len(problem.X), size=(2, _COMPARISON_ROWS))].astype(float)
    rows: Floats = first + rng.random((_COMPARISON_ROWS, 1)) * (second - first)
    return rows


def merge_equal_fits(problem: Problem, fits: Sequence[Candidate]) -> list[Candidate]:
    """Drop a family that is another way to write a better one or a guess. The guess takes its name."""
    X, kept = _draw_comparison_rows(problem), list[tuple[Candidate, Floats]]()
    for fit in sorted(fits, key=lambda fit: not fit.is_guess):
        values = fit.expression(X)
        for index, (other, other_values) in enumerate(() if fit.is_guess else kept):
            is_equal = np.abs(values - other_values).max() < 1e-3 * values.std()
            if fit.family and other.family and len(fit.constants) == len(other.constants) and is_equal:
                family = other.family._replace(name=other.family.name or fit.family.name)
                kept[index] = other._replace(family=family), other_values
                break
            if is_equal and other.length < fit.length:  # a limiting case, as with an infinite inhibition constant
                break
        else:
            kept.append((fit, values))
    return sorted((fit for fit, _ in kept), key=lambda fit: fit.length)


def assign_families(
    problem: Problem, criterion: DescriptionLength, members: Sequence[Candidate], fits: Sequence[Candidate]
) -> list[Candidate]:
    """Return `members` and `fits`, with each member that belongs to a family merged with the best such fit.

    A formula belongs to a family if its difference from the fitted one lies in the span of the family's Jacobian.
    """
    valid = [fit for fit in fits if fit.length < math.inf]
    templates, X = [fit.family.template for fit in valid if fit.family], _draw_comparison_rows(problem)
    if not valid:
        return [*members, *fits]
    batch, width = build_batch(X, problem.objective, templates), max(len(fit.constants) for fit in valid)
    values = batch.compute_values(np.array([np.pad(fit.constants, (0, width - len(fit.constants))) for fit in valid]))
    jacobians = batch.compute_jacobian()
    jacobians = np.nan_to_num(jacobians / np.abs(jacobians).max(axis=2, keepdims=True, initial=0.0))
    projections, merged, results = np.linalg.pinv(jacobians) @ jacobians, dict(enumerate(fits)), []
    is_unassigned = np.ones(len(valid), bool)
    for member in sorted(members, key=lambda member: member.length):
        differences = member.expression(X) - values
        normals = np.linalg.norm(differences - np.matvec(projections, differences), axis=1)
        tolerances = _MAX_NORMAL_FRACTION * np.linalg.norm(differences, axis=1) + 1e-7 * np.linalg.norm(values, axis=1)
        matches = np.flatnonzero((normals <= tolerances) & bool(find_used_columns(member.expression.nodes)))
        if not len(matches):
            results.append(member)
        elif is_unassigned[index := matches[0]]:
            merged[index], is_unassigned[index] = _merge_special_case(problem, criterion, member, valid[index]), False
    return [*results, *merged.values()]


def _merge_special_case(problem: Problem, criterion: DescriptionLength, member: Candidate, fit: Candidate) -> Candidate:
    """Return `fit`, with the formula of `member` if that is exact or has the shorter description.

    A member that fixes some of the family's constants, as 3*sqrt(x) does in a power law, shares the family's discount.
    """
    nodes, length = member.expression.nodes, member.length
    loss = compute_final_losses(problem.build_population([nodes]), problem.X, problem.objective).item()
    fixed_count = len(fit.constants) - count_constants(FormulaTemplate.from_tree(nodes))
    if fit.family and fixed_count > 0:
        length = min(length, compute_family_length(criterion, fit.family, loss, fixed_count))
    if length < fit.length or criterion.compute_unexplained_variance(loss) < EXACT_VARIANCE:
        return fit._replace(length=min(length, fit.length), expression=member.expression)
    return fit
