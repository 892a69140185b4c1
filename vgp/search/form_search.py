"""Multi-start optimization of the named constants of a given formula."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require
from vgp.evaluation import Evaluator, Objective
from vgp.evaluation.backends import build_sample_evaluator
from vgp.expressions import Expression, Population, Store
from vgp.expressions.templates import FormulaTemplate
from vgp.operators.losses import mse
from vgp.optimization.named_constants import fit_form
from vgp.optimization.oscillations import Oscillation, find_oscillations
from vgp.optimization.template_coordinates import TemplateCoordinates, find_linear_constants
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.deadline import SearchCancelled
from vgp.search.description_length import DescriptionLength, compute_node_penalty
from vgp.search.form_starts import draw_frequencies, draw_starts, list_equivalent_starts
from vgp.search.pareto import ParetoFront
from vgp.search.sampling import subsample_problem

# Each round runs the stages (iterations, surviving starts) on a small sample, and refines the rest on a larger one.
_COARSE_STAGES, _COARSE_ROW_COUNT = ((2, 64), (6, 12)), 200
_REFINED_ITERATIONS, _REFINED_ROW_COUNT = 40, 1000
_PERIODOGRAM_ROW_COUNT = 20_000
_MIN_IMPROVEMENT = 1e-4  # of the description length, which is about the relative decrease of the loss
_PHASE_ROUNDING_ERROR = 1e-7  # in radians
FINAL_SAMPLE_ROWS = 20_000
_MAX_FINAL_NODE_ROWS = 15_000_000
_MAX_STAGNANT_ROUNDS = 6


class FormSearchState(NamedTuple):
    """The best local optimum found so far.

    Attributes
    ----------
    constants : ndarray
        The value of each named constant.
    loss : float
        The mean loss on the sample.
    stagnation_count : int
        The number of rounds since the last improvement.
    """

    constants: Floats
    loss: float = np.inf
    stagnation_count: int = 0


@dataclass
class FormSearch(Algorithm[FormSearchState]):
    """The algorithm behind the ``form`` setting: multi-start Levenberg-Marquardt with variable projection.

    Each generation is one round of random starts. The search is solved after six rounds without improvement, or after
    one round if the formula is linear in all its constants.

    Parameters
    ----------
    form : FormulaTemplate
        The formula whose named constants are fitted.
    """

    form: FormulaTemplate

    name: ClassVar[str] = "form"
    finalize_time_fraction: ClassVar[float] = 0.3
    rounds_constants: ClassVar[bool] = False

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[FormSearchState]:
        """Run the first round, which includes the form's initial values."""
        return self.step(rng, problem, _create_initial_state(self.form))

    def step(self, rng: np.random.Generator, problem: Problem, state: FormSearchState) -> StepResult[FormSearchState]:
        """Run one round of random starts."""
        best = _run_round(rng, problem, self.form, state)
        has_unique_optimum = find_linear_constants(self.form).all() and np.isfinite(best.loss)
        losses = problem.objective.loss.transform_mean(np.array([best.loss]))
        solved = bool(has_unique_optimum or best.stagnation_count >= _MAX_STAGNANT_ROUNDS)
        return StepResult(best, problem.build_population([self.form.build_tree(best.constants)]), losses, solved)

    def init_from_formulas(
        self, rng: np.random.Generator, problem: Problem, formulas: Population
    ) -> StepResult[FormSearchState]:
        """Run a round that starts from the constants of the first of `formulas`."""
        if not len(formulas):
            return self.init(rng, problem)
        return self.step(rng, problem, FormSearchState(self.form.extract_values(formulas[0].nodes)))

    def finalize(self, problem: Problem, state: FormSearchState, front: ParetoFront) -> Population:
        """Refine the best optimum on up to 20,000 rows, and then on as many as the memory limit allows."""
        constants = state.constants
        with suppress(SearchCancelled):
            row_counts = FINAL_SAMPLE_ROWS, _MAX_FINAL_NODE_ROWS // len(self.form.nodes)
            for max_rows in row_counts if self.form.constant_names else ():
                X = np.asarray(subsample_problem(problem, _REFINED_ROW_COUNT).X, np.float64)
                coordinates = TemplateCoordinates.from_template(self.form, X)
                constants = fit_form(*_build_sample(problem, max_rows), coordinates, constants[None], 300, 1e-16)[0][0]
        return problem.build_population([self.form.build_tree(constants)])

    def build_fallback_formulas(self, problem: Problem) -> Population:
        """Return no formula, since the form with its initial values could be mistaken for a fit."""
        return problem.build_population()


def fit_guesses(rng: np.random.Generator, problem: Problem, store: Store) -> Ints:
    """Fit the named constants of `problem.guesses`, insert the trees into `store`, and return their roots.

    Raises
    ------
    InputError
        If no constants are found that give a guess a finite loss.
    """
    roots = []
    for form in problem.guesses:
        best = fit_guess(rng, problem, form)
        formula = Expression(form.build_tree(best.constants), problem.names)
        require(np.isfinite(best.loss), f"The guess {formula:.4} does not have a finite loss on the training rows.")
        roots.append(store.insert_tree(formula.nodes))
    return np.array(roots, np.intp)


def fit_guess(rng: np.random.Generator, problem: Problem, form: FormulaTemplate) -> FormSearchState:
    """Return the best constants of `form` after two rounds of random starts."""
    return _run_round(rng, problem, form, _run_round(rng, problem, form, _create_initial_state(form)))


def _create_initial_state(form: FormulaTemplate) -> FormSearchState:
    return FormSearchState(np.clip(np.nan_to_num(form.initial_values, nan=1.0), *form.bounds))


@np.errstate(all="ignore")
def _run_round(
    rng: np.random.Generator, problem: Problem, form: FormulaTemplate, best: FormSearchState
) -> FormSearchState:
    evaluator, objective = _build_sample(problem, _REFINED_ROW_COUNT)
    if not form.constant_names:
        trees = problem.build_population([form.nodes])
        (loss,) = evaluator.compute_mean_losses(trees.store, trees.roots, objective.loss.function, objective)
        return FormSearchState(best.constants, float(loss), _MAX_STAGNANT_ROUNDS)
    X = np.asarray(subsample_problem(problem, _REFINED_ROW_COUNT).X, np.float64)
    coordinates, oscillations = TemplateCoordinates.from_template(form, X), find_oscillations(form, X)
    surrogate, criterion = build_mse_surrogate(objective), DescriptionLength.from_objective(objective)

    def refine_starts(starts: Floats) -> tuple[Floats, Floats]:
        optima, losses = fit_form(evaluator, surrogate, coordinates, starts, _REFINED_ITERATIONS)
        if objective.loss.function is mse.function:
            return optima, losses
        starts = np.vstack((optima, fit_form(evaluator, surrogate, coordinates, starts, 0)[0], starts[:1]))
        return fit_form(evaluator, objective, coordinates, starts, _REFINED_ITERATIONS)

    starts = draw_starts(rng, form, coordinates, X, objective.target, best.constants)
    if oscillations:
        sample = subsample_problem(problem, _PERIODOGRAM_ROW_COUNT)
        starts = draw_frequencies(rng, form, oscillations, sample.X, sample.objective.target, best.constants, starts)
    coarse_evaluator, coarse_objective = _build_sample(problem, _COARSE_ROW_COUNT)
    for iterations, survivor_count in _COARSE_STAGES:
        starts, losses = fit_form(
            coarse_evaluator, build_mse_surrogate(coarse_objective), coordinates, starts, iterations
        )
        starts = starts[np.argsort(losses, kind="stable")[:survivor_count]]
    optima, losses = refine_starts(np.vstack((best.constants, starts)))
    optima, losses = np.vstack((best.constants, optima)), np.append(best.loss, losses)
    lengths = _compute_lengths(form, oscillations, criterion, optima, losses)
    index = _select_optimum(form, oscillations, optima, lengths)
    is_better = lengths[index] < lengths[0] - _MIN_IMPROVEMENT
    if len(starts := list_equivalent_starts(form, coordinates, oscillations, X, optima[index])):
        equivalents, equivalent_losses = refine_starts(starts)
        optima, losses = np.vstack((optima[index], equivalents)), np.append(losses[index], equivalent_losses)
        lengths = _compute_lengths(form, oscillations, criterion, optima, losses)
        index = _select_optimum(form, oscillations, optima, lengths)
    return FormSearchState(optima[index], float(losses[index]), 0 if is_better else best.stagnation_count + 1)


def _build_sample(problem: Problem, max_rows: int) -> tuple[Evaluator, Objective]:
    """Return the evaluator and objective of a row sample, in float64 regardless of the problem's precision."""
    sample = subsample_problem(problem, max_rows)
    return build_sample_evaluator(problem.context.backend, sample.X, problem.context.poll), sample.objective


def build_mse_surrogate(objective: Objective) -> Objective:
    """Approximate `objective` by weighted least squares, which variable projection requires."""
    magnitudes = np.abs(objective.target)
    scale = np.quantile(magnitudes[magnitudes > 0], 0.1) if magnitudes.any() else 1.0
    weights = objective.weights / (1 + magnitudes / scale) ** (2 * (objective.loss.noise_power or 0))
    return Objective(mse, objective.target, weights / weights.sum())


def _compute_lengths(
    form: FormulaTemplate, oscillations: list[Oscillation], criterion: DescriptionLength, optima: Floats, losses: Floats
) -> Floats:
    """Return the description length of each of `optima`, in which a frequency has the prior density 1/frequency².

    Regularly spaced rows fit infinitely many frequencies alike, and rounding or jitter would otherwise decide between
    them. The prior is centered on the user's initial value, if there is one.
    """
    excess_losses, initial = criterion.compute_excess_loss(losses), _create_initial_state(form).constants
    if oscillations:  # the rounding error of a large phase exceeds the criterion's floor
        excess_losses = excess_losses + _PHASE_ROUNDING_ERROR**2 * criterion.compute_excess_loss(
            criterion.baseline_loss
        )
    lengths = np.log(excess_losses)
    for oscillation in oscillations:
        log_cycles = np.log1p(np.abs(oscillation.compute_spans(np.vstack((initial, optima)))) / math.tau)
        center = 0.0 if np.isnan(form.initial_values[oscillation.constant_index]) else log_cycles[0]
        lengths += compute_node_penalty(criterion.row_count, 2.0) * np.abs(log_cycles[1:] - center)
    return np.nan_to_num(lengths, nan=np.inf, posinf=np.inf)


def _select_optimum(form: FormulaTemplate, oscillations: list[Oscillation], optima: Floats, lengths: Floats) -> int:
    """Return the index of the lowest of `lengths`.

    Among equal ones, prefer the optimum nearest to the user's initial values, then small and positive constants.
    """
    ties, initial = np.flatnonzero(lengths <= lengths.min() + 1e-6), np.nan_to_num(form.initial_values)
    sign_penalties = np.full(len(initial), 2.0)
    sign_penalties[[oscillation.phase_index for oscillation in oscillations if oscillation.phase_index is not None]] = 0
    distances = np.log1p(np.abs(optima[ties] - initial)) + sign_penalties * ((optima[ties] < 0) != (initial < 0))
    user_distances = distances[:, ~np.isnan(form.initial_values)].sum(axis=1)
    return int(ties[np.lexsort((distances.sum(axis=1), user_distances > user_distances.min() + 0.01))[0]])
