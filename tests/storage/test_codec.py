import json
import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vgp import Population
from vgp.operators import builtin
from vgp.storage import Checkpoint
from vgp.storage.archives import decode_archive, encode_archive
from vgp.storage.codec import Decoder, Encoder
from vgp.storage.registry import OptionalKey, RecordType


class Pair(NamedTuple):
    first: Any
    second: Any = "default"


@dataclass(frozen=True)
class Wrapper:
    content: Any


RECORD_TYPES = (
    RecordType("pair", Pair, first="left", second=OptionalKey("right")),
    RecordType("wrapper", Wrapper, content="value"),
)

encodable_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(builtin.sin),
    lambda children: (
        st.lists(children)
        | st.lists(children).map(tuple)
        | st.dictionaries(st.text() | st.integers(), children)
        | st.builds(Pair, children, children)
        | st.builds(Wrapper, children)
    ),
    max_leaves=8,
)


def round_trip_archive(value):
    return decode_archive(*encode_archive({"value": value}))["value"]


@given(encodable_values)
def test_values_round_trip_through_strict_json(value):
    text = json.dumps(Encoder(RECORD_TYPES).encode(value), allow_nan=False)
    assert repr(Decoder(RECORD_TYPES).decode(json.loads(text), "value")) == repr(value)


def test_record_is_stored_under_registered_tag_and_keys():
    assert Encoder(RECORD_TYPES).encode(Pair(1, 2)) == {"$": "pair", "left": 1, "right": 2}


def test_only_optional_key_may_be_missing():
    assert Decoder(RECORD_TYPES).decode({"$": "pair", "left": 1}, "value") == Pair(1, "default")
    with pytest.raises(ValueError, match=r"key value\.left is missing"):
        Decoder(RECORD_TYPES).decode({"$": "pair", "right": 1}, "value")


@pytest.mark.parametrize("record_types", [[], [RecordType("pair", Pair, first="left")]])
def test_unregistered_class_or_field_is_not_encoded(record_types):
    with pytest.raises(TypeError, match="registry"):
        Encoder(record_types).encode(Pair(1, 2))


@pytest.mark.parametrize("array", [np.float32(0.1), np.ones((2, 0)), np.eye(2, dtype=bool), np.longdouble([1]) / 3])
def test_archive_preserves_arrays(array):
    restored = round_trip_archive(array)
    assert type(restored) is type(array)
    np.testing.assert_array_equal(restored, array, strict=True)


def test_archive_preserves_trees_and_shared_stores():
    trees = Population.parse(["sin(a)*-0.0", "b", "2.5", "sin(a) + pdiv(b, 1e-300)", "exp(exp(a))"], ["a", "b"])
    separate = Population.parse(["a"], ["a"])
    first, second, empty, third = round_trip_archive((trees[:2], trees[1:4], trees[:0], separate))
    assert [*map(str, (*first, *second, *empty, *third))] == [*map(str, (*trees[:2], *trees[1:4], *separate))]
    assert first.store is second.store is empty.store is not third.store
    assert first.store.insert_tree(trees[3].nodes) == second.roots[2]  # still hash-consed
    assert first.store.node_count < trees.store.node_count  # the unreferenced tree is not stored


def test_pickled_checkpoint_preserves_unregistered_classes():
    checkpoint = Checkpoint({"value": Wrapper(Pair(1, Wrapper(2)))})
    assert pickle.loads(pickle.dumps(checkpoint)) == checkpoint
