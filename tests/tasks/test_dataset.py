import numpy as np
import pytest

from vgp import InputError
from vgp.operators import get_loss
from vgp.tasks.dataset import Dataset


def make_dataset(y, **fields):
    y = np.asarray(y)
    X = np.random.default_rng(0).normal(size=(len(y), 2))
    return Dataset(X, y, ("a", "b"), ("y",) if y.ndim == 1 else ("p", "q"), **fields)


def test_labels_are_encoded_in_sorted_order():
    dataset = make_dataset(["b", "c", "a", "b"]).encode_labels()
    assert (dataset.classes, dataset.y.tolist()) == (("a", "b", "c"), [1, 2, 0, 1])


def test_class_indices_are_sorted_by_label_and_absent_classes_are_dropped():
    dataset = make_dataset([0.0, 2, 2, 0], classes=(10, 11, 2)).encode_labels()
    assert (dataset.classes, dataset.y.tolist()) == ((2, 10), [1, 0, 0, 1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.5] * 10, "holds 0.5, but numeric labels must be integers"),
        (np.array(["a", 1] * 10, object), "all text or all numbers"),
        (np.arange(11), "11 classes, and the limit is 10 for 11 rows"),
        (np.arange(1005) % 201, "201 classes, and the limit is 200"),
    ],
)
def test_invalid_labels_are_rejected(y, message):
    with pytest.raises(InputError, match=message):
        make_dataset(y).encode_labels()


def test_split_is_a_stratified_partition():
    dataset = make_dataset(["rare"] * 10 + ["common"] * 100, line_numbers=np.arange(110)).encode_labels()
    train, test = dataset.split_rows(0.29, seed=0)
    assert np.bincount(test.y.astype(int)).tolist() == [29, 2]
    assert sorted([*train.line_numbers, *test.line_numbers]) == list(range(110))
    np.testing.assert_array_equal(test.X, dataset.X[test.line_numbers])


def test_split_keeps_duplicates_together_and_tests_no_row_of_zero_weight():
    rows = np.tile(np.arange(40), 2)
    dataset = make_dataset(np.arange(40.0), weights=np.arange(40.0) // 10).select_rows(rows)
    train, test = dataset.split_rows(0.5, seed=0)
    assert len(test.y) == 30 and test.weights.min() > 0
    assert not set(train.y) & set(test.y)


def test_each_target_gets_its_own_sigma():
    sigma = np.tile([0.5, 2.0], (5, 1))
    dataset = make_dataset(np.ones((5, 2))).weight_by_sigma(sigma, get_loss("mse"))
    assert [dataset.select_target(index).weights.tolist() for index in (0, 1)] == [[4] * 5, [0.25] * 5]
