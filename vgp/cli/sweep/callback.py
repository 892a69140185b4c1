"""The Hydra callback that prepares a sweep and writes its summary."""

# Workers unpickle the callback, but use neither module.
__lazy_modules__ = ["vgp.cli.sweep.resources", "vgp.cli.sweep.summary"]

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

from vgp.cli.arguments import quote_literal
from vgp.cli.run_directory import check_no_overwrite
from vgp.cli.sweep.jobs import clear_failures
from vgp.cli.sweep.resources import configure_launcher_cpus
from vgp.cli.sweep.summary import SUMMARY_FILES, summarize_sweep
from vgp.errors import InputError
from vgp.formatting import format_count


class SweepCallback(Callback):
    """Prepare the sweep's directory and launcher, and write the summary however the sweep ends."""

    _directory: Path | None = None  # set once the preparation has succeeded

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Check the sweep's directory, allocate CPUs and clear earlier failures."""
        with _exit_on_error(), read_write(config.hydra):
            directory = Path(config.hydra.sweep.dir).absolute()
            if not (directory / "multirun.yaml").exists():  # if Hydra wrote it, the files are an earlier summary
                check_no_overwrite(directory, SUMMARY_FILES.__contains__)
            # Hydra composes each job's config from these overrides, and a worker on a cluster has another cwd.
            config.hydra.overrides.hydra.append(f"hydra.sweep.dir={quote_literal(str(directory))}")
            configure_launcher_cpus(config)
            clear_failures(directory)
            self._directory = directory

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        """Write the summary, and exit with status 1 if a job failed. Hydra calls this in a `finally` clause."""
        is_aborted = sys.exception() is not None
        with _exit_on_error():
            failed_jobs = summarize_sweep(self._directory) if self._directory else []
            if failed_jobs and not is_aborted:
                count = format_count(len(failed_jobs), "job")
                raise InputError(f"{count} failed. The first error: {failed_jobs[0].error_message}")


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Convert an exception to SystemExit, because Hydra reduces any other exception in a callback to a warning."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"vgp: {error}")
    except Exception:
        sys.exit(traceback.format_exc())
