"""Selection of a system's terms by the description length of its fit to the samples.

Around any fitted system, the shooting objective is a linear least-squares problem in the coefficients of all terms of
the dictionary. Subset selection on that problem proposes systems, the most promising are fitted, and the best of them
is the next point of linearization. The first such point is dx/dt = 0, where the problem is the integral form.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate, batched, islice

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.evaluation import Backend
from vgp.evaluation.backends import build_sample_evaluator
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.expressions import Store
from vgp.expressions.postfix import Tree
from vgp.optimization.subset_selection import normalize_columns, search_beam, search_stepwise
from vgp.search.deadline import Deadline
from vgp.tasks.dynamics.candidates import Equation, Term
from vgp.tasks.dynamics.mesh import Mesh
from vgp.tasks.dynamics.shooting import Linearization, ShootingProblem, adapt_problem, minimize_objectives
from vgp.tasks.dynamics.system import ParametricSystem
from vgp.tasks.dynamics.weighting import compute_min_stds, estimate_independent_fraction, estimate_noise

_MAX_NODES = 3000  # of a refined mesh
_MEMORIES = 5.0, 25.0, 200.0  # of the stages, in samples; a short one tolerates a poor start
_MAX_ROUNDS = 6  # of one stage
_DESCENT_WIDTH = 3  # the number of leading candidates that are expanded
_PROPOSALS_PER_STATE = 5  # that are fitted in one round
_SUBSETS_PER_SIZE = 5  # that the beam search proposes
_BATCH_SIZE = 16  # candidates that are fitted between two checks of the deadline
_RETAINED_COUNT = 8  # candidates that pass to the next stage
_BEAM_WIDTH, _MAX_BEAM_TERMS, _MAX_TERMS = 24, 6, 12
_NATS_PER_COMPLEXITY = 1.0
_MARGIN_NATS = 12.0  # a candidate that is predicted to exceed the best length by more is abandoned
_TIE_NATS = 1.0
_BEAM_COST_UNIT = 0.02  # the change of log RSS that `search_beam` equates to a cost of 1
_SMOOTH_FRACTION = 0.5  # of independent residuals, below which they are not taken for noise
_SMOOTH_ERROR_RATIO, _SMOOTH_ERROR_COUNT = 1e3, 4  # within this multiple of the minimum, they count as this many
_INITIAL_STD_FACTOR = 1e3  # on the minimum standard deviations, since a spline may interpolate noisy samples

type Equations = tuple[Equation | None, ...]  # None for a state whose equation is known


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted system with its description length in nats."""

    equations: Equations
    point: Linearization
    length: float


@dataclass(eq=False)
class SystemSelector:
    """Searches for the system with the shortest description. It holds the candidates of the current stage.

    Attributes
    ----------
    known : ParametricSystem
        The given equations and the starting values of their parameters. The tree of any other state is empty.
    dictionaries : sequence of sequence of Term
        The terms for the equation of each state.
    is_allowed : callable
        Whether an equation satisfies the user's limits.
    deadline : Deadline
    backend : Backend
    is_noise_free : bool
        Whether the samples show no noise. Small residuals are then solver errors, even if a fit leaves them irregular.
    """

    known: ParametricSystem
    dictionaries: Sequence[Sequence[Term]]
    is_allowed: Callable[[Equation], bool]
    deadline: Deadline
    backend: Backend
    is_noise_free: bool = False

    # The state of the current stage, which `select_systems` initializes.
    problem: ShootingProblem = field(init=False)
    candidates: dict[object, Candidate] = field(init=False)  # by structure; a rejected one has an infinite length
    min_stds: Floats = field(init=False)
    independent_fraction: float = field(init=False)
    degrees_of_freedom: int = field(init=False)

    def select_systems(
        self, mesh: Mesh, states: Floats, starts: Sequence[Equations], constant_starts: Floats
    ) -> list[Candidate]:
        """Return the fitted candidates, best first.

        The fits start from the smoothed `states`, from the systems `starts`, and from each row of `constant_starts` as
        the parameters of the known equations.
        """
        self.min_stds, self.independent_fraction = compute_min_stds(states), 1.0
        stds = estimate_noise(mesh, states, _INITIAL_STD_FACTOR * self.min_stds)[1]
        self._set_problem(ShootingProblem(mesh, stds, _MEMORIES[0], self.backend))
        if constant_starts.size:
            self._fit_known_constants(starts[0], states, constant_starts)
        empty = tuple(None if tree else Equation() for tree in self.known.trees)
        origin = self.problem.linearize_system(self.build_system(empty, self.known.parameters), states)
        self._fit_candidates([empty, *starts], origin)
        if np.isfinite(origin.objective):
            self._fit_proposals(Candidate(empty, origin, np.inf))
        self._run_descent()
        for memory in _MEMORIES[1:]:
            self._start_stage(memory)
            self._run_descent(_DESCENT_WIDTH)
        if ranked := self.rank_candidates():
            self.independent_fraction = estimate_independent_fraction(self.problem.mesh, ranked[0].point.errors)
            rescored = (self.score_point(candidate.equations, candidate.point) for candidate in ranked)
            self.candidates = {_get_key(candidate.equations): candidate for candidate in rescored}
            self._run_descent()
        return self.rank_candidates()

    def rank_candidates(self) -> list[Candidate]:
        """Return the candidates of the current stage that have a finite length, best first."""
        finite = (candidate for candidate in self.candidates.values() if np.isfinite(candidate.length))
        return sorted(finite, key=lambda candidate: candidate.length)

    def build_system(self, equations: Equations, parameters: Floats) -> ParametricSystem:
        """Combine `equations` with the known ones, whose parameters take the first values of `parameters`."""
        trees: list[tuple[Tree, list[int]]] = [
            equation.build_tree() if equation else (tree, [])
            for equation, tree in zip(equations, self.known.trees, strict=True)
        ]
        system = ParametricSystem.from_trees(trees, self.known.variable_count, parameters[: len(self.known.parameters)])
        return replace(system, leading_bounds=self.known.leading_bounds)

    def score_point(self, equations: Equations, point: Linearization) -> Candidate:
        """Return `equations` with the parameters of `point`, and their description length."""
        if not np.isfinite(point.objective):
            return Candidate(equations, point, np.inf)
        values = iter(point.system.parameters[len(self.known.parameters) :].tolist())
        fitted = tuple(equation and equation.replace_parameters(values) for equation in equations)
        return Candidate(fitted, point, self.compute_length(equations, point))

    def compute_length(self, equations: Equations, point: Linearization) -> float:
        """Return the description length of the samples under `equations`, which are fitted at `point`."""
        parameter_count = len(self.known.parameters) + sum(each.parameter_count for each in equations if each)
        length = self._compute_lengths(point.objective, self._compute_cost(equations), parameter_count)
        return float(length) + self.independent_fraction * point.log_determinant / 2

    def _compute_lengths(self, objectives: Floats | float, costs: Floats | float, counts: Ints | int) -> Floats:
        """Return description lengths from objectives, costs of the terms and parameter counts, as in AICc."""
        count = self.degrees_of_freedom
        correction = counts * (counts + 1) / np.maximum(count - counts - 1, 1e-3)
        # Small, smooth residuals are the error of whatever produced the samples. Any term reduces them somewhat.
        is_smooth = self.is_noise_free or self.independent_fraction < _SMOOTH_FRACTION
        threshold = self._objective_floor * (_SMOOTH_ERROR_RATIO**2 if is_smooth else 1)
        fit = self.independent_fraction * count / 2 * np.log(np.maximum(objectives, threshold))
        fit += _SMOOTH_ERROR_COUNT / 2 * np.log(np.clip(objectives, self._objective_floor, threshold))
        lengths: Floats = fit + costs + correction
        return lengths

    def _set_problem(self, problem: ShootingProblem) -> None:
        """Discard the candidates, whose lengths are not comparable with those under `problem`."""
        self.problem, self.candidates = problem, {}
        self.degrees_of_freedom = problem.mesh.degrees_of_freedom
        self._objective_floor = float(np.square(self.min_stds / problem.stds)[problem.mesh.is_observed].sum())

    def _compute_term_cost(self, term: Term) -> float:
        parameter_nats = float(np.log(self.degrees_of_freedom + 1)) / 2
        return parameter_nats * (1 + len(term.free_indices)) + _NATS_PER_COMPLEXITY * term.complexity

    def _compute_cost(self, equations: Iterable[Equation | None]) -> float:
        return sum(self._compute_term_cost(term) for equation in equations if equation for term in equation.terms)

    def _fit_known_constants(self, equations: Equations, states: Floats, constant_starts: Floats) -> None:
        """Fit from each start, and continue from the first that is nearly the best, since optima can be symmetric."""
        systems = [self.build_system(equations, start) for start in constant_starts]
        point_states = [states] * len(systems)
        for problem in (replace(self.problem, is_cubic=False), self.problem):
            points = minimize_objectives(problem.linearize_systems(systems, point_states))
            systems, point_states = [point.system for point in points], [point.states for point in points]
        threshold = min(point.objective for point in points) * (1 + _TIE_NATS * 2 / self.degrees_of_freedom)
        point = next(point for point in points if point.objective <= threshold)
        self.known = replace(self.known, parameters=point.system.parameters[: len(self.known.parameters)])
        self._fit_candidates([self.score_point(equations, point).equations], point)

    def _start_stage(self, memory: float) -> None:
        """Re-estimate the noise and refine the mesh at the best candidate, and refit the leading candidates."""
        if self.deadline.expired or not (retained := self.rank_candidates()[:_RETAINED_COUNT]):
            return
        point = adapt_problem(retained[0].point, self.min_stds, memory, _MAX_NODES)
        earlier_problem, earlier_candidates = self.problem, self.candidates
        self._set_problem(point.problem)
        self._fit_candidates([self.score_point(retained[0].equations, point).equations], point)
        self._fit_candidates([candidate.equations for candidate in retained[1:]], point)
        if not self.rank_candidates():  # each has acquired a pole
            self._set_problem(earlier_problem)
            self.candidates = earlier_candidates

    def _run_descent(self, width: int = 1) -> None:
        """Fit the proposals at the best candidate not yet expanded, until the `width` best all have been."""
        expanded = set[object]()
        for _ in range(_MAX_ROUNDS + width - 1):
            best_candidates = (
                each for each in self.rank_candidates()[:width] if _get_key(each.equations) not in expanded
            )
            if (base := next(best_candidates, None)) is None or self.deadline.expired:
                return
            expanded.add(_get_key(base.equations))
            self._fit_proposals(base)

    def _fit_candidates(self, proposals: Iterable[Equations], origin: Linearization) -> None:
        """Fit as one batch, from the states of `origin`, the `proposals` whose structure is new in this stage."""
        new = dict[object, Equations]()
        for equations in proposals:
            if (key := _get_key(equations)) not in self.candidates:
                new.setdefault(key, equations)
        systems = [self.build_system(equations, origin.system.parameters) for equations in new.values()]
        best_length, cutoffs = np.inf, np.full(len(new), np.inf)
        if ranked := self.rank_candidates():
            costs, best_length = np.array(list(map(self._compute_cost, new.values()))), ranked[0].length
            slacks = self._compute_cost(ranked[0].equations) - costs + _MARGIN_NATS
            cutoffs = ranked[0].point.objective * np.exp(
                2 * slacks / self.independent_fraction / self.degrees_of_freedom
            )
        points = minimize_objectives(
            self.problem.linearize_systems(systems, [origin.states] * len(new)), cutoffs=cutoffs
        )
        scored = zip(new, map(self.score_point, new.values(), points), strict=True)
        for key, candidate in sorted(scored, key=lambda pair: pair[1].length):
            is_within_margin = candidate.length < best_length + 2 * _MARGIN_NATS
            if is_within_margin and all(self.is_allowed(equation) for equation in candidate.equations if equation):
                best_length = min(best_length, candidate.length)
            else:
                candidate = replace(candidate, length=np.inf)
            self.candidates[key] = candidate

    def _fit_proposals(self, base: Candidate) -> None:
        """Fit `base` with the best proposal for every equation at once, and with single equations replaced."""
        proposals = [
            self.propose_equations(base, state) if equation else [] for state, equation in enumerate(base.equations)
        ]
        pairs = zip(proposals, base.equations, strict=True)
        combined = tuple(ranked[0][1] if ranked else equation for ranked, equation in pairs)
        self._fit_candidates([combined], base.point)
        others, selected = base.equations if np.isfinite(base.length) else combined, list[Equations]()
        for state, ranked in enumerate(proposals):
            variants = (
                (*others[:state], equation, *others[state + 1 :])
                for length, equation in ranked
                if length < ranked[0][0] + _MARGIN_NATS
            )
            selected += islice(
                (each for each in variants if _get_key(each) not in self.candidates), _PROPOSALS_PER_STATE
            )
        for batch in batched(selected, _BATCH_SIZE, strict=False):
            if not self.deadline.expired:
                self._fit_candidates(batch, base.point)

    def propose_equations(self, base: Candidate, state: int) -> list[tuple[float, Equation]]:
        """Return equations for `state` with the lengths that the linearization at `base` predicts, best first."""
        current = base.equations[state]
        assert current is not None
        terms = list(dict.fromkeys((*current.terms, *self.dictionaries[state])))
        columns, target, scales = self._project_terms(base, state, terms)
        usable = np.flatnonzero(np.linalg.norm(columns, axis=1) > 1e-10)
        if not (len(usable) and np.isfinite(columns).all() and np.isfinite(target).all() and target.any()):
            return []
        terms, columns, scales = [terms[index] for index in usable], columns[usable], scales[usable]
        costs = np.array([self._compute_term_cost(term) for term in terms])
        start = np.flatnonzero(usable < len(current.terms)).tolist()
        other_count, proposals = len(base.point.system.parameters) - current.parameter_count, []
        subsets = self._generate_subsets(columns, target, costs, start, other_count)
        for subset in map(list, dict.fromkeys(tuple(sorted(subset)) for subset in subsets)):
            coefficients = np.linalg.lstsq(columns[subset].T, target)[0]
            equation = Equation(tuple(terms[i] for i in subset), tuple((coefficients * scales[subset]).tolist()))
            objective = np.square(target - coefficients @ columns[subset]).sum()
            length = self._compute_lengths(objective, costs[subset].sum(), other_count + equation.parameter_count)
            proposals.append((float(length), equation))
        return sorted(proposals, key=lambda proposal: proposal[0])

    def _project_terms(self, base: Candidate, state: int, terms: Sequence[Term]) -> tuple[Floats, Floats, Floats]:
        """Build the linear problem for the coefficients of `terms`, which include the current terms of `state`.

        Returns
        -------
        columns : ndarray of shape (term_count, row_count)
            With the parameters of the other equations projected out.
        target : ndarray of shape (row_count,)
        scales : ndarray of shape (term_count,)
            The factor that each column was multiplied by.
        """
        point, current = base.point, base.equations[state]
        assert current is not None
        evaluator = build_sample_evaluator(self.backend, point.build_term_table(), None)
        values = evaluator.compute_values(self._store, np.array([self._intern_tree(term.tree) for term in terms]))
        columns = point.compute_term_columns(evaluator.context.to_host(values), state)
        target = -point.residuals
        for term, coefficient in zip(current.terms, current.coefficients, strict=True):
            target = target + coefficient * columns[:, terms.index(term)]
        counts = (equation.parameter_count if equation else 0 for equation in base.equations)
        bounds = list(accumulate(counts, initial=len(self.known.parameters)))
        nuisance = np.delete(point.columns / point.column_norms, slice(bounds[state], bounds[state + 1]), axis=1)
        magnitudes = np.abs(columns).max(axis=0)  # their squares could overflow
        columns, scales = normalize_columns(np, (columns / magnitudes).T, np.float64)
        # In the triangular factor, dropping the first rows projects out the first columns.
        triangle = np.linalg.qr(np.column_stack((nuisance, columns.T, target)), mode="r")
        triangle = triangle[nuisance.shape[1] :, nuisance.shape[1] :]
        return triangle.T[:-1], triangle[:, -1], scales / magnitudes

    @cached_property
    def _store(self) -> Store:
        return Store(self.known.variable_count)

    @cached_property
    def _intern_tree(self) -> Callable[[Tree], int]:
        return cache(self._store.insert_tree)

    def _generate_subsets(
        self, columns: Floats, target: Floats, costs: Floats, start: list[int], other_count: int
    ) -> Iterator[list[int]]:
        """Yield the results of a beam search, the subsets of `start` without one column, and stepwise optima."""
        beam_costs = 2 * costs / (self.independent_fraction * self.degrees_of_freedom * _BEAM_COST_UNIT)
        unit_columns = normalize_columns(np, columns, np.float64)[0]
        context, starts = ExecutionContext(NumpyBackend()), [start]
        for subsets, _ in search_beam(context, unit_columns, target, beam_costs, _BEAM_WIDTH, _MAX_BEAM_TERMS):
            yield from subsets[:_SUBSETS_PER_SIZE].tolist()
            starts.append(subsets[0].tolist())
        yield from ([index for index in start if index != dropped] for dropped in start)

        def compute_lengths(mean_squares: Floats, total_sizes: Ints, counts: Ints) -> Floats:
            return self._compute_lengths(mean_squares * len(target), total_sizes / 10, counts + other_count)

        sizes = (10 * costs).round().astype(np.intp)
        for subset, _ in search_stepwise(columns, target, sizes, compute_lengths, [start, starts[-1]], _MAX_TERMS):
            yield subset


def _get_key(equations: Equations) -> object:
    return tuple(equation and equation.structure for equation in equations)
