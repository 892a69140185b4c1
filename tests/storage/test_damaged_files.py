import functools
import json
import operator
from contextlib import suppress

import numpy as np
import pytest
from storage_samples import (
    SAMPLES,
    compute_predictions,
    copy_with_document,
    iterate_items,
    read_document,
)

import vgp
from vgp.cli.config import Config
from vgp.search.driver import DiscardedState
from vgp.storage import load_checkpoint, load_model

GP_SAMPLE = SAMPLES / "version1" / "gp"
VERSIONS = sorted(SAMPLES.glob("version*/"))
DELETED = object()
REPLACEMENTS = ("text", 2.5, True, None, [], {})  # one for each JSON type

# The keys for which null, or any number or string, is a valid value.
NULLABLE_KEYS = {"encoding", "origin", "calendar", "season", "misfit", "reduced_chi_squared", "uncertainties"}
NULLABLE_KEYS |= {"pilot", "ended", "stop_reason", "inherited_formulas", "trainable"}
NULLABLE_KEYS |= {"noise_model", "uncertainty", "weighted", "weighting", "formula"}
NULLABLE_KEYS |= {"calibration_series", "pending_offers"}
NULLABLE_KEYS |= {"groups", "column", "subsearch", "name", "form"}
# The keys that are absent from some version 1 files.
VERSION_1_OPTIONAL_KEYS = {"costs", "uncertainties", "pilot", "settled"}


def get_json_type(value):
    """A number may also be stored as a tagged object, if it is not finite or is a NumPy scalar."""
    is_tagged_number = isinstance(value, dict) and value.get("$") in ("float", "scalar")
    return float if is_tagged_number or type(value) is int else type(value)


def generate_mutations(document, seen):
    """Yield each key's path, old value, replacement and the mutated document, except for key patterns in `seen`."""
    text = json.dumps(document)
    for path, value in iterate_items(document):
        parent = functools.reduce(operator.getitem, path[:-1], document)
        is_pair = path[-3:-2] == ("items",)  # the key and the value of a stored dictionary's item
        pattern = (
            document.get("kind"),
            parent.get("$") if isinstance(parent, dict) else None,
            tuple(key if isinstance(key, str) else None for key in path),
            get_json_type(value),
            (str(parent[0]), path[-1]) if is_pair else None,
        )
        if pattern in seen:
            continue
        seen.add(pattern)
        for replacement in (DELETED, *REPLACEMENTS):
            if type(replacement) is get_json_type(value) is not dict:
                continue
            mutated = json.loads(text)
            container = functools.reduce(operator.getitem, path[:-1], mutated)
            if replacement is DELETED:
                del container[path[-1]]
            else:
                container[path[-1]] = replacement
            yield path, value, replacement, mutated


def may_be_valid(path, value, replacement, version):
    """Return whether the format allows this mutation, so that loading may succeed."""
    key = next(key for key in reversed(path) if isinstance(key, str))
    if len(path) > 1 and {"settings", "config"} & set(path):  # options have defaults, and most have several types
        return True
    if replacement is DELETED:
        return (
            isinstance(path[-1], int)
            or key in ("queued_units", "merged_generation_count", "pending_offers")
            or key in ("calibration_series", "ranges", "trainable", "groups", "alternatives", "best_formula")
            or (version == 1 and key in VERSION_1_OPTIONAL_KEYS)
        )
    is_label = (
        key in ("classes", "labels") and isinstance(path[-1], int) and isinstance(replacement, str | float | bool)
    )
    return is_label or (key in NULLABLE_KEYS and (replacement is None or value is None))


def has_discarded_state(path):
    return any(isinstance(run.state, DiscardedState) for run in load_checkpoint(path).runs.values())


def use_model(name, path):
    estimator = vgp.load(path)
    compute_predictions(name, estimator)
    estimator.save(path)


def use_checkpoint(name, path):
    Config.from_mapping(load_checkpoint(path).config).settings  # noqa: B018


@pytest.mark.parametrize(
    ("file_name", "load", "use"),
    [("model.json", load_model, use_model), ("checkpoint.npz", load_checkpoint, use_checkpoint)],
    ids=["model", "checkpoint"],
)
@pytest.mark.parametrize(
    "samples", ["version1/form", *(pytest.param(f"{path.name}/*", marks=pytest.mark.slow) for path in VERSIONS)]
)
def test_missing_or_mistyped_key_raises_input_error(tmp_path, samples, file_name, load, use):
    seen, accepted = set(), []
    for source in sorted(SAMPLES.glob(f"{samples}/{file_name}")):
        document = read_document(source)
        ignores_state = load is load_checkpoint and has_discarded_state(source)
        for path, value, replacement, mutated in generate_mutations(document, seen):
            copy_with_document(source, tmp_path / file_name, mutated)
            with suppress(vgp.InputError):  # any other exception fails the test
                load(tmp_path / file_name)
                is_ignored = ignores_state and "state" in path[:-1]
                if not (is_ignored or may_be_valid(path, value, replacement, document["version"])):
                    accepted.append((source.parent.name, path, replacement))
                use(source.parent.name, tmp_path / file_name)
    assert seen
    assert not accepted


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda document: document.update(version=99), "a newer vgp wrote it"),
        (lambda document: document.update(version=0), "key version must be a positive integer"),
        (lambda document: document.pop("format"), "not a vgp model"),
        (lambda document: document.pop("features"), "key features is missing"),
        (lambda document: document.update(kind="dynamics"), "key model must hold a dynamics model"),
        (lambda document: document["settings"].pop("algorithm"), "key settings.algorithm must be an object"),
        (lambda document: document["settings"].update(max_size="x"), "settings.max_size has the wrong type: 'x'"),
        (lambda document: document["model"].update(chosen="1"), "key model.chosen has the wrong type: '1'"),
        (lambda document: document["model"].update(chosen=99), "key chosen must be an index"),
        (lambda document: document["model"].update({"$": "pathlib.Path"}), "'pathlib.Path', which this version"),
        (lambda document: document["model"]["losses"].pop(), "key front must be as long as"),
        (lambda document: document["model"]["front"][0].update(text="typo(g)"), "Unknown operator 'typo'"),
        (lambda document: document["encoding"]["features"].pop(), "key encoding must produce one column"),
    ],
)
def test_error_names_the_file_and_the_cause(tmp_path, mutate, message):
    document = read_document(GP_SAMPLE / "model.json")
    mutate(document)
    copy_with_document(GP_SAMPLE / "model.json", tmp_path / "model.json", document)
    with pytest.raises(vgp.InputError, match=f"Cannot load .*model.json: .*{message}"):
        load_model(tmp_path)


@pytest.mark.parametrize(("file_name", "load"), [("model.json", load_model), ("checkpoint.npz", load_checkpoint)])
@pytest.mark.parametrize("fraction", [0, 0.3, 0.9])
def test_truncated_file_raises_input_error(tmp_path, file_name, load, fraction):
    content = (GP_SAMPLE / file_name).read_bytes()
    (tmp_path / file_name).write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(vgp.InputError, match="damaged"):
        load(tmp_path / file_name)


def test_pickled_array_in_checkpoint_is_not_loaded(tmp_path):
    np.savez(tmp_path / "checkpoint.npz", document=np.array([{}], object))
    with pytest.raises(vgp.InputError, match="allow_pickle"):
        load_checkpoint(tmp_path / "checkpoint.npz")
