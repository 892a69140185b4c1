"""Hydra's task function: start, resume or skip one job, depending on the contents of its output directory."""

import json
import logging
import math
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from vgp.cli.config import OUTPUT_ONLY_KEYS, Config
from vgp.cli.job import Job
from vgp.cli.run_directory import (
    CHECKPOINT_FILE,
    FAILURE_FILE,
    MODEL_FILE,
    RESULT_FILE,
    check_no_overwrite,
    is_finished,
    is_unfinished,
    lock_directory,
)
from vgp.cli.sweep.jobs import record_job
from vgp.errors import InputError, require
from vgp.search.workers import enable_nested_workers
from vgp.storage import Checkpoint, load_checkpoint
from vgp.storage.files import write_json
from vgp.tasks.settings import RESUME_OVERRIDABLE_SETTINGS

_RESUME_OVERRIDABLE_KEYS = (*RESUME_OVERRIDABLE_SETTINGS, "data", *OUTPUT_ONLY_KEYS)
_PATH_KEYS = ("data", "model", "output", "resume")
_PREDICTION_KEYS = ("model", "output", "interval")


def run_job(composed_config: DictConfig) -> float | None:
    """Run the job that Hydra composed, and return its validation loss for a sweeper to minimize."""
    hydra = HydraConfig.get()
    directory, overrides = Path(hydra.runtime.output_dir), list(hydra.overrides.task)
    if hydra.mode == RunMode.MULTIRUN:
        values = _resolve_config(composed_config, hydra)
        with lock_directory(directory, blocking=True):  # a sweeper may launch the same job twice concurrently
            return _run_sweep_job(values, directory, overrides)
    is_default_directory = not any("hydra.run.dir=" in override for override in hydra.overrides.hydra)
    try:
        values = _resolve_config(composed_config, hydra)
        with lock_directory(directory, remove_if_empty=is_default_directory):
            Config.from_mapping(values)  # rejects unknown keys, which a resumed run would ignore
            return _run_task(_get_initial_checkpoint(values, directory, overrides), directory, overrides)
    except (InputError, OSError) as error:
        sys.exit(f"vgp: {error}")  # Hydra would print an extra line for an exception


def _resolve_config(composed_config: DictConfig, hydra: HydraConf) -> dict[str, Any]:
    """Return the config as a dict. Paths become absolute, because workers and resumed runs have another cwd."""
    values = cast(dict[str, Any], OmegaConf.to_container(composed_config, resolve=True, throw_on_missing=True))
    for key in _PATH_KEYS:
        if values[key] is not None:
            values[key] = str(Path(hydra.runtime.cwd, Path(values[key]).expanduser()))
    if values["task"]["name"] != "predict":
        keys = [key for key in _PREDICTION_KEYS if values[key] is not None]
        keys = [key for key in keys if (key, values["task"]["name"]) != ("interval", "forecast")]
        require(not keys, f"Only task=predict takes {', '.join(keys)}. Add it to apply a saved model.")
    return values


def _run_task(checkpoint: Checkpoint, directory: Path, overrides: list[str]) -> float | None:
    config = Config.from_mapping(checkpoint.config)
    if config.progress:  # the log states, for example, which back end `auto` selected
        logger = logging.getLogger("vgp")
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.INFO)
    with enable_nested_workers() if config.n_jobs != 1 else nullcontext():
        return config.task.run(Job(config, directory, checkpoint, overrides))


def _run_sweep_job(values: dict[str, Any], directory: Path, overrides: list[str]) -> float:
    """Return the validation loss. An exception would cancel later batches, so record it and return infinity."""
    try:
        record_job(directory, values, overrides)
        if not is_finished(directory):
            _run_task(_get_sweep_checkpoint(values, directory, overrides), directory, overrides)
        if not (directory / RESULT_FILE).exists():  # task=predict writes no result
            write_json(directory / RESULT_FILE, {"ended": "finished"})
        loss = json.loads((directory / RESULT_FILE).read_bytes()).get("validation_loss")
    except Exception as error:
        message = str(error) if isinstance(error, InputError | OSError) else traceback.format_exc()
        print(f"The job in {directory} failed: {message}", file=sys.stderr)
        (directory / FAILURE_FILE).write_text(f"{message}\n", "utf-8")
        return math.inf
    return math.inf if loss is None else float(loss)


def _get_sweep_checkpoint(values: dict[str, Any], directory: Path, overrides: list[str]) -> Checkpoint:
    """Return the job's own checkpoint if it matches `values`, so that a repeated sweep resumes without `resume=`."""
    if (directory / CHECKPOINT_FILE).exists():
        checkpoint = load_checkpoint(directory / CHECKPOINT_FILE)
        checkpoint.config |= {key: values[key] for key in OUTPUT_ONLY_KEYS}
        if values["resume"] or values | checkpoint.config == values:  # an older checkpoint may lack newer keys
            return checkpoint
    return _get_initial_checkpoint(values, directory, overrides)


def _get_initial_checkpoint(values: dict[str, Any], directory: Path, overrides: list[str]) -> Checkpoint:
    """Return an empty checkpoint or the one that `resume` names, after checking that no file would be overwritten."""
    source = None if values["resume"] is None else Path(values["resume"]).resolve()
    if is_unfinished(directory):
        advice = f"Continue it with resume={directory}, or choose another directory."
        require(source == directory.resolve(), f"{directory} contains an unfinished run. {advice}")
        return _load_resumed_checkpoint(directory, values, overrides)
    has_run = any((directory / name).exists() for name in (MODEL_FILE, RESULT_FILE))
    require(not has_run, f"{directory} contains a finished run, which vgp never overwrites. Choose another directory.")
    checkpoint = Checkpoint(values) if source is None else _load_resumed_checkpoint(source, values, overrides)
    check_no_overwrite(directory, Config.from_mapping(checkpoint.config).task.is_output_file)
    return checkpoint


def _load_resumed_checkpoint(source: Path, values: dict[str, Any], overrides: list[str]) -> Checkpoint:
    """Load the checkpoint in `source`, and apply `overrides` to its config."""
    path = source / CHECKPOINT_FILE
    require(path.is_file(), f"resume must name a run's directory, but {source} has no {CHECKPOINT_FILE}.")
    checkpoint = load_checkpoint(path)
    for override in overrides:
        key = override.lstrip("+~").split("=")[0].split(".")[0]
        if key in _RESUME_OVERRIDABLE_KEYS:
            checkpoint.config[key] = values[key]
        elif key != "resume" and values.get(key) != checkpoint.config.get(key):
            overridable_keys = ", ".join(_RESUME_OVERRIDABLE_KEYS)
            raise InputError(f"A resumed run cannot change {key}. Only these keys can change: {overridable_keys}.")
    return checkpoint
