"""The score of a formula: the logarithm of its expected loss on new rows, plus penalties.

The description length of a formula is its score plus the node penalty times its size.
"""

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import NULL_NODE
from vgp.optimization.levenberg_marquardt import AdditiveModelBatch, TreeSolver, VariableProjectionSolver
from vgp.search.terms.context import SearchContext

_MAX_DEGREES_OF_FREEDOM = 40  # `interpolation_factor` to this power is below any attainable loss


def score_formulas(context: SearchContext, roots: Ints, losses: Floats) -> Floats:
    """Return the scores of whole formulas with these mean `losses`, without the constraint penalties."""
    if not len(roots):
        return losses
    solver = TreeSolver(context.evaluator, context.objective, context.store, roots, trainable_only=True)
    return score_models(context, solver, losses)


def score_models(context: SearchContext, solver: VariableProjectionSolver, losses: Floats) -> Floats:
    """Return the scores of the models of `solver` with these mean `losses`, without the constraint penalties."""
    params, criterion = context.params, context.description_length
    baseline = criterion.compute_excess_loss(criterion.baseline_loss)
    ratios = solver.estimate_loo_ratios() if params.uses_leave_one_out else 1.0
    expected_losses = (losses - criterion.perfect_loss - criterion.fixed_loss) * ratios + criterion.fixed_loss
    expected_losses = np.maximum(expected_losses, criterion.floor)
    # With about as many parameters as rows, any formula can interpolate the data.
    freedom = np.clip(context.evaluator.row_count - solver.parameter_counts - 1, 0, _MAX_DEGREES_OF_FREEDOM)
    scores: Floats = np.log(np.maximum(expected_losses, baseline * params.interpolation_factor**freedom))
    scores += compute_singularity_penalties(context, solver.models.terms, losses)
    is_noisy = expected_losses >= params.noise_threshold * baseline
    if context.device_objective.is_quadratic and is_noisy.any():
        scores += is_noisy * compute_extrapolation_penalties(context, solver.models, losses)
    return scores + criterion.node_penalty * _compute_complexity_penalties(context, solver, is_noisy)


def compute_constraint_penalties(context: SearchContext, roots: Ints) -> Floats:
    """Return the penalty of each formula for its operators' extra costs; infinity if it violates a constraint."""
    extra_nodes = context.analyzer.compute_complexities(roots) - context.store.size[roots]
    penalties = context.description_length.node_penalty * extra_nodes
    return np.where(context.analyzer.check_constraints(roots), penalties, np.inf)


def compute_singularity_penalties(context: SearchContext, terms: Ints, losses: Floats) -> Floats:
    """Return the singularity penalty of each row of `terms`, which has shape (model_count, term_count).

    A singularity that lies only in the margin around the data is weighted by
    ``min(unexplained / noise_threshold, 1)**2``, so it costs an accurate formula almost nothing.
    """
    analyzer, weights = context.analyzer, np.zeros(len(terms))
    for index, model_terms in enumerate(terms.tolist()):
        if singular := list(filter(analyzer.has_singularity, model_terms)):
            unexplained = context.description_length.compute_unexplained_variance(losses.item(index))
            is_inside = any(map(analyzer.data_range_analyzer.has_singularity, singular))
            weights[index] = 1.0 if is_inside else min(unexplained / context.params.noise_threshold, 1.0) ** 2
    return context.params.singularity_penalty * weights


def compute_extrapolation_penalties(context: SearchContext, models: AdditiveModelBatch, losses: Floats) -> Floats:
    """Return the penalty of each model for predictions far outside the target's range on rows just outside the data.

    A correct formula may grow quickly there, so only divergence costs more than `extrapolation_penalty`.
    """
    params, execution, xp = context.params, context.execution, context.xp
    low, high = float(context.objective.target.min()), float(context.objective.target.max())
    terms = np.where(models.terms == NULL_NODE, 1, models.terms)  # padding has a zero coefficient
    values = context.extrapolation_evaluator.compute_values(context.store, terms.ravel())
    sums = (execution.to_device(models.coefficients[:, None, :]) @ xp.reshape(values, (*terms.shape, -1)))[:, 0, :]
    distances = xp.abs(sums + execution.to_device(models.offsets[:, None] - (low + high) / 2))
    violations = xp.maximum(distances - (high - low) * (0.5 + params.extrapolation_margin), 0.0)
    mean_squares = np.nan_to_num(execution.to_host(xp.mean(xp.square(violations), axis=1)), nan=np.inf)
    if context.objective.precisions is not None:  # the noise out there is that of the largest predictions
        mean_squares = mean_squares * context.objective.precisions.min()
    growth = np.log1p(2 * mean_squares / context.description_length.compute_excess_loss(losses))
    divergence = np.maximum(growth - params.divergence_threshold, 0) / params.divergence_scale
    penalties: Floats = np.fmin(growth, params.extrapolation_penalty) + np.nan_to_num(divergence, posinf=0.0)
    return penalties


def _compute_complexity_penalties(context: SearchContext, solver: VariableProjectionSolver, is_noisy: Mask) -> Floats:
    """Return the complexity penalty of each model in nodes; it is negative for a linear model."""
    terms, discount = solver.models.terms, context.params.linear_discount
    nodes = np.array([sum(map(context.analyzer.get_complexity_penalty, row)) for row in terms.tolist()])
    if solver.solves_coefficients:
        nodes = nodes - discount * (context.store.size[terms] == 1).sum(axis=1)
    # Without noise the first two discounts are withheld, so that an expanded form cannot beat a shorter one.
    return np.where(is_noisy, nodes, np.maximum(nodes, np.minimum(nodes + 2 * discount, 0)))
