"""The jobs of a sweep: their directory names and the files that record their status."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from vgp.cli.config import OUTPUT_ONLY_KEYS
from vgp.cli.run_directory import FAILURE_FILE, LOCK_FILE, RESULT_FILE, is_finished, remove_unused_directory
from vgp.errors import require
from vgp.storage.files import write_json

JOB_FILE = "job.json"
_MAX_NAME_LENGTH = 120


@dataclass(frozen=True)
class SweepJob:
    """The recorded state of one job.

    Attributes
    ----------
    directory : Path
        The job's output directory.
    overrides : list of str
        The overrides that Hydra composed the job from.
    config : dict
        The resolved config.
    data_digest : str or None
        The SHA-256 of the data file when the job started.
    result : dict or None
        The contents of result.json, if the job finished.
    failure : str or None
        The error message or traceback, if the job failed.
    """

    directory: Path
    overrides: list[str]
    config: dict[str, Any]
    data_digest: str | None
    result: dict[str, Any] | None
    failure: str | None

    @property
    def status(self) -> str:
        """One of "failed", "unfinished" and "finished"."""
        return "failed" if self.failure else "unfinished" if self.result is None else "finished"

    @property
    def error_message(self) -> str | None:
        """The last line of `failure`."""
        return self.failure and self.failure.splitlines()[-1]

    @cached_property
    def flat_config(self) -> dict[str, Any]:
        """The config by command-line key, with lists converted to strings."""
        values = {key.removesuffix(".name"): value for key, value in _flatten_mapping(self.config).items()}
        return {key: str(value) if isinstance(value, list) else value for key, value in values.items()}

    @cached_property
    def flat_result(self) -> dict[str, Any]:
        """The result by dotted key, such as `test.r2`."""
        return _flatten_mapping(self.result or {})


def build_job_directory_name(*, _root_: DictConfig) -> str:
    """Resolve `${job_directory:}` to the job's overrides and a hash of its config.

    Unlike Hydra's job number, this name does not change when the sweep is repeated with more values.
    """
    nodes = {key: _root_[key] for key in map(str, _root_) if key not in ("hydra", *OUTPUT_ONLY_KEYS)}
    values = {
        key: OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        for key, node in nodes.items()
    }
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]
    pairs = sorted(override.lstrip("+~").partition("=")[::2] for override in _root_.hydra.overrides.task)
    labels = [
        f"{key.rpartition('.')[2]}={value.rpartition('/')[2]}"
        for key, value in pairs
        if key.partition(".")[0] in values
    ]
    return re.sub(r"[^\w.,=-]", "", ",".join(labels), flags=re.ASCII)[:_MAX_NAME_LENGTH] + f"_{digest}"


def record_job(directory: Path, values: Mapping[str, Any], overrides: list[str]) -> None:
    """Write job.json, so that the summary lists the job even if it fails.

    Raises
    ------
    InputError
        If `directory` contains a finished job whose config differs from `values`, or whose data file has changed.
    """
    digest = _hash_data_file(values["data"])
    if not ((directory / JOB_FILE).exists() and is_finished(directory)):
        write_json(directory / JOB_FILE, {"overrides": overrides, "config": values, "data_digest": digest})
        return
    job, advice = read_job(directory), "Choose another hydra.sweep.dir."
    # The hash in the directory's name guarantees this, unless the user has set hydra.sweep.subdir.
    is_same_config = all(job.config.get(key) == values[key] for key in values.keys() - {"data", *OUTPUT_ONLY_KEYS})
    require(is_same_config, f"{directory} contains a job with other settings. {advice}")
    require(job.data_digest == digest, f"{values['data']} has changed since this job finished. {advice}")


def read_job(directory: Path) -> SweepJob:
    """Read the job in `directory`."""
    failure = (directory / FAILURE_FILE).read_text("utf-8").strip() if (directory / FAILURE_FILE).exists() else None
    result = json.loads((directory / RESULT_FILE).read_bytes()) if is_finished(directory) and not failure else None
    return SweepJob(directory, **json.loads((directory / JOB_FILE).read_bytes()), result=result, failure=failure)


def read_jobs(sweep_directory: Path) -> list[SweepJob]:
    """Read every job below `sweep_directory`, sorted by path."""
    return [read_job(path.parent) for path in sorted(sweep_directory.rglob(JOB_FILE))]


def clear_failures(sweep_directory: Path) -> None:
    """Delete the failure records of an earlier sweep. Each job is either retried or no longer part of the sweep."""
    for directory in [path.parent for path in sweep_directory.rglob(JOB_FILE)]:
        if (directory / FAILURE_FILE).exists():
            (directory / FAILURE_FILE).unlink()
            remove_unused_directory(directory, JOB_FILE, LOCK_FILE)


def find_varied_keys(jobs: Sequence[SweepJob]) -> list[str]:
    """Return the keys whose values differ among `jobs`.

    An `algorithm.*` or `task.*` key counts only if it differs among jobs with the same algorithm or task. A key that
    only some jobs have also counts, so that jobs of different releases are not pooled.
    """
    distinct_values: dict[tuple[str, Any], set[str]] = {}
    configs = [job.flat_config for job in jobs]
    for key in dict.fromkeys(key for config in configs for key in config):
        group, dot, _ = key.partition(".")
        for config in configs:
            distinct_values.setdefault((key, dot and config.get(group)), set()).add(repr(config.get(key)))
    keys = (key for (key, _), values in distinct_values.items() if len(values) > 1 and key not in OUTPUT_ONLY_KEYS)
    return list(dict.fromkeys(keys))


def _hash_data_file(path: str | None) -> str | None:
    if path is None or not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        flat |= _flatten_mapping(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
