"""The threshold of Huber's loss, from the residuals of a pilot formula."""

from dataclasses import replace

import numpy as np

from vgp.evaluation import Objective
from vgp.expressions import Expression
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import Loss
from vgp.operators.losses import build_huber_loss
from vgp.search import Problem
from vgp.search.sampling import subsample_problem
from vgp.tasks.metrics import estimate_robust_std
from vgp.tasks.settings import Settings

_HUBER_THRESHOLD = 1.345  # in standard deviations; gives 95% of the efficiency of least squares on normal noise
_WINSORIZING_LIMIT = 8  # in standard deviations
_MAX_SCALE_ROWS = 20_000  # from which the noise scale is estimated


def is_huber(loss: Loss) -> bool:
    """Return whether `loss` is Huber's, with or without an explicit threshold."""
    return loss.name.partition("(")[0] == "huber"


def adapt_problem_to_pilot(settings: Settings, problem: Problem, pilot: Expression) -> Problem:
    """Return `problem` with its objective winsorized around `pilot`. For `terms`, `pilot` also becomes a guess."""
    guesses = (*problem.guesses, FormulaTemplate.from_tree(pilot.nodes)) if settings.uses_terms else problem.guesses
    return replace(problem, objective=_winsorize_objective(problem, pilot), guesses=guesses, cache={})


@np.errstate(all="ignore")
def _winsorize_objective(problem: Problem, pilot: Expression) -> Objective:
    """Set the Huber threshold from the residuals of `pilot`, and clip the targets to a band around its predictions.

    The gradient of the loss is constant beyond the threshold, so clipping does not move the optimum. It is needed
    because the search compares losses by their ratio, which a few very large residuals would keep close to 1.
    """
    objective, sample = problem.objective, subsample_problem(problem, _MAX_SCALE_ROWS)
    target = sample.objective.target
    errors = np.nan_to_num(np.abs(pilot(sample.X) - target), nan=np.inf, posinf=np.inf)
    min_std = max(1e-11 * estimate_robust_std(target - np.median(target)), 1e-14 * np.median(np.abs(target)))
    noise_std = max(estimate_robust_std(errors), min_std) or 1e-11 * np.abs(target).max() or 1.0
    # Two significant digits, because each distinct threshold compiles a new kernel.
    loss = (
        build_huber_loss(float(f"{_HUBER_THRESHOLD * noise_std:.2g}"))
        if objective.loss.name == "huber"
        else objective.loss
    )
    threshold = float(loss.derivative(np, np.float64(np.inf), 0.0))
    limit = max(_WINSORIZING_LIMIT * noise_std, 4 * threshold, 2 * float(np.quantile(errors, 0.9, method="higher")))
    predictions = pilot(problem.X)
    clipped = np.clip(objective.target, predictions - limit, predictions + limit)
    return replace(objective, loss=loss, target=np.where(np.isfinite(clipped), clipped, objective.target))
