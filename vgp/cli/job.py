"""The context in which a task runs: its config, its run directory, and a session that writes checkpoints."""

import math
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from vgp.cli.config import Config
from vgp.cli.run_directory import CHECKPOINT_FILE
from vgp.errors import InputError
from vgp.progress import show_progress
from vgp.search import SearchRun
from vgp.storage import Checkpoint, save_checkpoint
from vgp.storage.options import select_displayed_options, serialize_options
from vgp.tasks.session import FitSession, ObserverFactory


class Job:
    def __init__(self, config: Config, directory: Path, checkpoint: Checkpoint, overrides: list[str]) -> None:
        self.config, self.directory, self.checkpoint, self.overrides = config, directory, checkpoint, overrides
        self._last_save_time = -math.inf
        observers: list[ObserverFactory] = [lambda *_: nullcontext(self._save_checkpoint_if_due)]
        self.session = FitSession(
            runs=checkpoint.runs,
            fingerprints=checkpoint.fingerprints,
            observers=[*observers, show_progress] if config.progress else observers,
            on_note=partial(print, flush=True),
            changed_data_message=f"{config.data} has changed since the run began, so the run cannot be resumed on it.",
            requests_generations={"resume", "generations"} <= {item.lstrip("+").split("=")[0] for item in overrides},
            has_total_time_limit=True,  # restarting a preempted job must not restart its time limit
        )

    @property
    def data_name(self) -> str:
        """The name of the data file, for a report."""
        return Path(self.config.data or "the built-in example").name

    @property
    def displayed_settings(self) -> dict[str, Any]:
        return select_displayed_options(serialize_options(self.config.settings) | {"backend": self.session.backend})

    def save_checkpoint(self) -> None:
        """Write the checkpoint. A failure is reported but does not end the search, since a full disk may be freed."""
        if self.session.extended_generations is not None:
            self.checkpoint.config["generations"] = self.session.extended_generations
        try:
            save_checkpoint(self.directory / CHECKPOINT_FILE, self.checkpoint)
        except InputError as error:
            print(f"vgp: {error} Any earlier checkpoint is intact.", file=sys.stderr)
        self._last_save_time = monotonic()

    def _save_checkpoint_if_due(self, _run: SearchRun) -> None:
        if monotonic() - self._last_save_time >= self.config.checkpoint_seconds:
            self.save_checkpoint()
