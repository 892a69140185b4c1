"""Integrate many systems of differential equations over many time steps at once, with their sensitivities.

Each segment is one step of the Hermite-Simpson rule, an A-stable implicit Runge-Kutta method of order 4. Its defect is
explicit in the states at both ends, so the steps are the rows of one tape, and the equations of all systems its trees.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation.backend import Backend
from vgp.evaluation.backends import build_sample_evaluator
from vgp.evaluation.evaluator import Tape
from vgp.expressions import Store
from vgp.expressions.postfix import Tree, fold_tree

type System = tuple[Tree, ...]  # a tree for each state; its variables are the states, the controls, then the parameters

_MAX_BATCH_VALUES = 1 << 18  # nodes x rows; a larger tape leaves the CPU cache


class Segments(NamedTuple):
    """The steps of one system. For a step of duration 0, the defect and its derivatives are 0."""

    defects: Floats  # (steps, states): the amount by which the states at both ends violate the system
    by_start: Floats  # (steps, states, states): the derivatives of the defects by the states at the start
    by_end: Floats  # (steps, states, states)
    by_parameters: Floats  # (steps, states, parameters)
    start_slopes: Floats  # (steps, states): the right-hand sides
    end_slopes: Floats  # (steps, states)
    midpoints: Floats  # (steps, states)
    midpoint_jacobians: Floats  # (steps, states, states): the derivatives of the right-hand sides by the states


class SegmentIntegrator:
    """Integrates in float64 on one time grid.

    `steps` holds the duration of each step, and `controls` of shape (3, steps, controls) the controls at its start, its
    end and its midpoint. Without `is_cubic`, the midpoint is the mean of the ends. The order is then 2, but in a stiff
    system the midpoint does not amplify the errors of the states.
    """

    def __init__(self, backend: Backend, steps: Floats, controls: Floats, is_cubic: bool = True) -> None:
        # A tape has a row for each node of the grid, so that consecutive steps can share their common end.
        self._evaluator = build_sample_evaluator(backend, np.zeros((len(steps) + 1, 0)), None)
        self._context = context = self._evaluator.context
        start, end, middle = controls
        start, end, middle = np.vstack((start, end[-1])), np.vstack((start[0], end)), np.vstack((middle, end[-1]))
        self._shares_ends = np.array_equal(start, end)
        self._steps, self._controls = context.to_device(steps), [context.to_device(u.T) for u in (start, end, middle)]
        self._slope_weights = self._steps / 8 * float(is_cubic)  # of the slopes at the ends, in the midpoint
        self._store, self._roots = Store(0), dict[Tree, int]()
        self._cached_batch: tuple[object, _SystemBatch] | None = None  # keyed by the systems and the parameter count

    @np.errstate(all="ignore")
    def integrate_systems(
        self, systems: Sequence[System], parameters: Sequence[Floats], states: Sequence[Floats]
    ) -> list[Segments]:
        """Integrate each system, with its own `parameters`, between its own `states` of shape (steps + 1, states)."""
        node_count = sum(len(tree) for system in systems for tree in system)
        if len(systems) > 1 and node_count * self._evaluator.row_count > _MAX_BATCH_VALUES:
            halves = slice(len(systems) // 2), slice(len(systems) // 2, None)
            return [each for i in halves for each in self.integrate_systems(systems[i], parameters[i], states[i])]
        padded = np.zeros((len(systems), max(map(len, parameters))))
        for row, values in zip(padded, parameters, strict=True):
            row[: len(values)] = values
        batch = self._get_batch(systems, padded.shape[1])
        arrays = self._integrate_batch(batch, padded, self._context.to_device(np.array([each.T for each in states])))
        fields = (np.moveaxis(self._context.to_host(array), -1, 1) for array in arrays)
        return [
            Segments(defects, by_start, by_end, by_parameters[..., : len(values)], *others)
            for values, defects, by_start, by_end, by_parameters, *others in zip(parameters, *fields, strict=True)
        ]

    def _integrate_batch(self, batch: _SystemBatch, parameters: Floats, states: Array) -> tuple[Array, ...]:
        """Return the fields of `Segments`, with the systems on the first axis and the steps on the last."""
        xp, steps, state_count = self._context.xp, self._steps, states.shape[1]
        starts = batch.compute_jacobians(states, self._controls[0], parameters)
        ends = starts if self._shares_ends else batch.compute_jacobians(states, self._controls[1], parameters)
        start, start_jacobians = (array[..., :-1] for array in starts)
        end, end_jacobians = (array[..., 1:] for array in ends)
        first, last, is_step = states[..., :-1], states[..., 1:], steps > 0
        midpoints = xp.where(is_step, (first + last) / 2 + self._slope_weights * (start - end), first)
        middles = batch.compute_jacobians(xp.concat((midpoints, last[..., -1:]), axis=2), self._controls[2], parameters)
        middle, middle_jacobians = (array[..., :-1] for array in middles)
        defects = xp.where(is_step, last - first - steps / 6 * (start + end + 4 * middle), 0.0)

        # The slope at each end acts on the defect directly, and through the midpoint.
        from_start, from_end = start_jacobians + 2 * middle_jacobians, end_jacobians + 2 * middle_jacobians
        for state in range(state_count):
            coupling = 4 * self._slope_weights * middle_jacobians[:, :, state, None, :]
            from_start += coupling * start_jacobians[:, None, state, :, :]
            from_end -= coupling * end_jacobians[:, None, state, :, :]
        identity = self._context.to_device(np.eye(state_count)[..., None]) * xp.astype(is_step, steps.dtype)
        by_states, by_parameters = np.s_[..., :state_count, :], np.s_[..., state_count:, :]
        return (
            defects,
            -steps / 6 * from_start[by_states] - identity,
            -steps / 6 * from_end[by_states] + identity,
            -steps / 6 * (from_start + from_end)[by_parameters],
            *(start, end, midpoints, middle_jacobians[by_states]),
        )

    def _get_batch(self, systems: Sequence[System], parameter_count: int) -> _SystemBatch:
        key = tuple(systems), parameter_count
        if self._cached_batch is None or self._cached_batch[0] != key:
            roots = np.array([self._intern_tree(tree) for system in systems for tree in system])
            counts = len(systems), len(systems[0]), self._controls[0].shape[0], parameter_count
            self._cached_batch = key, _SystemBatch(self._evaluator.build_tape(self._store, roots), *counts)
        return self._cached_batch[1]

    def _intern_tree(self, tree: Tree) -> int:
        """A tape differentiates by constants, so a variable is stored as a trainable constant that holds its column."""
        if tree not in self._roots:
            store = self._store
            self._roots[tree] = fold_tree(
                tree, lambda column: store.intern_constant(column, True), store.intern_constant, store.intern_operation
            )
        return self._roots[tree]


class _SystemBatch:
    """Maps the variables of each system to the leaves of `tape`, and the derivatives by those leaves back."""

    def __init__(
        self, tape: Tape, system_count: int, state_count: int, control_count: int, parameter_count: int
    ) -> None:
        self._tape, self._literals = tape, np.where(tape.is_trainable, 0, tape.constants)
        systems, variable_count = tape.tree_indices // state_count, state_count + control_count
        columns = np.where(tape.is_trainable, tape.constants, -1).astype(np.intp)
        is_state, self._is_parameter = tape.is_trainable & (columns < state_count), columns >= variable_count
        self._parameter_indices = systems[self._is_parameter], columns[self._is_parameter] - variable_count
        # The rows of the table in `compute_jacobians` are zeros, the controls, then the states of each system.
        control_rows = np.where((columns >= state_count) & ~self._is_parameter, 1 + columns - state_count, 0)
        self._table_rows = np.where(is_state, 1 + control_count + systems * state_count + columns, control_rows)

        leaves = np.flatnonzero(is_state | self._is_parameter)
        trees, targets = tape.tree_indices[leaves], (columns - control_count * self._is_parameter)[leaves]
        positions = np.arange(len(leaves)) - trees.searchsorted(trees)
        leaf_indices: Ints = np.full((system_count * state_count, positions.max(initial=0) + 1), -1)
        selector = np.zeros((len(leaf_indices), state_count + parameter_count, leaf_indices.shape[1]))
        leaf_indices[trees, positions], selector[trees, targets, positions] = leaves, 1
        self._leaf_indices, self._selector = leaf_indices, tape.context.to_device(selector)

    def compute_jacobians(self, states: Array, controls: Array, parameters: Floats) -> tuple[Array, Array]:
        """Return the right-hand sides at `states` of shape (systems, states, rows), and their derivatives.

        These have shape (systems, states, states + parameters, rows). One that is not finite, as of sqrt(x) or x**b at
        x = 0, counts as 0.
        """
        context, xp, scalars = self._tape.context, self._tape.context.xp, self._literals.copy()
        scalars[self._is_parameter] = parameters[self._parameter_indices]
        rows = xp.reshape(states, (-1, states.shape[2]))
        leaf_values = context.take_rows(xp.concat((xp.zeros_like(rows[:1, :]), controls, rows)), self._table_rows)
        leaf_values += context.to_device(scalars[:, None])
        values, partials = self._tape.compute_values(leaf_values), self._tape.compute_jacobian(self._leaf_indices)
        partials[~xp.isfinite(partials)] = 0.0
        jacobians = xp.reshape(self._selector @ partials, (*states.shape[:2], -1, states.shape[2]))
        return xp.reshape(values, states.shape), jacobians
