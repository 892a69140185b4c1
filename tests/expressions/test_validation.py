"""Validation of column names and inputs."""

import numpy as np
import pandas as pd
import pytest

from vgp import InputError
from vgp.expressions.validation import to_feature_matrix, validate_names

NAMES = ("a", "b")


@pytest.mark.parametrize(
    ("names", "message"), [("ab", "single string"), (["a", 1, "1"], "Two variables are named '1'")]
)
def test_invalid_names_are_rejected(names, message):
    with pytest.raises(InputError, match=message):
        validate_names(names)


def test_float_array_is_not_copied_and_frame_is_matched_by_name():
    X = np.ones((3, 2), np.float32)
    assert to_feature_matrix(X, NAMES) is X
    assert to_feature_matrix(pd.DataFrame({"b": [2], "a": [1]}), NAMES).tolist() == [[1.0, 2.0]]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((2, 3)), "must have shape"),
        ([1.0, 2.0], "must have shape"),
        ([[1j, 2]], "real numbers: its type is complex128"),
        ([["one", "two"]], "real numbers"),
        (pd.DataFrame({"a": [1.0]}), "no column named 'b'"),
        (pd.DataFrame([[1, 2, 3]], columns=["a", "b", "b"]), "Two columns of X are named 'b'"),
    ],
)
def test_invalid_matrix_is_rejected(X, message):
    with pytest.raises(InputError, match=message):
        to_feature_matrix(X, NAMES)
