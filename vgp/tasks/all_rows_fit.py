"""The refit on all rows of constants that were fitted to a sample, by Gauss-Newton steps in bounded memory."""

from itertools import product

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.evaluation import Objective, build_evaluator
from vgp.evaluation.backends import select_gpu
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.final_losses import compute_final_losses
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.expressions.templates import FormulaTemplate
from vgp.optimization.least_squares import NormalEquations
from vgp.optimization.template_batch import TemplateBatch
from vgp.search import Problem
from vgp.search.description_length import DescriptionLength
from vgp.search.sampling import MAX_REFIT_ROWS, subsample_problem

_MAX_STEP_COUNT = 5
_TOLERANCE_NATS = 0.1  # about half a standard error
_MIN_UNROUNDING_NATS = 8.0  # four standard errors
_DAMPINGS, _INFINITE_DAMPING = (1e-10, 1e-6, 1e-3, 1.0), 1e30
_BYTES_PER_VALUE = 64  # for one node on one row of a tape: its value, its adjoints and the temporaries


@np.errstate(all="ignore")
def refit_on_all_rows(
    problem: Problem, template: FormulaTemplate, constants: Floats, is_round: Mask | bool = False
) -> Floats:
    """Return the values of the constants of `template` that minimize the loss of `problem`.

    Parameters
    ----------
    problem : Problem
        Of more than `MAX_REFIT_ROWS` rows, a sample of that size is used.
    template : FormulaTemplate
    constants : ndarray
        The optimum on a sample. It is so near that one step usually reaches the precision that the rows allow.
    is_round : ndarray of bool
        The constants that were rounded on the sample. Each keeps its value unless the rows reject it.
    """
    problem = subsample_problem(problem, MAX_REFIT_ROWS)
    criterion, is_round = DescriptionLength.from_objective(problem.objective), np.broadcast_to(is_round, len(constants))
    for _ in range(_MAX_STEP_COUNT if len(constants) else 0):
        equations, loss = _sum_normal_equations(problem, template, constants)
        nats_per_loss = criterion.row_count / 2 / criterion.compute_excess_loss(loss)
        is_fixed = _find_plausible_roundings(equations, is_round, nats_per_loss)
        # A rounded exponent may be what keeps a power of a negative base finite, so `is_round` is the fallback.
        masks = [is_round] if np.array_equal(is_fixed, is_round) else [is_fixed, is_round]
        for mask, damping in product(masks, _DAMPINGS):
            step, predicted_decrease = _compute_step(equations, mask, damping)
            if not predicted_decrease * nats_per_loss > _TOLERANCE_NATS:
                return constants
            trial, trial_loss = _run_line_search(problem, template, constants, step, loss)
            if trial_loss < loss:
                constants, is_round = trial, mask
                break
        else:
            break
        if abs(loss - trial_loss - predicted_decrease) * nats_per_loss < _TOLERANCE_NATS:  # the loss is quadratic
            break
    return constants


def _sum_normal_equations(
    problem: Problem, template: FormulaTemplate, constants: Floats
) -> tuple[NormalEquations, float]:
    """Return the normal equations and the mean loss at `constants`, accumulated over tiles of rows."""
    X, objective, size = problem.X, problem.objective, len(template.nodes)
    # Not Numba, whose tiles are so short that building a tape for each would dominate.
    backend = select_gpu(problem.context.backend, size * len(X)) or NumpyBackend()
    context, parts = ExecutionContext(backend), []
    tile_rows = min(backend.tile_rows, backend.cache_bytes // (_BYTES_PER_VALUE * size))
    for rows in (slice(start, start + tile_rows) for start in range(0, len(X), tile_rows)):
        evaluator = build_evaluator(context, np.asarray(X[rows], np.float64), reused=False)
        tile = Objective(objective.loss, objective.target[rows], objective.weights[rows])
        equations, losses = TemplateBatch(evaluator, tile, [template], np.zeros(1, np.intp)).linearize(constants[None])
        parts.append((*equations, losses))
    *sums, losses = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    return NormalEquations(*sums), losses.item()


def _compute_step(equations: NormalEquations, is_fixed: Mask, damping: float) -> tuple[Floats, float]:
    """Return the Gauss-Newton step of the other constants, and the decrease of the loss that it predicts."""
    step = np.where(is_fixed, 0.0, equations.solve(np.where(is_fixed, _INFINITE_DAMPING, damping))[0][0])
    return step, float(step @ equations.negative_gradient[0]) / 2


def _find_plausible_roundings(equations: NormalEquations, is_round: Mask, nats_per_loss: float) -> Mask:
    """Return `is_round` without the constants that significantly lower the loss if they are free."""
    masks = [is_round, *(is_round & (np.arange(len(is_round)) != index) for index in np.flatnonzero(is_round))]
    nats = np.array([_compute_step(equations, mask, _DAMPINGS[0])[1] for mask in masks]) * nats_per_loss
    if nats.max() > nats[0] + _MIN_UNROUNDING_NATS:
        return _find_plausible_roundings(equations, masks[nats.argmax()], nats_per_loss)
    return is_round


def _run_line_search(
    problem: Problem, template: FormulaTemplate, constants: Floats, step: Floats, loss: float
) -> tuple[Floats, float]:
    """Return the constants after `step`, and their mean loss. If it is not below `loss`, return the arguments.

    Reweighted least squares takes too short a step, so under a loss without a curvature it is doubled while that helps.
    """
    trial = np.clip(constants + step, *template.bounds)
    formulas = problem.build_population([template.build_tree(trial)])
    trial_loss = compute_final_losses(formulas, problem.X, problem.objective, problem.context).item()
    if not trial_loss < loss:
        return constants, loss
    if problem.objective.loss.curvature:
        return trial, trial_loss
    longer, longer_loss = _run_line_search(problem, template, constants, 2 * step, trial_loss)
    return (longer, longer_loss) if longer_loss < trial_loss else (trial, trial_loss)
