"""The samples of every format version predict and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from storage_samples import (
    DATA,
    SAMPLES,
    build_predict_arguments,
    compute_predictions,
    copy_with_document,
    format_sample_id,
    iterate_items,
    list_samples,
    read_document,
)

from vgp import Expression, load
from vgp.search.driver import DiscardedState
from vgp.storage import load_checkpoint, load_model, save_checkpoint
from vgp.tasks.session import compute_fingerprint

for_each_checkpoint = pytest.mark.parametrize("directory", list_samples("checkpoint.npz"), ids=format_sample_id)
TERMS_SAMPLE = SAMPLES / "version1" / "terms"


@pytest.fixture(autouse=True)
def copy_data(tmp_path):
    shutil.copytree(DATA, tmp_path, dirs_exist_ok=True)


def copy_checkpoint(directory, retire_state=False):
    """Create the unfinished run ./run. With `retire_state`, each state gets a tag that the registry lacks."""
    Path("run").mkdir()
    document = read_document(directory / "checkpoint.npz")
    for path, value in iterate_items(document):
        if retire_state and path[-1] == "state":
            value["$"] = "retired_state"
    copy_with_document(directory / "checkpoint.npz", Path("run/checkpoint.npz"), document)
    return load_checkpoint(Path("run/checkpoint.npz"))


def assert_front_is_retained(old_front, new_front):
    """Each old formula is on the new front, or one that is no larger has no higher loss."""
    new_formulas = list(new_front.formulas)
    for formula, loss in zip(old_front.formulas, old_front.losses, strict=True):
        is_dominating = (new_front.formulas.sizes <= formula.size) & (new_front.losses <= loss * (1 + 1e-6))
        assert formula in new_formulas or is_dominating.any(), formula


@pytest.mark.parametrize("directory", list_samples("model.json"), ids=format_sample_id)
def test_loaded_model_predicts_the_saved_values(directory):
    expected = json.loads((directory / "predictions.json").read_bytes())
    for method, actual in compute_predictions(directory.name, load(directory)).items():
        if np.asarray(actual).dtype.kind == "f":
            np.testing.assert_allclose(actual, expected[method], rtol=1e-7 if method == "simulate" else 1e-12)
        else:
            assert actual == expected[method]


@pytest.mark.parametrize("directory", list_samples("predictions.csv"), ids=format_sample_id)
def test_predict_task_writes_the_saved_values(run_cli, directory):
    shutil.copy(directory / "model.json", ".")
    assert not run_cli(*build_predict_arguments(directory.name, "model.json", "output.csv")).error
    expected = pd.read_csv(directory / "predictions.csv")
    actual = pd.read_csv("output.csv").tail(len(expected)).reset_index(drop=True)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=0)


@pytest.mark.parametrize("retire_state", [False, True], ids=["saved_state", "retired_state"])
@for_each_checkpoint
def test_checkpoint_resumes_with_its_config_and_front(run_cli, directory, retire_state):
    old = copy_checkpoint(directory, retire_state)
    generations = old.config["generations"] + 1
    assert not run_cli("resume=run", f"generations={generations}").error
    new = load_checkpoint(Path("run/checkpoint.npz"))
    assert new.config | old.config | {"generations": generations} == new.config
    assert new.runs.keys() == old.runs.keys()
    for label, run in old.runs.items():
        assert new.runs[label].generation == (run.generation if run.solved else generations)
        assert new.runs[label].history[: len(run.history)] == run.history
        assert not isinstance(new.runs[label].state, DiscardedState)
        assert_front_is_retained(run.front, new.runs[label].front)


@pytest.mark.parametrize("name", ["terms", "gp", "gpa_es", "form", "units"])
def test_restart_without_more_generations_delivers_the_saved_front(run_cli, name):
    copy_checkpoint(SAMPLES / "version1" / name, retire_state=True)
    assert not run_cli("resume=run").error
    old, new = (load_model(directory).model for directory in (SAMPLES / "version1" / name, Path("run")))
    for size, loss in zip(old.sizes, old.losses, strict=True):
        assert min(np.array(new.losses)[np.array(new.sizes) <= size]) <= loss * 1.001


def test_restarted_population_starts_from_the_saved_formulas(run_cli):
    old = copy_checkpoint(SAMPLES / "version1" / "gp", retire_state=True).runs["period"]
    assert not run_cli("resume=run").error
    new_trees = load_checkpoint(Path("run/checkpoint.npz")).runs["period"].state.trees
    (old_trees,) = old.state.populations
    assert {formula.size for formula in old_trees} <= {formula.size for formula in new_trees}
    assert new_trees[: len(old.front.formulas)].sizes.tolist() == old.front.formulas.sizes.tolist()


@pytest.mark.parametrize("column", ["dose", "height", "w"])
def test_resume_is_refused_on_changed_data(run_cli, column):
    copy_checkpoint(TERMS_SAMPLE)
    table = pd.read_csv("growth.csv")
    table.assign(**{column: table[column] + 0.01}).to_csv("growth.csv", index=False)
    assert "has changed since the run began" in run_cli("resume=run").error


def test_search_restarts_if_only_its_derived_rows_differ(run_cli):
    checkpoint = copy_checkpoint(SAMPLES / "version1" / "dynamics")
    ((label, old),) = checkpoint.runs.items()
    checkpoint.fingerprints[label] = "0" * 64  # as after a change to how derivatives are estimated
    save_checkpoint(Path("run/checkpoint.npz"), checkpoint)
    assert not run_cli("resume=run").error
    new = load_checkpoint(Path("run/checkpoint.npz")).runs[label]
    assert list(new.inherited_formulas) == list(old.front.formulas)


def test_search_that_stopped_before_its_first_generation_resumes(run_cli):
    assert not run_cli("data=pendulum.csv", "time_limit=0", "report=false", "hydra.run.dir=stopped").error
    assert load_checkpoint(Path("stopped/checkpoint.npz")).runs["period"].generation == -1
    assert not run_cli("resume=stopped", "time_limit=null", "generations=1", "hydra.run.dir=run").error
    assert load_checkpoint(Path("run/checkpoint.npz")).runs["period"].generation == 1


def test_version_1_transform_run_keeps_regressing_its_target():
    config = load_checkpoint(SAMPLES / "version1" / "transform" / "checkpoint.npz").config
    assert config["task"]["classify"] is False


def test_fingerprint_matches_that_of_version_1():
    table = pd.read_csv(DATA / "pendulum.csv")
    expected = load_checkpoint(SAMPLES / "version1" / "gp" / "checkpoint.npz").fingerprints["(all rows)"]
    assert compute_fingerprint(["length", "g"], table[["length", "g"]].to_numpy(), table.period.to_numpy()) == expected


def test_version_1_files_without_optional_keys_load():
    expected = Expression.parse("sin(sin(c))", ["a", "b", "c"])
    assert load(SAMPLES / "version1_without_optional_keys.json").expression_ == expected
    run = load_checkpoint(SAMPLES / "version1_without_optional_keys.npz").runs["y"]
    assert (run.generation, run.front.formulas[-1]) == (3, expected)


def test_version_2_run_resumes_on_the_rows_and_columns_that_it_began_with(run_cli):
    a, b = np.random.default_rng(0).uniform(1, 3, (2, 40))
    table = pd.DataFrame({"subject": np.arange(40) % 4, "a": a, "b": np.where(a < 1.3, np.nan, b), "y": a * b})
    table.to_csv("subjects_with_gaps.csv", index=False)
    options = {"drop_incomplete": "true", "detect_groups": "false", "missing": "[]"}  # the behavior of version 2
    overrides = [f"{key}={value}" for key, value in options.items()]
    run_cli("data=subjects_with_gaps.csv", *overrides, "generations=1", "test_size=0", "hydra.run.dir=first")
    document = read_document(Path("first/checkpoint.npz")) | {"version": 2}
    document["config"]["items"] = [item for item in document["config"]["items"] if item[0] not in options]
    Path("run").mkdir()
    copy_with_document(Path("first/checkpoint.npz"), Path("run/checkpoint.npz"), document)
    assert not run_cli("resume=run").error
    assert load("run").expression_.names == ("subject", "a", "b")
