"""The description length, which trades the loss of a formula against its size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.evaluation import Objective

NATS_PER_NODE = 1.4  # approximately the log-likelihood that the best of many candidate nodes gains on pure noise
_NONCONSTANT_NATS = 6.0
_MIN_NODE_PENALTY = 0.0012  # for any row count, a node must reduce the loss by this fraction
_RELATIVE_ROUNDING_ERROR = 3e-13  # errors below this fraction of the target are attributed to floating-point arithmetic
_MAX_PARAMETERS_PER_ROW = 0.999  # keeps the small-sample correction finite


def compute_node_penalty(row_count: float, nats_per_node: float = NATS_PER_NODE) -> float:
    """Convert `nats_per_node` to a difference in log loss on `row_count` independent rows."""
    return 2 * nats_per_node / row_count


@dataclass(frozen=True)
class DescriptionLength:
    """The criterion ``log(excess loss) + node_penalty * size``.

    Its unit is nats per half row, so a difference of 0.01 corresponds to 1% of the loss. All losses are mean losses,
    before `Loss.transform_mean`.

    Attributes
    ----------
    node_penalty : float
        The length of one node.
    row_count : float
        The effective number of rows.
    floor : float
        The smallest excess loss that is distinguishable from zero.
    perfect_loss : float
        The loss from which the excess is measured. A negative log-likelihood is not zero for a perfect prediction.
    baseline_loss : float
        The loss of the best constant.
    small_sample_weight : float
        The weight of the correction ``f**2 / (1 - f)``, where ``f`` is parameters per row. AICc has 2.
    fixed_loss : float
        The part of the excess loss that overfitting does not multiply. For a rare class it is most of the offset.
    """

    node_penalty: float
    row_count: float
    floor: float = 1e-300
    perfect_loss: float = 0.0
    baseline_loss: float = 1.0
    small_sample_weight: float = 0.0
    fixed_loss: float = 0.0

    @classmethod
    @np.errstate(all="ignore")
    def from_objective(cls, objective: Objective) -> DescriptionLength:
        """Derive the criterion from the loss, target and weights of `objective`."""
        loss, mean = objective.loss, objective.compute_mean(np.positive)

        def compute_loss(predict: Callable[[Floats], Floats]) -> float:
            return objective.compute_mean(lambda target: loss.function(np, loss.link(predict(target)), target))

        perfect = compute_loss(np.positive)
        if not np.isfinite(perfect):  # 0*log(0) stands for its limit
            perfect = compute_loss(lambda target: np.where(target == 0, 1e-300, target))
        perfect = perfect if np.isfinite(perfect) else 0.0
        perturbed = compute_loss(lambda target: target * (1 + _RELATIVE_ROUNDING_ERROR))
        floor = abs(perturbed - perfect) + 1e-14 * abs(perfect)
        row_count = 1 / float(objective.frequencies @ objective.frequencies)  # Kish's effective sample size
        node_penalty = max(compute_node_penalty(row_count), _MIN_NODE_PENALTY)
        baseline = compute_loss(lambda target: np.full_like(target, mean))
        # A rare class has a baseline far below the usual offset, which would hide all of its gain. The offset is then
        # lowered, but a node still costs the nats of one observation, whose weight is the smallest.
        min_offset = NATS_PER_NODE * float(objective.frequencies.min()) / node_penalty if loss.ratio_offset else 0.0
        offset = min(loss.ratio_offset, max(min_offset, (baseline - perfect) / 3))
        return cls(
            node_penalty=node_penalty,
            row_count=row_count,
            floor=max(floor if np.isfinite(floor) else 0.0, 1e-300),
            perfect_loss=perfect - offset,
            baseline_loss=baseline,
            fixed_loss=offset and offset * (1 - offset / loss.ratio_offset),
        )

    @property
    def nonconstant_penalty(self) -> float:
        """The extra length of any formula other than a constant, since some short formula fits most noise slightly."""
        return min(compute_node_penalty(self.row_count, _NONCONSTANT_NATS), 1.0)

    def compute_excess_loss[Losses: (float, Floats)](self, losses: Losses) -> Losses:
        """Return ``losses - perfect_loss``, at least `floor`."""
        excess: Losses = np.maximum(losses - self.perfect_loss, self.floor)
        return excess

    def compute_unexplained_variance(self, loss: float) -> float:
        """Return the excess of `loss` relative to that of the best constant; for squared error, 1 - R²."""
        return float(self.compute_excess_loss(loss) / self.compute_excess_loss(self.baseline_loss))

    def compute_lengths(
        self, losses: Floats | float, sizes: Ints | Floats | int, parameter_counts: Ints | int = 0
    ) -> Floats:
        """Return the description lengths of formulas, up to a common constant.

        Parameters
        ----------
        losses : ndarray or float
            Mean losses.
        sizes : ndarray or int
            Node counts.
        parameter_counts : ndarray or int
            Numbers of fitted constants, which matter only if `small_sample_weight` is not zero.
        """
        fraction = np.minimum(parameter_counts / self.row_count, _MAX_PARAMETERS_PER_ROW)
        correction = self.small_sample_weight * fraction**2 / (1 - fraction)
        lengths: Floats = np.log(self.compute_excess_loss(np.asarray(losses))) + self.node_penalty * sizes + correction
        return lengths
