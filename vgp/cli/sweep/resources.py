"""Derive the CPU settings of Hydra's launchers from `n_jobs`."""

import json
import os

from hydra.core.override_parser.overrides_parser import OverridesParser
from joblib import cpu_count
from omegaconf import DictConfig, OmegaConf

from vgp.errors import require


def configure_launcher_cpus(config: DictConfig) -> None:
    """Set the launcher's CPUs per job or number of concurrent jobs in `config`, unless the user has set them."""
    launcher, sweeper = config.hydra.launcher, config.hydra.sweeper
    launcher_class = launcher._target_.rpartition(".")[2]
    if launcher_class == "BasicLauncher":
        return
    available_cpus, requested_counts = cpu_count(), _get_n_jobs_values(config)
    if launcher_class in ("RayLauncher", "SlurmLauncher"):
        require(min(requested_counts) >= 0, "On a cluster, n_jobs must be the number of cores that a job reserves.")
    thread_count = max(1, *(count if count > 0 else available_cpus + 1 + count for count in requested_counts))
    concurrent_jobs = max(1, available_cpus // thread_count)
    os.environ.setdefault("POLARS_MAX_THREADS", str(thread_count))
    if launcher_class == "JoblibLauncher" and launcher.n_jobs == -1:
        _set_hydra_key(config, "launcher.n_jobs", concurrent_jobs)
    if launcher_class == "RayLauncher":
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # otherwise each worker builds a new environment
        _set_hydra_key(config, "launcher.ray.remote.num_cpus", launcher.ray.remote.get("num_cpus", thread_count))
    if launcher_class in ("SlurmLauncher", "LocalLauncher"):
        _set_hydra_key(config, "launcher.cpus_per_task", launcher.cpus_per_task or thread_count)
    if launcher_class == "LocalLauncher" and "max_batch_size" in sweeper:  # it runs a whole batch concurrently
        _set_hydra_key(config, "sweeper.max_batch_size", sweeper.max_batch_size or concurrent_jobs)


def _set_hydra_key(config: DictConfig, key: str, value: float) -> None:
    """Set `hydra.<key>` and add the equivalent override: Hydra rejects a job whose recomposed launcher differs."""
    OmegaConf.update(config.hydra, key, value, force_add=True)
    config.hydra.overrides.hydra.append(f"++hydra.{key}={json.dumps(value)}")


def _get_n_jobs_values(config: DictConfig) -> list[int]:
    """Return every value that `n_jobs` takes in the sweep."""
    sweeper_overrides = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    values = [config.n_jobs]
    for override in OverridesParser.create().parse_overrides([*sweeper_overrides, *config.hydra.overrides.task]):
        if override.key_or_group == "n_jobs":
            values = list(override.sweep_string_iterator()) if override.is_sweep_override() else [config.n_jobs]
    return [int(value) for value in values]
