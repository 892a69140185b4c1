"""Formula representations: a single `Expression`, or a `Population` of trees in a hash-consed `Store`."""

from vgp.expressions.expression import Expression
from vgp.expressions.population import Population
from vgp.expressions.postfix import Node, Variable
from vgp.expressions.store import NULL_NODE, Store

__all__ = ["NULL_NODE", "Expression", "Node", "Population", "Store", "Variable"]
