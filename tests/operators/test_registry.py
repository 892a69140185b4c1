"""Operator lookup and pickling."""

import pickle

import pytest

from vgp import InputError
from vgp.operators import builtin, get_operator


def test_operator_is_found_by_name_symbol_and_alias():
    assert get_operator("*") is get_operator("mul") is get_operator(builtin.mul) is builtin.mul
    assert (get_operator("^"), get_operator("ln")) == (builtin.pow, builtin.log)


@pytest.mark.parametrize("name", ["sine", None, ["sin"]], ids=repr)
def test_unknown_operator_is_rejected_with_the_choices(name):
    with pytest.raises(InputError, match=r"Unknown operator .* Choose from: \+ - \* /"):
        get_operator(name)


def test_unpickling_returns_the_registered_operator():
    assert pickle.loads(pickle.dumps(builtin.mul)) is builtin.mul
