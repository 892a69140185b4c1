"""The pickle format between a search and its workers."""

import numpy as np
import pytest

import vgp
from vgp.expressions import Store
from vgp.operators import OPERATORS, get_loss
from vgp.operators.registry import OPERATORS_BY_NAME
from vgp.search.prior.constraints import ConstraintChecker
from vgp.search.serialization import deserialize_value, serialize_value


@pytest.mark.parametrize("texts", [[], ["b"], ["2", "a"], ["sin(2*a) + 2*b", "sin(2*a)", "-0.0", "a/(b - 1e-300)"]])
def test_a_population_keeps_its_formulas_in_another_store(texts):
    trees, store = vgp.Population.parse(["exp(a)", *texts], ["a", "b"])[1:], Store(2)
    store.insert_tree(vgp.Expression.parse("cos(2*a)", ["a", "b"]).nodes)
    copied = deserialize_value(serialize_value(trees), store)
    assert copied.store is store
    assert list(map(str, copied)) == list(map(str, trees))


def test_constants_keep_their_trainable_flags():
    flags, source = np.array([True, False, True]), Store(1)
    trees = vgp.Population(source, source.intern_constants(np.array([1.0, 1.0, 2.0]), flags), ("a",))
    copied = deserialize_value(serialize_value(trees), store := Store(1))
    assert store.is_trainable[copied.roots].tolist() == flags.tolist()


@pytest.mark.usefixtures("restore_registries")
def test_a_custom_operator_is_registered_once_and_keeps_its_constraints_under_a_new_code():
    @vgp.operator
    def ramp(xp, a):
        return a * (a > 0)

    checker = ConstraintChecker(vgp.Constraints(costs={"ramp": 5}, forbid_inside={"sin": ["ramp"]}), 20)
    content = serialize_value((checker, vgp.Population.parse(["ramp(a)", "sin(ramp(a))"], ["a"])))
    del OPERATORS[ramp.code], OPERATORS_BY_NAME["ramp"]  # as in a process that has used its code for another operator
    checker, trees = deserialize_value(content, store := Store(1))
    assert trees[0].nodes[-1].code != ramp.code
    assert trees[0]([[-1.0], [2.0]]).tolist() == [0, 2]
    assert checker.compute_complexities(store, trees.roots).tolist() == [6, 7]
    assert checker.check_trees(store, trees.roots).tolist() == [True, False]
    assert deserialize_value(content, store)[1].roots.tolist() == trees.roots.tolist()


@pytest.mark.usefixtures("restore_registries")
def test_a_custom_loss_is_copied_and_a_builtin_one_keeps_its_identity():
    @vgp.loss
    def quartic(xp, prediction, target):
        return (prediction - target) ** 4

    builtin_losses = [get_loss(name) for name in ("mse", "rmse", "huber", "quantile(0.2)", "log_loss")]
    copied, *others = deserialize_value(serialize_value([quartic, *builtin_losses]), Store(1))
    assert others == builtin_losses
    assert copied is not quartic
    assert (copied.function(np, 3.0, 1.0), copied.derivative(np, 3.0, 1.0)) == (16, 32)
