"""Read the table that a config names. The jobs of a sweep share one cached copy."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from vgp.cli.config import Config
from vgp.errors import require
from vgp.tables import ReadOptions, Table, read_table


def load_table(config: Config, keep_blank_rows: bool = False, is_series: bool = False) -> Table:
    """With `is_series`, sentinels are kept for the fit to identify as outliers, since a series can have no gaps."""
    require(config.data, f"task={config.task.name} needs data=FILE.")
    path, file_version = Path(str(config.data)), None
    with suppress(OSError):  # `read_table` reports the cause
        status = path.expanduser().stat()
        file_version = status.st_ino, status.st_size, status.st_mtime_ns
    return _read_cached(path, config.read_options, keep_blank_rows, is_series, file_version)


@lru_cache(maxsize=1)
def _read_cached(
    path: Path, options: ReadOptions, keep_blank_rows: bool, is_series: bool, file_version: object
) -> Table:
    """`file_version` is only part of the cache key."""
    return read_table(path, options, keep_blank_rows, keep_sentinels=is_series)
