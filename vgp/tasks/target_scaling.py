"""A target whose squares would overflow or underflow: search in another unit, and convert back."""

import math
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require
from vgp.expressions import Expression, Node, Variable
from vgp.expressions.postfix import Tree, get_constants, replace_constants, round_to_digits
from vgp.expressions.simplification import simplify_tree
from vgp.operators import Operator, builtin
from vgp.random_streams import sample_row_indices
from vgp.search.pareto import find_nondominated
from vgp.search.prior.constraints import transform_output_range
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import MAX_TARGET_MAGNITUDE, MIN_TARGET_MAGNITUDE, Settings

_FACTOR_NODE_COUNT = 2
_MAX_EXPONENT = 307
_MAX_SEARCHED_RATIO = 1e50  # to the median; it leaves room for the squares of weights and of rounding errors
_MAX_LOG_ERROR = 2.0  # of a prediction that agrees with an excluded row, on which the formula extrapolates
_MAX_CHECKED_ROWS, _SIMPLIFICATION_TOLERANCE = 10_000, 1e-9
# The degree of homogeneity of each reported loss. "mse" is reported as "rmse", since it can overflow.
_LOSS_DEGREES = {"mse": 1, "rmse": 1, "mae": 1, "quantile": 1, "poisson": 1, "relative": 0}


def find_target_scale(y: Floats) -> float:
    """Return the power of 10 by which the search must divide `y`; it is 1 unless `y` is extremely large or small.

    Raises
    ------
    InputError
        If the squares of the typical and of the largest value cannot both be represented in any unit.
    """
    if not (magnitude := _find_extreme_magnitude(y)):
        return 1.0
    require(
        find_magnitude_limit(y) == math.inf,
        f"The target reaches {magnitude:.3g}, over 1e140 times its median magnitude. "
        "Remove that row if the value is a placeholder, or else fit the logarithm.",
    )
    return float(f"1e{max(math.floor(math.log10(magnitude)), -_MAX_EXPONENT)}")


def find_magnitude_limit(y: Floats) -> float:
    """Return the largest magnitude that a regression searches on; infinity if one unit can represent all squares."""
    if not (magnitude := _find_extreme_magnitude(y)):
        return math.inf
    median = float(np.quantile(np.abs(y[y != 0]), 0.5, method="lower"))
    return math.inf if median / magnitude >= MIN_TARGET_MAGNITUDE else _MAX_SEARCHED_RATIO * median


@np.errstate(all="ignore")
def restore_excluded_rows(model: RegressionModel, X: Floats, y: Floats, rows: Ints) -> RegressionModel:
    """Convert the outliers of a `model` fitted without `rows` to indices of `y`, and add the `rows` that it misses."""
    is_missed = ~(np.abs(np.log(model.expression(X[rows]) / y[rows])) < _MAX_LOG_ERROR)
    outliers = np.union1d(np.delete(np.arange(len(y)), rows)[list(model.outliers)], rows[is_missed])
    noise_model = model.noise_model and replace(model.noise_model, outlier_fraction=len(outliers) / len(y))
    return replace(model, outliers=tuple(outliers.tolist()), noise_model=noise_model)


def _find_extreme_magnitude(y: Floats) -> float:
    """Return the largest magnitude in `y` if its square overflows or underflows, and otherwise 0."""
    magnitude = max(float(y.max(initial=0)), -float(y.min(initial=0)))
    return 0.0 if not magnitude < math.inf or MIN_TARGET_MAGNITUDE <= magnitude <= MAX_TARGET_MAGNITUDE else magnitude


def scale_settings(settings: Settings, scale: float) -> Settings:
    """Return the settings of the search for the target divided by `scale`.

    Raises
    ------
    InputError
        If the loss depends on the unit of the target, or the options forbid multiplying a formula by `scale`.
    """
    prefix, loss = f"The target reaches {scale:g}, so the search divides it by that. This needs", settings.resolved_loss
    losses = ", ".join(_LOSS_DEGREES)
    require(loss.name.partition("(")[0] in _LOSS_DEGREES, f"{prefix} one of the losses {losses}, not {loss}.")

    def divide_formula(text: str) -> str:
        formula, separator, initial_values = text.partition(";")
        return f"({formula})/{scale!r}{separator}{initial_values}"

    if settings.form is not None:
        return replace(settings, form=divide_formula(settings.form))
    max_size = settings.resolved_max_size - _FACTOR_NODE_COUNT
    has_depth_limit = settings.constraints is not None and settings.constraints.max_depth is not None
    is_allowed = max_size > 0 and builtin.mul in settings.resolved_operators and not has_depth_limit
    require(is_allowed, f"{prefix} * among the operators, a max_size of at least 3, and no max_depth.")
    guesses = settings.guesses and [divide_formula(str(guess)) for guess in settings.guesses]
    constraints = transform_output_range(settings.constraints, lambda bound: bound / scale)
    return replace(settings, max_size=max_size, guesses=guesses, constraints=constraints)


def unscale_model(
    model: RegressionModel, settings: Settings, scale: float, X: Floats, lag_count: int = 0
) -> RegressionModel:
    """Convert a `model` that was fitted with `scale_settings(settings, scale)` to the unit of the target.

    `X` holds the training inputs. Its first `lag_count` columns are lags of the target, which the fit saw divided too.
    """
    rows = sample_row_indices(len(X), _MAX_CHECKED_ROWS)
    unscale_formula = partial(_unscale_formula, settings=settings, scale=scale, X=X[rows], lag_count=lag_count)
    front = list(map(unscale_formula, model.front))
    losses = np.sqrt(model.losses) if model.loss == "mse" else np.array(model.losses)
    losses *= scale ** _LOSS_DEGREES[model.loss.partition("(")[0]]
    sizes = np.add(model.sizes, [new.size - old.size for new, old in zip(front, model.front, strict=True)])
    noise_model = model.noise_model
    # The factors merge with the constants of some formulas only.
    kept = find_nondominated(sizes, np.where(sizes > (settings.max_size or np.inf), np.inf, losses)).tolist()
    return replace(
        model,
        front=tuple(front[index] for index in kept),
        loss="rmse" if model.loss == "mse" else model.loss,
        losses=tuple(losses[kept].tolist()),
        description_lengths=tuple(model.description_lengths[index] for index in kept),
        chosen=kept.index(min((index for index in kept if index >= model.chosen), default=max(kept))),
        noise_model=noise_model and replace(noise_model, constant_std=noise_model.constant_std * scale),
        alternatives=tuple(  # without the named constants, which refer to the scaled target
            replace(each, expression=unscale_formula(each.expression), constant_names=(), estimates=())
            for each in model.alternatives
        ),
        weighted_sizes=model.weighted_sizes and tuple(sizes[kept].tolist()),
    )


@np.errstate(all="ignore")
def _unscale_formula(formula: Expression, settings: Settings, scale: float, X: Floats, lag_count: int) -> Expression:
    if settings.form is not None:
        return replace(formula, nodes=formula.nodes[:-_FACTOR_NODE_COUNT])
    lags = map(Variable, range(lag_count))
    divided_lags: dict[Node, Tree] = {lag: (1 / scale, lag, builtin.mul) for lag in lags}
    nodes = chain.from_iterable(divided_lags.get(node, (node,)) for node in formula.nodes)
    product = replace(formula, nodes=(scale, *nodes, builtin.mul))
    tree = simplify_tree(product.nodes, settings.resolved_operators)
    constants, expected = get_constants(tree), product(X)
    has_new_operators = {node for node in tree if isinstance(node, Operator)} - {*settings.resolved_operators}
    if len(tree) > product.size or has_new_operators or not np.isfinite(constants).all():
        return product
    errors = np.abs(replace(formula, nodes=tree)(X) - expected)
    if not errors.max() <= _SIMPLIFICATION_TOLERANCE * np.abs(expected).max():  # a subtree overflows or underflows
        return product
    rounded = round_to_digits(constants, 15)  # 1e156 * 3e-156 is not exactly 3
    constants = np.where(np.abs(rounded - constants) <= 2 * np.abs(np.spacing(constants)), rounded, constants)
    return replace(formula, nodes=simplify_tree(replace_constants(tree, constants), settings.resolved_operators))
