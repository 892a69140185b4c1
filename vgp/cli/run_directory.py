"""The output directory of a run: its file names, its completion status and its lock."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vgp.errors import InputError, require
from vgp.formatting import format_names
from vgp.storage.files import remove_partial_files

CHECKPOINT_FILE = "checkpoint.npz"
MODEL_FILE = "model.json"
RESULT_FILE = "result.json"
FAILURE_FILE = "failure.txt"
LOCK_FILE = ".lock"


def is_finished(directory: Path) -> bool:
    """Return whether `directory` contains a readable result of a run that was not interrupted."""
    try:
        return bool(json.loads((directory / RESULT_FILE).read_bytes())["ended"] != "interrupted")
    except OSError, ValueError, LookupError, TypeError:
        return False


def is_unfinished(directory: Path) -> bool:
    """Return whether `directory` contains the checkpoint of a run that has not finished."""
    return (directory / CHECKPOINT_FILE).is_file() and not is_finished(directory)


def check_no_overwrite(directory: Path, is_output_file: Callable[[str], bool]) -> None:
    """Raise InputError if a run would overwrite a file in `directory`.

    Parameters
    ----------
    directory : Path
        The output directory, which need not exist.
    is_output_file : callable
        Whether the run writes a file name. Names are passed in lower case, for case-insensitive file systems.
    """
    conflicts = sorted(path.name for path in directory.glob("*") if is_output_file(path.name.lower()))
    message = f"{directory} contains {format_names(conflicts)}, which this run would overwrite."
    require(not conflicts, f"{message} Choose another directory.")


@contextmanager
def lock_directory(directory: Path, *, remove_if_empty: bool = False, blocking: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. The operating system releases it if the process is killed.

    Parameters
    ----------
    directory : Path
        The directory to lock.
    remove_if_empty : bool
        Remove the directory on exit if it contains only the lock file.
    blocking : bool
        Wait for the lock. If false, raise InputError when another process holds it.
    """
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=blocking)
    except Timeout:
        raise InputError(f"Another run is using {directory}. Choose another hydra.run.dir.") from None
    try:
        with lock:
            remove_partial_files(directory)
            yield
    finally:
        if remove_if_empty:
            remove_unused_directory(directory, LOCK_FILE)


def remove_unused_directory(directory: Path, *metadata_files: str) -> None:
    """Remove `directory` if it contains nothing other than `metadata_files`."""
    paths = list(directory.iterdir())
    if all(path.name in metadata_files for path in paths):
        for path in paths:
            path.unlink(missing_ok=True)
        directory.rmdir()
