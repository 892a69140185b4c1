"""A change to a stored class that would make saved files unreadable, or drop data from them, fails here."""

import pytest
from storage_samples import SAMPLES, format_sample_id, iterate_items, list_samples, read_document

from vgp.storage import load_checkpoint, load_model, save_checkpoint, save_model
from vgp.storage.archives import CHECKPOINT_FORMAT
from vgp.storage.codec import VALUE_KEYS
from vgp.storage.models import MODEL_FORMAT
from vgp.storage.registry import RECORDS, get_field_names

FORMATS = {"model.json": MODEL_FORMAT, "checkpoint.npz": CHECKPOINT_FORMAT}
VALUE_TAGS = {*VALUE_KEYS, "scalar", "population"}
# The tags of algorithm states that were removed from the registry on purpose. A search that holds one restarts.
RETIRED_STATE_TAGS = {
    "vgp.search.terms.algorithm.TermsState",
    "vgp.search.terms.archive.Archive",
    "vgp.search.terms.colony.Colony",
    "vgp.search.terms.islands.Island",
    "vgp.search.terms.models.Model",
}


def collect_sample_tags():
    """Return the record tags of all samples, after each is upgraded to the current version."""
    tags = set()
    for file_name, file_format in FORMATS.items():
        for directory in list_samples(file_name):
            document = file_format.upgrade_document(read_document(directory / file_name))
            tags |= {value for path, value in iterate_items(document) if path[-1] == "$"}
    return tags - VALUE_TAGS


def assert_no_value_is_lost(original, resaved, ignored_keys=()):
    """The resaved document may have more keys, since optional ones can be added."""
    values = dict(iterate_items(resaved))
    for path, value in iterate_items(original):
        if not isinstance(value, dict | list) and not set(ignored_keys) & set(path):
            assert values[path] == value, path


@pytest.mark.parametrize("record_type", RECORDS, ids=lambda record_type: record_type.tag)
def test_entry_has_one_key_for_each_field(record_type):
    assert set(record_type.keys) == set(get_field_names(record_type.record_class)) <= set(record_type.annotations)
    assert len(set(record_type.keys.values())) == len(record_type.keys)


def test_tags_and_classes_are_unique():
    assert len({record_type.tag for record_type in RECORDS} - VALUE_TAGS) == len(RECORDS)
    assert len({record_type.record_class for record_type in RECORDS}) == len(RECORDS)


def test_every_record_has_a_sample():
    tags = {record_type.tag for record_type in RECORDS} - {"discarded_state"}  # replaced as soon as a search resumes
    assert tags <= collect_sample_tags(), "Run tests/storage_samples.py to write the samples of the current version."


def test_only_retired_tags_are_missing_from_the_registry():
    assert collect_sample_tags() - {record_type.tag for record_type in RECORDS} == RETIRED_STATE_TAGS


@pytest.mark.parametrize(("file_name", "file_format"), FORMATS.items())
def test_every_version_has_samples(file_name, file_format):
    versions = {read_document(directory / file_name)["version"] for directory in list_samples(file_name)}
    assert versions == set(range(1, file_format.version + 1))


@pytest.mark.parametrize("directory", list_samples("model.json"), ids=format_sample_id)
def test_resaved_model_keeps_every_value(directory, tmp_path):
    save_model(tmp_path / "model.json", load_model(directory))
    original, resaved = (read_document(path / "model.json") for path in (directory, tmp_path))
    assert_no_value_is_lost(MODEL_FORMAT.upgrade_document(original), resaved)


@pytest.mark.parametrize("directory", list_samples("checkpoint.npz"), ids=format_sample_id)
def test_resaved_checkpoint_keeps_every_value(directory, tmp_path):
    save_checkpoint(tmp_path / "checkpoint.npz", load_checkpoint(directory / "checkpoint.npz"))
    original, resaved = (read_document(path / "checkpoint.npz") for path in (directory, tmp_path))
    # Array members and stores are renumbered, and a state may be discarded.
    ignored_keys = ("member", "store", "roots", "stores", "state")
    assert_no_value_is_lost(CHECKPOINT_FORMAT.upgrade_document(original), resaved, ignored_keys)


def test_samples_hold_no_absolute_path():
    paths = [*SAMPLES.rglob("*.npz"), *SAMPLES.rglob("*.json")]
    strings = [value for path in paths for _, value in iterate_items(read_document(path)) if isinstance(value, str)]
    assert "pendulum.csv" in strings
    assert not [text for text in strings if text.startswith("/") and text != "/"]
