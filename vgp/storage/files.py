"""Atomic file writes."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from vgp.errors import InputError, require

_PARTIAL_SUFFIX = ".vgp-partial"


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary binary file that replaces `path` when the block ends without an error.

    A crash or a full disk leaves an existing file at `path` unchanged.

    Raises
    ------
    InputError
        If `path` cannot be written, or exists and is not a regular file.
    """
    destination = path.resolve()  # a symbolic link is kept, and its target is replaced
    partial_path = destination.parent / f".{secrets.token_hex(8)}{_PARTIAL_SUFFIX}"
    try:
        require(destination.is_file() or not destination.exists(), f"Cannot write {path}: it is not a regular file.")
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(destination)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            partial_path.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` with `open_atomic`."""
    with open_atomic(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically as UTF-8, with "?" for any lone surrogate."""
    write_atomically(path, text.encode(errors="replace"))


def write_json(path: Path, document: Any) -> None:
    """Write `document` to `path` atomically as strict JSON, which excludes NaN and infinity."""
    write_atomically(path, (json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode())


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of `open_atomic` that a killed process left in `directory`."""
    for path in directory.glob(f".*{_PARTIAL_SUFFIX}"):
        path.unlink()
