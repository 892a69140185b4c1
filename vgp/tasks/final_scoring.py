"""From the final formulas of a search to a model: their rounding, their scoring and one refit, on all rows."""

from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation import Objective
from vgp.evaluation.final_losses import compute_final_losses
from vgp.expressions import Expression, Population
from vgp.expressions.postfix import Tree, get_constants
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import CONSTANT
from vgp.optimization.rounding import is_round_number, round_to_noise_level
from vgp.search import Algorithm, Problem
from vgp.search.description_length import DescriptionLength
from vgp.search.pareto import select_front_indices
from vgp.tasks.all_rows_fit import refit_on_all_rows
from vgp.tasks.regression import RegressionModel, select_formula_clamped
from vgp.tasks.settings import Settings


class _ScoredFront(NamedTuple):
    unrounded: Population  # `formulas` as the search returned them
    formulas: Population
    mean_losses: Floats


@np.errstate(all="ignore")
def build_regression_model(
    settings: Settings,
    algorithm: Algorithm[Any],
    problem: Problem,
    candidates: Population,
    reported_objective: Objective,
) -> RegressionModel:
    """Round the constants of a search's final formulas, score them on all rows and keep the Pareto front.

    If the search fitted its constants to a sample, the formula that `settings` selects is refitted to all rows.

    Parameters
    ----------
    settings : Settings
    algorithm : Algorithm
        The algorithm that searched `problem`. Its fallback formulas are added to `candidates`.
    problem : Problem
        The problem as searched. Its objective defines the description lengths.
    candidates : Population
        The formulas that the search returned.
    reported_objective : Objective
        The objective that defines the front and its losses. It differs from `problem.objective` if the search ran on
        winsorized targets.

    Returns
    -------
    RegressionModel
        A model with `chosen=0`. Its front is empty if no formula has a finite loss.
    """
    empty = candidates[:0]
    candidates = empty.concatenate(algorithm.build_fallback_formulas(problem)).concatenate(candidates)
    front = _extend_front(algorithm, problem, reported_objective, _ScoredFront(empty, empty, np.empty(0)), candidates)
    model = _build_front_model(algorithm, problem, reported_objective, front)
    if not model.front or len(problem.X) <= settings.count_sample_rows(len(problem.names)):
        return model
    selected = front.unrounded[select_formula_clamped(model, settings.choice).chosen]
    if (tree := _refit_formula(settings, problem, selected)) == selected.nodes:
        return model
    front = _extend_front(algorithm, problem, reported_objective, front, problem.build_population([tree]))
    return _build_front_model(algorithm, problem, reported_objective, front)


def _extend_front(
    algorithm: Algorithm[Any], problem: Problem, objective: Objective, front: _ScoredFront, candidates: Population
) -> _ScoredFront:
    """Round `candidates` to their significant digits, score them under `objective` and merge them into `front`."""
    formulas, checker = candidates, problem.checker
    if algorithm.rounds_constants:
        formulas = round_to_noise_level(candidates, problem.X, problem.objective)
    mean_losses = _compute_mean_losses(problem, formulas, objective)
    if checker and checker.shapes:
        mean_losses[~checker.shapes.verify_formulas(formulas.store, formulas.roots)] = np.inf
    # Undo the rounding where it moved an argument outside its operator's domain, or broke a shape constraint.
    if (is_invalid := np.isinf(mean_losses) & (formulas.roots != candidates.roots)).any():
        formulas = candidates.with_roots(np.where(is_invalid, candidates.roots, formulas.roots))
        mean_losses[is_invalid] = _compute_mean_losses(problem, candidates[is_invalid], objective)
    formulas, mean_losses = front.formulas.concatenate(formulas), np.append(front.mean_losses, mean_losses)
    indices = select_front_indices(formulas, mean_losses, checker)
    return _ScoredFront(front.unrounded.concatenate(candidates)[indices], formulas[indices], mean_losses[indices])


def _build_front_model(
    algorithm: Algorithm[Any], problem: Problem, reported_objective: Objective, front: _ScoredFront
) -> RegressionModel:
    """Return the model with `front`, which was scored under `reported_objective`, and its description lengths."""
    unrounded, formulas, mean_losses = front
    sizes = problem.checker.compute_complexities(formulas.store, formulas.roots) if problem.checker else formulas.sizes
    is_search_objective = reported_objective is problem.objective
    search_losses = mean_losses if is_search_objective else _compute_mean_losses(problem, formulas, problem.objective)
    criterion = DescriptionLength.from_objective(problem.objective)
    is_constant = formulas.store.code[formulas.roots] == CONSTANT
    lengths = criterion.compute_lengths(search_losses, sizes) + np.where(is_constant, 0, criterion.nonconstant_penalty)
    lengths += algorithm.compute_penalties(problem, unrounded)
    return RegressionModel(
        front=tuple(formulas),
        loss=reported_objective.loss.name,
        losses=tuple(reported_objective.loss.transform_mean(mean_losses).tolist()),
        description_lengths=tuple(lengths.tolist()),
        chosen=0,
        weighted_sizes=tuple(sizes.tolist()) if (sizes != formulas.sizes).any() else (),
    )


def _compute_mean_losses(problem: Problem, formulas: Population, objective: Objective) -> Floats:
    mean_losses = compute_final_losses(formulas, problem.X, objective, problem.context)
    return np.where(np.isfinite(mean_losses), mean_losses, np.inf)


def _refit_formula(settings: Settings, problem: Problem, formula: Expression) -> Tree:
    """Refit the named constants of the form, or else the literals. Units may depend on those that are round."""
    if settings.form is not None:
        form = FormulaTemplate.parse(settings.form, problem.names)
        return form.build_tree(refit_on_all_rows(problem, form, form.extract_values(formula.nodes)))
    is_round = is_round_number(get_constants(formula.nodes))
    template = FormulaTemplate.from_literals(formula.nodes, is_free := ~is_round | (settings.units is None))
    return template.build_tree(refit_on_all_rows(problem, template, template.initial_values, is_round[is_free]))
