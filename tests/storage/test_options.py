import json

import numpy as np
import pytest

from vgp import GP, Expression, InputError
from vgp.operators import builtin
from vgp.storage.options import deserialize_algorithm, select_displayed_options, serialize_options


def test_algorithm_round_trips_through_json():
    algorithm = GP(population=np.int64(7), tuner="lm", constant_range=2)
    assert deserialize_algorithm(json.loads(json.dumps(serialize_options(algorithm)))) == algorithm


def test_objects_are_serialized_as_text():
    options = {"guesses": (Expression.parse("2*a + b"),), "operators": [builtin.sin], "dtype": np.float32}
    assert serialize_options(options) == {"guesses": ["2*a + b"], "operators": ["sin"], "dtype": "float32"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"populaton": 7}, "Did you mean 'algorithm.population'"),
        ({"linear_scaling": "no"}, "algorithm.linear_scaling has the wrong type: 'no'"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        deserialize_algorithm({"name": "gp", **options})


def test_displayed_options_omit_defaults():
    settings = serialize_options({"algorithm": GP(population=7), "seed": 0, "loss": None, "verbose": False})
    assert select_displayed_options(settings) == {"algorithm": "gp", "seed": 0, "algorithm.population": 7}
