"""A competitor in the ranking, and the description length of a form that is known beforehand."""

import math
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.postfix import get_constants
from vgp.expressions.templates import FormulaTemplate
from vgp.optimization.rounding import is_simple_number
from vgp.search.description_length import NATS_PER_NODE, DescriptionLength
from vgp.tasks.alternatives.catalogue import Family
from vgp.tasks.uncertainty import Uncertainty

# A form that is known beforehand is described by its constants alone, so it counts as this many nodes.
_NODES_PER_CONSTANT, _BASE_NODES, _MAX_DISCOUNT_NODES = 2, 0.5, 16
_CATALOGUE_NATS = 2.0  # for the choice of a family: the best of dozens fits almost any smooth curve
_NODES_PER_FIXED_CONSTANT, _MIN_DEGREES_OF_FREEDOM = 0.5, 1.5
EXACT_VARIANCE = 1e-8  # the unexplained variance up to which a formula is exact


class Candidate(NamedTuple):
    """A member of the front, or a fitted family or guess, which `score_fits` completes."""

    length: float
    expression: Expression
    family: Family | None = None
    constants: Floats = np.empty(0)  # of the family's template
    is_guess: bool = False
    uncertainty: Uncertainty | None = None  # of `constants`


def compute_family_length(criterion: DescriptionLength, family: Family, loss: float, fixed_count: int = 0) -> float:
    """Return the description length of `family` at the mean `loss`, with `fixed_count` constants at simple values."""
    free_count = count_constants(family.template) - fixed_count
    if criterion.row_count - free_count < _MIN_DEGREES_OF_FREEDOM:
        return math.inf
    node_count = count_family_nodes(family) - (_NODES_PER_CONSTANT - _NODES_PER_FIXED_CONSTANT) * fixed_count
    # The last term is generalized cross-validation, the expectation of the search's leave-one-out correction.
    penalty = criterion.nonconstant_penalty - 2 * math.log1p(-free_count / criterion.row_count)
    return float(criterion.compute_lengths(loss, 0)) + criterion.node_penalty * node_count + penalty


def count_family_nodes(family: Family) -> float:
    """Return the size that `family` counts as, including its prior."""
    nodes = _BASE_NODES + _NODES_PER_CONSTANT * count_constants(family.template)
    prior_nats = _CATALOGUE_NATS * bool(family.starts) - math.log(family.prior)  # a guess has no `starts`
    return max(nodes, len(family.template.nodes) - _MAX_DISCOUNT_NODES) + prior_nats / NATS_PER_NODE


def count_constants(template: FormulaTemplate) -> int:
    """Count the named constants, and the literals that may come from an earlier fit to the same data."""
    return len(template.constant_names) + int(np.count_nonzero(~is_simple_number(get_constants(template.nodes))))
