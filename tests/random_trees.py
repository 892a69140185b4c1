"""Random trees, and input matrices with floating-point edge cases, for property tests."""

import numpy as np

from vgp import Expression, Population
from vgp.expressions import Store
from vgp.operators import Operator, builtin
from vgp.search.variation import TreeGenerator

NAMES = ("a", "b", "c")
BUILTIN_OPERATORS = [value for value in vars(builtin).values() if isinstance(value, Operator)]
EDGE_VALUES = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, np.nan, np.inf, -np.inf, 1e30, -1e300, 1e-310, 1e-40, 1.7e9, 100.0]
# Column names that are keywords, constants or markup in some export language.
SPECIAL_NAMES = [
    *["N", "E", "I", "gamma", "lambda", "sin", "pi", "X", "np", "t1", "row", "double", "NAN", "M_PI", "len", "square"],
    *["flow rate", "flow_rate", "flow-rate", "2nd", "Temp (°C)", "温度", "", "a`b", "50% {x} $y$ #1 & ^~"],
    *['"""\nraise SystemExit #', "*/ ??/\n#error \\", "\\end{document}"],
]


def make_tree_generator(seed, operators=BUILTIN_OPERATORS, max_depth=8, max_size=60):
    return TreeGenerator(np.random.default_rng(seed), Store(len(NAMES)), operators, 3.0, max_depth, max_size)


def make_population(generator, count, depth=4):
    return Population(generator.store, generator.generate_ramped(count, depth), NAMES)


def apply_crossover(generator, trees):
    paths = generator.select_subtrees(generator.rng.choice(trees.roots, len(trees)))
    return trees.with_roots(generator.replace_subtrees(paths, paths.nodes[::-1]))


def make_inputs(seed, row_count, edge_fraction=0.15):
    rng, shape = np.random.default_rng(seed), (row_count, len(NAMES))
    return np.where(rng.random(shape) < edge_fraction, rng.choice(EDGE_VALUES, shape), rng.normal(0, 2, shape))


def parse_formula(text):
    return Expression.parse(text, NAMES)
