"""The pickle format between a search and its workers. Unlike a saved file, it carries the users' definitions."""

__lazy_modules__ = ["cloudpickle"]

import io
import pickle
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import InputError
from vgp.expressions import Population, Store
from vgp.operators import OPERATORS, Loss, Operator, builtin, get_loss
from vgp.operators.registry import register_operator
from vgp.operators.tracing import trace_function


def serialize_value(value: Any) -> bytes:
    """Pickle `value`. A `Population` keeps its trainable flags, and leaves the rest of its store behind."""
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def deserialize_value(content: bytes, store: Store) -> Any:
    """Unpickle the result of `serialize_value`. Every `Population` in it is copied to `store`."""
    return _Unpickler(content, store).load()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Population):
            return _unpack_trees, _pack_trees(value)
        if isinstance(value, WeakKeyDictionary):  # a cache by store
            return WeakKeyDictionary, ()
        if isinstance(value, Operator) and vars(builtin).get(value.name) is not value:
            definition = cloudpickle.dumps((value.function, value.partials, value.symbol))
            return _restore_operator, (_describe_operator(value), definition)
        if isinstance(value, Loss) and not _is_builtin_loss(value):
            return _restore_loss, (cloudpickle.dumps(vars(value)),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, store: Store) -> None:
        super().__init__(io.BytesIO(content))
        self.store = store

    def find_class(self, module: str, name: str) -> Any:
        value = super().find_class(module, name)
        return partial(value, self.store) if value is _unpack_trees else value


def _pack_trees(trees: Population) -> tuple[Any, ...]:
    """Return the distinct nodes of `trees` by height, numbered consecutively after the variables."""
    store = trees.store
    nodes = store.find_reachable_nodes(trees.roots)
    nodes = nodes[nodes > store.variable_count]
    nodes = nodes[store.height[nodes].argsort(kind="stable")]
    numbers = np.empty(store.node_count, np.intp)
    numbers[: 1 + store.variable_count] = np.arange(1 + store.variable_count)
    numbers[nodes] = 1 + store.variable_count + np.arange(len(nodes))
    constant_count, *level_sizes = np.bincount(store.height[nodes], minlength=1).tolist()
    constants, operations = nodes[:constant_count], nodes[constant_count:]
    codes, code_indices = np.unique(store.code[operations], return_inverse=True)
    program = np.array(
        (numbers[operations], code_indices, numbers[store.left[operations]], numbers[store.right[operations]])
    )
    operators = [OPERATORS[code] for code in codes.tolist()]
    leaves = store.value[constants], store.is_trainable[constants]
    return trees.names, numbers[trees.roots], leaves, operators, program, level_sizes


def _unpack_trees(
    store: Store,
    names: tuple[str, ...],
    roots: Ints,
    leaves: tuple[Floats, Mask],
    operators: list[Operator],
    program: Ints,
    level_sizes: list[int],
) -> Population:
    program[1] = np.array([operator.code for operator in operators], np.intp)[program[1]]
    nodes = np.concatenate((np.arange(1 + store.variable_count), store.intern_constants(*leaves), program[0]))
    store.intern_program(nodes, program, level_sizes)
    return Population(store, nodes[roots], names)


def _describe_operator(operator: Operator) -> tuple[str, str]:
    return operator.name, repr(trace_function(operator.function, operator.arity))


def _restore_operator(description: tuple[str, str], definition: bytes) -> Operator:
    """Return this process's operator with that name and trace, after registering it if there is none."""
    for operator in reversed(OPERATORS.values()):
        if operator.name == description[0] and _describe_operator(operator) == description:
            return operator
    return register_operator(*pickle.loads(definition))


def _is_builtin_loss(loss: Loss) -> bool:
    """Return whether another process gets the same loss from its name."""
    try:
        return loss.function.__module__ == Loss.__module__ and get_loss(loss.name) is loss
    except InputError:
        return False


def _restore_loss(fields: bytes) -> Loss:
    return Loss(**pickle.loads(fields))
