"""The versioned header of a saved file, and the errors of reading one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from vgp.errors import InputError, require
from vgp.storage.validation import check_value, matches_type

# What the JSON and ZIP readers and the constructors of records raise for damaged content.
_DECODING_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    EOFError,
    RuntimeError,
    OverflowError,
    BadZipFile,
)


@dataclass(frozen=True)
class FileFormat:
    """A versioned file format.

    Attributes
    ----------
    name : str
        What a file holds, such as ``"model"``.
    upgrades : tuple of callable
        The functions that convert a document from version 1 to 2, from 2 to 3, and so on.
    """

    name: str
    upgrades: tuple[Callable[[dict[str, Any]], dict[str, Any]], ...]

    @property
    def version(self) -> int:
        """The current version, in which files are written."""
        return 1 + len(self.upgrades)

    @property
    def header(self) -> dict[str, Any]:
        """The keys that identify the format and its current version."""
        return {"format": f"vgp {self.name}", "version": self.version}

    def upgrade_document(self, document: Any) -> dict[str, Any]:
        """Check the header of `document`, and return its other keys in the current version."""
        has_format = isinstance(document, dict) and document.get("format") == self.header["format"]
        require(has_format, f"it is not a vgp {self.name}.")
        version = document.get("version")
        check_value(matches_type(version, int) and version >= 1, "version", "must be a positive integer")
        require(version <= self.version, f"a newer vgp wrote it (format version {version}). Upgrade vgp.")
        body = {key: value for key, value in document.items() if key not in self.header}
        for upgrade in self.upgrades[version - 1 :]:
            body = upgrade(body)
        return body

    @contextmanager
    def translate_errors(self, path: Path) -> Iterator[None]:
        """Raise InputError, with `path` in its message, for any failure to read or decode a file."""
        try:
            yield
        except (InputError, OSError) as error:
            raise InputError(f"Cannot load {path}: {getattr(error, 'strerror', error)}") from error
        except _DECODING_ERRORS as error:
            raise InputError(f"Cannot load {path}: it is damaged, or not a vgp {self.name} ({error}).") from error
