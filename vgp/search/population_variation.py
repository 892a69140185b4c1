"""`vgp.Variation`: the variation operators of `GP` for algorithms that users write."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from vgp.errors import require, require_range
from vgp.evaluation import Backend, get_backend
from vgp.expressions import Population, Store
from vgp.expressions.validation import validate_names
from vgp.operators import Operator, get_operator
from vgp.search.gp import GP, MAX_POPULATION, draw_variation_counts
from vgp.search.variation import TreeGenerator


class Variation:
    """Random trees, crossover and mutation for whole populations at once.

    The children of a call share the store of their parents, so unchanged subtrees are neither copied nor evaluated
    again. A child that would exceed `max_depth` or `max_size` is replaced by its parent.

    Parameters
    ----------
    names : sequence of str
        The names of the variables.
    operators : sequence of str or Operator, optional
        The function set. The default is that of `GP`.
    constant_range : float, optional
        Random constants are uniform on ``[-constant_range, constant_range]``. With None, trees have no constants.
    max_depth : int, default=15
        The maximum depth of a tree.
    max_size : int, default=65536
        The maximum number of nodes of a tree.
    random_state : int or numpy.random.Generator, optional
        The seed or the source of random numbers.
    backend : {"numpy", "numba", "cupy"}, default="numpy"
        With "numba", new nodes are stored by compiled code. The results are the same.

    Raises
    ------
    InputError
        If an argument is out of range, or an operator is unknown.
    """

    def __init__(
        self,
        names: Sequence[str],
        operators: Sequence[str | Operator] = GP.default_operators,
        *,
        constant_range: float | None = None,
        max_depth: int = GP.max_depth,
        max_size: int = GP.default_max_size,
        random_state: int | np.random.Generator | None = None,
        backend: str | Backend = "numpy",
    ) -> None:
        GP(constant_range=constant_range, max_depth=max_depth)  # validates both
        require_range(SimpleNamespace(max_size=max_size), 1, GP.default_max_size, "max_size")
        self._names, self._operators = validate_names(names), tuple(dict.fromkeys(map(get_operator, operators)))
        require(self._names and self._operators, "names and operators must not be empty.")
        self._options = constant_range, max_depth, max_size
        self._rng, self._backend = np.random.default_rng(random_state), get_backend(backend)

    def generate(self, count: int, initial_depth: int = GP.initial_depth) -> Population:
        """Generate random trees by ramped half-and-half.

        Parameters
        ----------
        count : int
            The number of trees.
        initial_depth : int, default=6
            The depths range from 2 to this.

        Returns
        -------
        Population
            The trees, in a new store.
        """
        GP(initial_depth=initial_depth)  # validates it
        require_range(SimpleNamespace(count=count), 0, MAX_POPULATION, "count")
        trees = Population(Store(len(self._names)), np.empty(0, np.intp), self._names)
        return trees.with_roots(self._build_generator(trees).generate_ramped(count, initial_depth))

    def vary(
        self,
        parents: Population,
        *,
        crossover: float = 0.0,
        mutation: float = 0.0,
        point_mutation: float = 0.0,
        hoist_mutation: float = 0.0,
        mutation_depth: int = GP.mutation_depth,
    ) -> Population:
        """Apply one randomly chosen variation to each parent. One call is faster than a call for each variation.

        If the probabilities sum to less than 1, the remaining children are copies. Otherwise they are normalized.

        Parameters
        ----------
        parents : Population
            The parents, in any order.
        crossover : float, default=0.0
            The probability of swapping a subtree with another of `parents`.
        mutation : float, default=0.0
            The probability of replacing a subtree by a random one.
        point_mutation : float, default=0.0
            The probability of replacing one node by a primitive of the same arity.
        hoist_mutation : float, default=0.0
            The probability of replacing a subtree by one of its own subtrees.
        mutation_depth : int, default=5
            The maximum depth of a random subtree.

        Returns
        -------
        Population
            The child of each parent, in the order of `parents`.
        """
        options = GP(
            crossover=crossover,
            mutation=mutation,
            point_mutation=point_mutation,
            hoist_mutation=hoist_mutation,
            mutation_depth=mutation_depth,
        )
        generator, order = self._build_generator(parents), self._rng.permutation(len(parents))
        counts = draw_variation_counts(self._rng, options, len(parents))
        children = np.empty_like(parents.roots)
        children[order] = generator.vary_trees(parents.roots[order], counts, mutation_depth)
        return parents.with_roots(children)

    def cross(self, recipients: Population, donors: Population) -> Population:
        """Replace a random subtree of each recipient by a random subtree of its donor.

        Parameters
        ----------
        recipients : Population
            The trees whose roots the children keep.
        donors : Population
            One tree for each recipient.

        Returns
        -------
        Population
            The children, in the store of `recipients`.
        """
        generator = self._build_generator(recipients)
        self._check_trees(donors)
        require(len(donors) == len(recipients), f"There are {len(donors)} donors for {len(recipients)} recipients.")
        subtrees = generator.select_subtrees(recipients.store.copy_trees_from(donors.store, donors.roots)).nodes
        return recipients.with_roots(generator.replace_subtrees(generator.select_subtrees(recipients.roots), subtrees))

    def _check_trees(self, trees: Population) -> None:
        require(isinstance(trees, Population), f"Expected a vgp.Population, not a {type(trees).__name__}.")
        require(trees.names == self._names, f"The trees have the variables {trees.names}, not {self._names}.")

    def _build_generator(self, trees: Population) -> TreeGenerator:
        self._check_trees(trees)
        trees.store.compiled_loops = self._backend.compiled_loops
        return TreeGenerator(self._rng, trees.store, self._operators, *self._options)
